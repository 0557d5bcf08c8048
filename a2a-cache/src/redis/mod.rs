//! Connections to Redis that work from any thread and any async runtime.
//!
//! | Connection | For |
//! |---|---|
//! | `pipelined` | any request, from anywhere |
//! | `runtimes` | an async caller's request, on the caller's own Tokio runtime |
//! | blocking, from a pool | a sync caller's read, and long jobs such as a sweep |

mod pipelined;
mod runtimes;
mod sentinels;
mod topology;
mod url;

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::{ConnectionLike, RedisError, RedisResult};

pub use self::pipelined::Connection;
pub(crate) use self::pipelined::Lane;
use self::pipelined::Opening;
use self::runtimes::Runtimes;
use self::sentinels::Sentinels;
use self::topology::{Endpoint, Topology};
use self::url::Servers;
use crate::error::{BackendError, Error};
use crate::policy::Ttl;
use crate::util::clock::millis;
use crate::util::sync::Unpoison;
use crate::util::threads::unblock;

const MAX_IDLE: usize = 32;
/// How many blocking connections are opened for sync callers' reads. Any more callers pipeline theirs.
const MAX_SPARES: usize = 8;

pub(crate) type Blocking = dyn ConnectionLike + Send;

/// A TTL as our scripts take it: milliseconds, or `never`.
pub(crate) fn expiry(ttl: Ttl) -> String {
    match ttl {
        Ttl::After(ttl) => millis(ttl.min(Ttl::LONGEST_KEPT)).max(1).to_string(),
        Ttl::Never => "never".to_owned(),
    }
}

/// Whether a cluster refused the command because its slot is moving, or has just moved, to another node.
pub(crate) fn is_slot_moving(error: &RedisError) -> bool {
    matches!(error.code(), Some("TRYAGAIN" | "ASK" | "MOVED"))
}

/// Repeats a request with one key until it has followed that key to its node. The client follows one
/// redirection where there may be two, and it sends `ASKING` apart from its command, so that another
/// request can come between them.
pub(crate) async fn following_redirects<T, F: Future<Output = RedisResult<T>>>(
    request: impl Fn() -> F,
) -> RedisResult<T> {
    for _ in 0..8 {
        match request().await {
            Err(error) if is_slot_moving(&error) => {}
            outcome => return outcome,
        }
    }
    request().await
}

/// The servers to connect to, not yet connected.
#[derive(Clone)]
pub(crate) struct Address(Arc<Topology>);

impl Address {
    pub(crate) fn from_url(url: &str) -> Result<Self, Error> {
        Ok(Self(Arc::new(Topology::new(url::parse(url)?))))
    }

    pub(crate) fn from_client(client: &redis::Client) -> Self {
        Self(Arc::new(Topology::new(Servers::Single(client.get_connection_info().clone()))))
    }
}

/// All the connections to one [`Address`].
pub(crate) struct Link {
    pub address: Address,
    pub timeout: Duration,
    pool: Mutex<Pool>,
    runtimes: Runtimes,
    sentinels: Sentinels,
    opened: AtomicU64,
}

#[derive(Default)]
struct Pool {
    idle: Vec<Box<Blocking>>,
    spares: usize,
    is_opening_spare: bool,
    lanes: Option<Opening>,
    endpoint: Option<Endpoint>,
    /// Rises at each [`Link::disconnect`]. A connection from an earlier generation is not reused.
    generation: u64,
}

impl Link {
    pub(crate) fn new(address: Address, timeout: Duration) -> Arc<Self> {
        Arc::new_cyclic(|link| Self {
            address,
            timeout,
            pool: Mutex::default(),
            runtimes: Runtimes::default(),
            sentinels: Sentinels::new(link.clone()),
            opened: 0.into(),
        })
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self.address.0.servers, Servers::Cluster(_))
    }

    /// How many connections have been opened. Each new one may lead to another server.
    pub(crate) fn opened(&self) -> u64 {
        self.opened.load(SeqCst)
    }

    /// Runs `commands` on a blocking connection. If an idle one turns out to be dead, they are run
    /// again on a new one, so they must be safe to repeat.
    pub(crate) fn run<T>(
        &self,
        commands: impl Fn(&mut Blocking) -> RedisResult<T>,
    ) -> Result<T, BackendError> {
        if let Some(outcome) = self.run_on_idle(&commands) {
            return outcome;
        }
        let generation = self.pool.lock().unpoison().generation;
        let connection = self.connect().map_err(|error| self.fault(&error))?;
        self.run_on(connection, generation, &commands).map_err(|error| self.fault(&error))
    }

    /// Runs `commands` if a blocking connection is idle, and otherwise opens one for later calls.
    pub(crate) fn run_on_spare<T>(
        self: &Arc<Self>,
        commands: impl Fn(&mut Blocking) -> RedisResult<T>,
    ) -> Option<Result<T, BackendError>> {
        self.run_on_idle(commands).or_else(|| {
            let (link, mut pool) = (self.clone(), self.pool.lock().unpoison());
            if pool.spares < MAX_SPARES && !std::mem::replace(&mut pool.is_opening_spare, true) {
                let generation = pool.generation;
                drop(unblock(move || link.open_spare(generation)));
            }
            None
        })
    }

    fn open_spare(&self, generation: u64) {
        let connection = self.connect();
        let mut pool = self.pool.lock().unpoison();
        if pool.generation == generation {
            (pool.spares, pool.is_opening_spare) = (pool.spares + 1, false);
            pool.idle.extend(connection);
        }
    }

    /// `None` if there is no idle connection, or it was dead.
    fn run_on_idle<T>(
        &self,
        commands: impl Fn(&mut Blocking) -> RedisResult<T>,
    ) -> Option<Result<T, BackendError>> {
        let mut pool = self.pool.lock().unpoison();
        let (connection, generation) = (pool.idle.pop()?, pool.generation);
        drop(pool);
        match self.run_on(connection, generation, commands) {
            Ok(output) => Some(Ok(output)),
            Err(error) if error.is_io_error() && !error.is_timeout() => {
                // The server closed this idle connection, and has probably closed the others too.
                let mut pool = self.pool.lock().unpoison();
                (pool.idle, pool.spares, pool.endpoint) = Default::default();
                None
            }
            Err(error) => Some(Err(self.fault(&error))),
        }
    }

    fn run_on<T>(
        &self,
        mut connection: Box<Blocking>,
        generation: u64,
        commands: impl Fn(&mut Blocking) -> RedisResult<T>,
    ) -> RedisResult<T> {
        let outcome = commands(&mut *connection);
        // After a timeout or an I/O error a late reply may still arrive, and the next command would
        // read it as its own. So the connection is reused only if the server replied.
        let is_reusable = outcome.as_ref().err().is_none_or(|error| error.code().is_some());
        let mut pool = self.pool.lock().unpoison();
        if is_reusable && pool.generation == generation && pool.idle.len() < MAX_IDLE {
            pool.idle.push(connection);
        }
        outcome
    }

    fn endpoint(&self) -> RedisResult<Endpoint> {
        loop {
            let pool = self.pool.lock().unpoison();
            if let Some(endpoint) = &pool.endpoint {
                return Ok(endpoint.clone());
            }
            let generation = pool.generation;
            drop(pool);
            let endpoint = self.address.0.locate(&self.sentinels, self.timeout)?;
            let mut pool = self.pool.lock().unpoison();
            // If the link was disconnected meanwhile, this endpoint may be the old master.
            if pool.generation == generation {
                pool.endpoint = Some(endpoint);
            }
        }
    }

    fn generation(&self) -> u64 {
        self.pool.lock().unpoison().generation
    }

    fn connect(&self) -> RedisResult<Box<Blocking>> {
        let connection: Box<Blocking> = match self.endpoint()? {
            Endpoint::Single(client) => Box::new(topology::connect(&client, self.timeout)?),
            Endpoint::Cluster(client) => Box::new(client.get_connection()?),
        };
        self.opened.fetch_add(1, SeqCst);
        Ok(connection)
    }

    /// Converts `error`. Unless the server only refused the command, this also drops every
    /// connection, since the master may have changed.
    pub(crate) fn fault(&self, error: &RedisError) -> BackendError {
        self.fault_in(self.generation(), error)
    }

    fn fault_in(&self, generation: u64, error: &RedisError) -> BackendError {
        let fault = self.address.0.classify(error);
        if fault.is_outage() {
            self.sentinels.reset_epoch();
            self.disconnect_generation(generation);
        }
        fault
    }

    /// Drops every connection. One that is in use is dropped when its command ends.
    fn disconnect(&self) {
        self.disconnect_generation(self.generation());
    }

    /// Does nothing if that generation's connections have been dropped already.
    fn disconnect_generation(&self, generation: u64) {
        let mut pool = self.pool.lock().unpoison();
        if pool.generation == generation {
            let new = Pool { generation: generation + 1, ..Pool::default() };
            let old = std::mem::replace(&mut *pool, new);
            drop(pool);
            drop(old);
            self.runtimes.clear();
        }
    }
}
