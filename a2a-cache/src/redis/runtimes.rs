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
    seats: RwLock<HashMap<Id, Seat>>,
    /// One timer serves the requests that start close together. Tokio's own may be paused or, in a
    /// runtime whose thread is blocked, never fire.
    deadline: Mutex<Option<(Instant, Shared<Delay>)>>,
}

struct Seat {
    /// `None` while connecting, and for good in a runtime that has no I/O driver.
    connection: Option<Multiplexed>,
    /// Dropping this ends the task that holds the seat.
    occupied: oneshot::Sender<()>,
}

/// Frees a seat when its task ends, as it does with its runtime.
struct Sitter {
    link: Weak<Link>,
    runtime: Id,
    evicted: oneshot::Receiver<()>,
}

impl Sitter {
    async fn sit(mut self, endpoint: Endpoint, config: AsyncConnectionConfig) {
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
        if let Some(seat) = link.runtimes.seats.write().unpoison().get_mut(&self.runtime)
            && seat.occupied.is_connected_to(&self.evicted)
        {
            seat.connection = Some(connection);
        }
        drop(link);
        _ = (&mut self.evicted).await;
    }
}

impl Drop for Sitter {
    fn drop(&mut self) {
        // Tokio panics in a runtime without drivers. The empty seat keeps it from happening again.
        if let Some(link) = self.link.upgrade().filter(|_| !std::thread::panicking()) {
            let mut seats = link.runtimes.seats.write().unpoison();
            seats.retain(|_, seat| !seat.occupied.is_connected_to(&self.evicted));
        }
    }
}

impl Runtimes {
    pub(super) fn clear(&self) {
        self.seats.write().unpoison().clear();
    }
}

impl Link {
    /// The current runtime's connection. If there is none yet, one is opened for later calls.
    pub(crate) fn multiplexed(self: &Arc<Self>) -> Option<Multiplexed> {
        let runtime = Handle::try_current().ok()?;
        if let Some(seat) = self.runtimes.seats.read().unpoison().get(&runtime.id()) {
            return seat.connection.clone();
        }
        // Held until the seat is listed, so that a change of master can't miss it.
        let pool = self.pool.lock().unpoison();
        let endpoint = pool.endpoint.clone()?;
        let (occupied, evicted) = oneshot::channel();
        self.runtimes
            .seats
            .write()
            .unpoison()
            .insert(runtime.id(), Seat { connection: None, occupied });
        drop(pool);
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(self.timeout))
            .set_response_timeout(None);
        let sitter = Sitter { link: Arc::downgrade(self), runtime: runtime.id(), evicted };
        runtime.spawn(sitter.sit(endpoint, config));
        None
    }

    /// Sends `command`. `None` if the connection is dead or half the timeout passes. That says
    /// nothing of the server, since it may be this runtime that is blocked.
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
