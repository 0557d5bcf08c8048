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
use crate::util::sync::{Unpoison, within};

const TIMEOUT: Duration = Duration::from_secs(4);
/// The pause before a request is repeated, while a cluster moves its slot.
const MOVE_POLL: Duration = Duration::from_millis(50);
/// How many blocking connections may be in use while there is no multiplexed one.
const MAX_BLOCKING: usize = 16;

pub(in crate::server::tasks) struct Channel {
    /// `None` once closed.
    connections: RwLock<Option<Connections>>,
    is_failing: AtomicBool,
}

#[derive(Clone)]
enum Connections {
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
        Self::on(Connections::Own(
            Link::new(address, TIMEOUT),
            Arc::new(Semaphore::new(MAX_BLOCKING)),
        ))
    }

    pub(in crate::server::tasks) fn borrowing(
        connection: impl redis::aio::ConnectionLike + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::on(Connections::Borrowed(Arc::new(move |command| {
            let mut connection = connection.clone();
            Box::pin(async move { command.query_async(&mut connection).await })
        })))
    }

    fn on(connections: Connections) -> Self {
        Self { connections: RwLock::new(Some(connections)), is_failing: AtomicBool::new(false) }
    }

    pub(in crate::server::tasks) fn close(&self) {
        *self.connections.write().unpoison() = None;
    }

    /// Sends `by_hash`, which names a script by its hash. If Redis lacks the script, or a new connection
    /// is needed, sends `by_text`. Both may reach Redis, so the script must be safe to repeat.
    pub(super) async fn request<T: FromRedisValue>(
        &self,
        by_hash: &Cmd,
        by_text: &(dyn Fn() -> Cmd + Sync),
    ) -> Result<T> {
        let connections = self.connections.read().unpoison().clone().ok_or(LedgerError::Closed)?;
        let mut is_moving = false;
        let reply = timeout(TIMEOUT, async {
            loop {
                if let Some(reply) = connections.request(by_hash, by_text).await.transpose() {
                    is_moving = false;
                    return reply;
                }
                is_moving = true;
                sleep(MOVE_POLL).await;
            }
        })
        .await;
        if is_moving {
            return Err(LedgerError::Moving);
        }
        let reply = reply.unwrap_or_else(|_| Err(BackendError::timeout()));
        let reply = reply.and_then(|reply| {
            T::from_redis_value(reply).map_err(|_| unavailable("its reply has another shape"))
        });
        match (&reply, self.is_failing.swap(reply.is_err(), Relaxed)) {
            (Err(error), false) => tracing::error!(%error, "the task store is failing"),
            (Ok(_), true) => tracing::info!("the task store works again"),
            _ => {}
        }
        reply.map_err(LedgerError::Unavailable)
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
fn unavailable(cause: impl ToString) -> BackendError {
    BackendError::Unavailable(cause.to_string())
}

impl Connections {
    /// `None` while the request's slot is being moved.
    async fn request(
        &self,
        by_hash: &Cmd,
        by_text: &(dyn Fn() -> Cmd + Sync),
    ) -> std::result::Result<Option<Value>, BackendError> {
        match self {
            Self::Borrowed(send) => {
                let mut reply = send(by_hash.clone()).await;
                if reply.as_ref().is_err_and(lacks_script) {
                    reply = send(by_text()).await;
                }
                unless_moving(reply, false).map_err(unavailable)
            }
            Self::Own(link, blocking) => {
                let is_cluster = link.is_cluster();
                if let Some(mut connection) = link.on_current_runtime() {
                    let reply = within(TIMEOUT / 2, by_hash.query_async(&mut connection)).await;
                    match reply.filter(|reply| !reply.as_ref().is_err_and(RedisError::is_io_error))
                    {
                        None => link.forget_runtimes(),
                        Some(Err(error)) if lacks_script(&error) => {}
                        Some(reply) => {
                            return unless_moving(reply, is_cluster).map_err(|it| link.fault(&it));
                        }
                    }
                }
                let (link, permit, by_text) =
                    (link.clone(), blocking.clone().acquire_owned().await, by_text());
                let request = move || {
                    let _permit = permit;
                    link.run(|redis| unless_moving(by_text.query(redis), is_cluster))
                };
                tokio::task::spawn_blocking(request).await.map_err(unavailable)?
            }
        }
    }
}
