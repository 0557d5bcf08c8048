//! A multiplexed connection for each Tokio runtime, so that an async read never changes threads.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, RwLock, Weak};
use std::time::Instant;

use futures_channel::oneshot;
use futures_timer::Delay;
use futures_util::future::{Either, FutureExt, Shared, select};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster_async::ClusterConnection;
use redis::{AsyncConnectionConfig, Cmd, RedisError, RedisResult, Value};
use tokio::runtime::{Handle, Id};

use super::Link;
use super::topology::Endpoint;
use crate::util::sync::Unpoison;

#[derive(Clone)]
pub(crate) enum Multiplexed {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

#[derive(Default)]
pub(super) struct Runtimes {
    connections: RwLock<HashMap<Id, RuntimeConnection>>,
    /// Requests that start close together share one timer. It is not a Tokio timer, since a test may
    /// pause those, and they never fire in a runtime whose thread is blocked.
    deadline: Mutex<Option<(Instant, Shared<Delay>)>>,
}

/// One runtime's connection.
struct RuntimeConnection {
    /// `None` while connecting, and permanently in a runtime that has no I/O driver.
    connection: Option<Multiplexed>,
    /// Dropping this ends the [`ConnectionTask`].
    keep_alive: oneshot::Sender<()>,
}

/// Opens a runtime's connection, and then waits on that runtime. A runtime that shuts down drops
/// its tasks, which is how the connection gets removed.
struct ConnectionTask {
    link: Weak<Link>,
    runtime: Id,
    removed: oneshot::Receiver<()>,
}

impl ConnectionTask {
    async fn run(mut self, endpoint: Endpoint, config: AsyncConnectionConfig) {
        let connected = match endpoint {
            Endpoint::Single(client) => client
                .get_multiplexed_async_connection_with_config(&config)
                .await
                .map(Multiplexed::Single),
            Endpoint::Cluster(client) => {
                client.get_async_connection().await.map(Multiplexed::Cluster)
            }
        };
        let (Ok(connection), Some(link)) = (connected, self.link.upgrade()) else { return };
        link.opened.fetch_add(1, SeqCst);
        if let Some(current) = link.runtimes.connections.write().unpoison().get_mut(&self.runtime)
            && current.keep_alive.is_connected_to(&self.removed)
        {
            current.connection = Some(connection);
        }
        drop(link);
        _ = (&mut self.removed).await;
    }
}

impl Drop for ConnectionTask {
    fn drop(&mut self) {
        // Connecting panics in a runtime that has no I/O driver. The empty `RuntimeConnection` is
        // then left in place, so that the runtime is not tried again.
        if let Some(link) = self.link.upgrade().filter(|_| !std::thread::panicking()) {
            let mut connections = link.runtimes.connections.write().unpoison();
            connections
                .retain(|_, connection| !connection.keep_alive.is_connected_to(&self.removed));
        }
    }
}

impl Runtimes {
    pub(super) fn clear(&self) {
        self.connections.write().unpoison().clear();
    }
}

impl Link {
    /// The current runtime's connection. If there is none yet, one is opened for later calls.
    pub(crate) fn multiplexed(self: &Arc<Self>) -> Option<Multiplexed> {
        let runtime = Handle::try_current().ok()?;
        if let Some(current) = self.runtimes.connections.read().unpoison().get(&runtime.id()) {
            return current.connection.clone();
        }
        // The lock is held until the connection is in the table. Otherwise a change of master could
        // clear the table first, and leave a connection to the old master in it.
        let pool = self.pool.lock().unpoison();
        let endpoint = pool.endpoint.clone()?;
        let (keep_alive, removed) = oneshot::channel();
        self.runtimes
            .connections
            .write()
            .unpoison()
            .insert(runtime.id(), RuntimeConnection { connection: None, keep_alive });
        drop(pool);
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.timeout))
            .set_response_timeout(None);
        let task = ConnectionTask { link: Arc::downgrade(self), runtime: runtime.id(), removed };
        runtime.spawn(task.run(endpoint, config));
        None
    }

    /// Sends `command`. `None` if the connection is dead or half the timeout passes. That does not
    /// count as a fault of the server, since the cause may be that this runtime is blocked.
    pub(crate) async fn ask(
        &self,
        connection: &mut Multiplexed,
        command: &Cmd,
    ) -> Option<RedisResult<Value>> {
        let request = match connection {
            Multiplexed::Single(connection) => connection.req_packed_command(command),
            Multiplexed::Cluster(connection) => connection.req_packed_command(command),
        };
        match select(request, pin!(self.deadline())).await {
            Either::Left((outcome, _)) if !outcome.as_ref().is_err_and(RedisError::is_io_error) => {
                Some(outcome.and_then(Value::extract_error))
            }
            _ => {
                self.runtimes.clear();
                None
            }
        }
    }

    fn deadline(&self) -> Shared<Delay> {
        let mut deadline = self.runtimes.deadline.lock().unpoison();
        deadline.take_if(|(started, _)| started.elapsed() > self.timeout / 16);
        deadline
            .get_or_insert_with(|| (Instant::now(), Delay::new(self.timeout / 2).shared()))
            .1
            .clone()
    }
}
