//! Requests to Redis that end within a bounded time, on our connections or the application's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::{Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind, Value};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::backend::BackendError;
use crate::redis::{Address, Link, is_slot_moving};
use crate::server::tasks::error::{LedgerError, Result};
use crate::util::sync::Unpoison;

const TIMEOUT: Duration = Duration::from_secs(4);
/// The pause before a request is repeated, while a cluster moves its slot.
const MOVE_POLL: Duration = Duration::from_millis(50);
/// How many blocking connections may be in use while there is no multiplexed one.
const MAX_BLOCKING: usize = 16;

pub(in crate::server::tasks) struct Channel {
    /// `None` once closed.
    line: RwLock<Option<Line>>,
    is_failing: AtomicBool,
}

#[derive(Clone)]
enum Line {
    Own(Arc<Link>, Arc<Semaphore>),
    Borrowed(Arc<dyn Fn(Cmd) -> BoxFuture<'static, RedisResult<Value>> + Send + Sync>),
}

fn lacks_script(error: &RedisError) -> bool {
    error.kind() == ErrorKind::Server(ServerErrorKind::NoScript)
}

/// The reply, or `None` if no node would run the request, as its slot is being moved.
fn unless_moving(reply: RedisResult<Value>, is_cluster: bool) -> RedisResult<Option<Value>> {
    match &reply {
        // Outside a cluster's client, a redirection means that the URL is wrong.
        Err(error) if is_slot_moving(error) && (is_cluster || error.code() == Some("TRYAGAIN")) => {
            Ok(None)
        }
        _ => reply.map(Some),
    }
}

impl Channel {
    pub(in crate::server::tasks) fn to(address: Address) -> Self {
        Self::on(Line::Own(Link::new(address, TIMEOUT), Arc::new(Semaphore::new(MAX_BLOCKING))))
    }

    pub(in crate::server::tasks) fn borrowing(
        connection: impl redis::aio::ConnectionLike + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::on(Line::Borrowed(Arc::new(move |command| {
            let mut connection = connection.clone();
            Box::pin(async move { command.query_async(&mut connection).await })
        })))
    }

    fn on(line: Line) -> Self {
        Self { line: RwLock::new(Some(line)), is_failing: AtomicBool::new(false) }
    }

    pub(in crate::server::tasks) fn close(&self) {
        *self.line.write().unpoison() = None;
    }

    /// Sends `quick`, or `full` where that may not do: a script's hash, and its text. Both may reach
    /// Redis, so they must be safe to repeat. Clients learn of a fault, and the log of its cause.
    pub(super) async fn request<T: FromRedisValue>(
        &self,
        quick: &Cmd,
        full: &(dyn Fn() -> Cmd + Sync),
    ) -> Result<T> {
        let line = self.line.read().unpoison().clone().ok_or(LedgerError::Closed)?;
        let mut fault = LedgerError::Unavailable;
        let reply = timeout(TIMEOUT, async {
            loop {
                if let Some(reply) = line.request(quick, full).await.transpose() {
                    fault = LedgerError::Unavailable;
                    return reply;
                }
                fault = LedgerError::Moving;
                sleep(MOVE_POLL).await;
            }
        })
        .await;
        if fault == LedgerError::Moving {
            return Err(fault);
        }
        let reply = reply.unwrap_or_else(|_| Err(unavailable("it did not answer in time")));
        let reply = reply.and_then(|reply| {
            T::from_redis_value(reply).map_err(|_| unavailable("its reply has another shape"))
        });
        match (&reply, self.is_failing.swap(reply.is_err(), Relaxed)) {
            (Err(error), false) => tracing::error!(%error, "the task store is failing"),
            (Ok(_), true) => tracing::info!("the task store works again"),
            _ => {}
        }
        reply.or(Err(fault))
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
fn unavailable(cause: impl ToString) -> BackendError {
    BackendError::Unavailable(cause.to_string())
}

impl Line {
    /// `None` while the request's slot is being moved.
    async fn request(
        &self,
        quick: &Cmd,
        full: &(dyn Fn() -> Cmd + Sync),
    ) -> std::result::Result<Option<Value>, BackendError> {
        match self {
            Self::Borrowed(send) => {
                let mut reply = send(quick.clone()).await;
                if reply.as_ref().is_err_and(lacks_script) {
                    reply = send(full()).await;
                }
                unless_moving(reply, false).map_err(unavailable)
            }
            Self::Own(link, blocking) => {
                let is_cluster = link.is_cluster();
                if let Some(mut connection) = link.multiplexed()
                    && let Some(reply) = link.ask(&mut connection, quick).await
                    && !reply.as_ref().is_err_and(lacks_script)
                {
                    return unless_moving(reply, is_cluster).map_err(|error| link.fault(&error));
                }
                let (link, permit, full) =
                    (link.clone(), blocking.clone().acquire_owned().await, full());
                let request = move || {
                    let _permit = permit;
                    link.run(|redis| unless_moving(full.query(redis), is_cluster))
                };
                tokio::task::spawn_blocking(request).await.map_err(unavailable)?
            }
        }
    }
}
