//! Requests to Redis that end within a bounded time, on our connections or the application's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use a2a::A2AError;
use futures_util::future::BoxFuture;
use redis::{Cmd, ErrorKind, FromRedisValue, RedisError, RedisResult, ServerErrorKind, Value};
use tokio::sync::Semaphore;

use crate::backend::BackendError;
use crate::redis_link::{Address, Link};
use crate::server::ledger::Result;
use crate::sync::Unpoison;

const TIMEOUT: Duration = Duration::from_secs(4);
/// How many blocking connections may be in use while there is no multiplexed one.
const MAX_BLOCKING: usize = 16;

pub(in crate::server) struct Channel {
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

impl Channel {
    pub(in crate::server) fn to(address: Address) -> Self {
        Self::on(Line::Own(Link::new(address, TIMEOUT), Arc::new(Semaphore::new(MAX_BLOCKING))))
    }

    pub(in crate::server) fn borrowing(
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

    pub(in crate::server) fn close(&self) {
        *self.line.write().unpoison() = None;
    }

    /// Sends `quick`, or `full` where that may not do: a script's hash, and its text. Both may reach
    /// Redis, so they must be safe to repeat. Clients learn of a fault, and the log of its cause.
    pub(super) async fn request<T: FromRedisValue>(
        &self,
        quick: Cmd,
        full: impl FnOnce() -> Cmd,
    ) -> Result<T> {
        let line = self
            .line
            .read()
            .unpoison()
            .clone()
            .ok_or_else(|| A2AError::internal("the task store is closed"))?;
        let reply = tokio::time::timeout(TIMEOUT, line.request(quick, full)).await;
        let reply = reply.unwrap_or_else(|_| Err(unavailable("it did not answer in time")));
        let reply = reply.and_then(|reply| {
            T::from_redis_value(reply).map_err(|_| unavailable("its reply has another shape"))
        });
        match (&reply, self.is_failing.swap(reply.is_err(), Relaxed)) {
            (Err(error), false) => tracing::error!(%error, "the task store is failing"),
            (Ok(_), true) => tracing::info!("the task store works again"),
            _ => {}
        }
        reply.map_err(|_| A2AError::internal("the task store is unavailable"))
    }
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to `map_err`")]
fn unavailable(cause: impl ToString) -> BackendError {
    BackendError::Unavailable(cause.to_string())
}

impl Line {
    async fn request(
        self,
        quick: Cmd,
        full: impl FnOnce() -> Cmd,
    ) -> std::result::Result<Value, BackendError> {
        match self {
            Self::Borrowed(send) => match send(quick).await {
                Err(error) if lacks_script(&error) => send(full()).await.map_err(unavailable),
                reply => reply.map_err(unavailable),
            },
            Self::Own(link, blocking) => {
                if let Some(mut connection) = link.multiplexed()
                    && let Some(reply) = link.ask(&mut connection, &quick).await
                    && !reply.as_ref().is_err_and(lacks_script)
                {
                    return reply.map_err(|error| link.fault(&error));
                }
                let (permit, full) = (blocking.acquire_owned().await, full());
                let request = move || link.run(|redis| full.query(redis)).inspect(|_| drop(permit));
                tokio::task::spawn_blocking(request).await.map_err(unavailable)?
            }
        }
    }
}
