//! A multiplexed connection for each Tokio runtime, so that an async request never changes threads.

use std::collections::HashMap;
use std::sync::{Arc, RwLock, Weak};
use std::time::Duration;

use futures_channel::oneshot;
use tokio::runtime::{Handle, Id};

use super::pipelined::Open;
use super::topology::Endpoint;
use super::{Connection, Lane, Link};
use crate::util::sync::Unpoison;

#[derive(Default)]
pub(super) struct Runtimes {
    connections: RwLock<HashMap<Id, RuntimeConnection>>,
}

/// One runtime's connection.
struct RuntimeConnection {
    /// `None` while connecting, and permanently in a runtime that has no I/O driver.
    connection: Option<Arc<Open>>,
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
    async fn run(mut self, endpoint: Endpoint, timeout: Duration, generation: u64) {
        let connected = endpoint.multiplexed(timeout).await;
        let (Ok(connection), Some(link)) = (connected, self.link.upgrade()) else { return };
        let connection = Open::new(&link, connection, generation);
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
    pub(crate) fn on_current_runtime(self: &Arc<Self>) -> Option<Connection> {
        let runtime = Handle::try_current().ok()?;
        if let Some(current) = self.runtimes.connections.read().unpoison().get(&runtime.id()) {
            let open = current.connection.clone()?;
            return Some(Connection {
                link: self.clone(),
                open,
                lane: Lane::Calls,
                is_borrowed: true,
            });
        }
        // The lock is held until the connection is in the table. Otherwise a change of master could
        // clear the table first, and leave a connection to the old master in it.
        let pool = self.pool.lock().unpoison();
        let (endpoint, generation) = (pool.endpoint.clone()?, pool.generation);
        let (keep_alive, removed) = oneshot::channel();
        self.runtimes
            .connections
            .write()
            .unpoison()
            .insert(runtime.id(), RuntimeConnection { connection: None, keep_alive });
        drop(pool);
        let task = ConnectionTask { link: Arc::downgrade(self), runtime: runtime.id(), removed };
        runtime.spawn(task.run(endpoint, self.connect_timeout(), generation));
        None
    }

    /// Drops the runtimes' connections after a request on one got no reply. That is no fault of the
    /// server, since the cause may be that the runtime is blocked.
    pub(crate) fn forget_runtimes(&self) {
        self.runtimes.clear();
    }
}
