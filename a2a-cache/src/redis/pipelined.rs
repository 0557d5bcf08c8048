//! Requests that share a connection, so that any number of them take one round trip together.
//!
//! One thread drives these connections for the whole process. A link has one for calls and one for
//! upkeep, so that a large entry holds up no poll or renewal.

use std::future::{pending, poll_fn};
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, FutureExt, Shared, try_join};
use redis::aio::ConnectionLike;
use redis::{Cmd, Pipeline, RedisError, RedisFuture, RedisResult, Value};
use tokio::runtime::{Builder, Handle};
use tokio::task::coop::unconstrained;

use super::Link;
use super::topology::Multiplexed;
use super::url::Servers;
use crate::error::BackendError;
use crate::util::fork::PerProcess;
use crate::util::sync::{Unpoison, within};
use crate::util::threads::unblock;

/// How often a request that has no reply yet checks whether one can still come.
const WATCH: Duration = Duration::from_millis(125);

static RUNTIME: PerProcess<Mutex<Option<Handle>>> = PerProcess::new();

fn runtime() -> io::Result<Handle> {
    let mut started = RUNTIME.get().lock().unpoison();
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let (sender, receiver) = std::sync::mpsc::channel();
    thread::Builder::new().name("a2a-cache-redis".to_owned()).spawn(move || {
        match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = sender.send(Ok(runtime.handle().clone()));
                runtime.block_on(pending::<()>());
            }
            Err(error) => _ = sender.send(Err(error)),
        }
    })?;
    Ok(started.insert(receiver.recv().map_err(io::Error::other)??).clone())
}

#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Calls,
    Upkeep,
}

impl Lane {
    /// How many of the link's timeouts its connection may be silent for, while a request waits.
    fn timeouts(self) -> u32 {
        match self {
            Self::Calls => 8,
            Self::Upkeep => 4,
        }
    }
}

/// The connections of both lanes, open or being opened.
pub(super) type Opening = Shared<BoxFuture<'static, RedisResult<[Arc<Open>; 2]>>>;

pub(super) struct Open {
    connection: Multiplexed,
    /// The runtime that drives it.
    runtime: Handle,
    /// The link's count of opened connections, with this one.
    number: u64,
    generation: u64,
    last_reply: Mutex<Instant>,
}

impl Open {
    pub(super) fn new(link: &Link, connection: Multiplexed, generation: u64) -> Arc<Self> {
        let (number, last_reply) = (link.opened.fetch_add(1, SeqCst) + 1, Instant::now().into());
        Arc::new(Self { connection, runtime: Handle::current(), number, generation, last_reply })
    }
}

/// A connection that any thread and any executor can send on. Its requests never hang.
#[derive(Clone)]
pub struct Connection {
    pub(super) link: Arc<Link>,
    pub(super) open: Arc<Open>,
    pub(super) lane: Lane,
    /// Whether one of the application's runtimes drives it, which may be blocked.
    pub(super) is_borrowed: bool,
}

impl Connection {
    /// Later connections have higher numbers, up to [`Link::opened`].
    pub(crate) fn number(&self) -> u64 {
        self.open.number
    }

    pub(crate) fn link(&self) -> &Link {
        &self.link
    }

    pub(crate) fn is_cluster(&self) -> bool {
        self.link.is_cluster()
    }

    async fn watch<T>(&self, request: RedisFuture<'_, T>) -> RedisResult<T> {
        // Tokio would otherwise make it yield, and a sync caller inside a task never does.
        let mut request = pin!(unconstrained(request));
        let mut request = poll_fn(|cx| {
            // The cluster's client starts a Tokio timer.
            let _runtime = self.link.is_cluster().then(|| self.open.runtime.enter());
            request.as_mut().poll(cx)
        });
        let (sent, mut trial) = (Instant::now(), None::<tokio::task::JoinHandle<()>>);
        loop {
            if let Some(reply) = within(WATCH.min(self.link.timeout / 4), &mut request).await {
                *self.open.last_reply.lock().unpoison() = Instant::now();
                return reply;
            }
            let silence = sent.max(*self.open.last_reply.lock().unpoison()).elapsed();
            if silence > self.link.timeout * self.lane.timeouts() {
                return Err(io::Error::from(ErrorKind::TimedOut).into());
            }
            let is_blocked = trial.is_some_and(|trial| !trial.is_finished());
            if is_blocked || self.open.generation != self.link.generation() {
                return Err(io::Error::from(ErrorKind::ConnectionAborted).into());
            }
            trial = self.is_borrowed.then(|| self.open.runtime.spawn(async {}));
        }
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async {
            let mut connection = self.open.connection.clone();
            self.watch(connection.commands().req_packed_command(command)).await
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move {
            let mut connection = self.open.connection.clone();
            self.watch(connection.commands().req_packed_commands(pipeline, offset, count)).await
        })
    }

    fn get_db(&self) -> i64 {
        self.open.connection.clone().commands().get_db()
    }
}

impl Link {
    /// Runs `commands` on the lane's connection. If that turns out to be dead, they are run again on a
    /// new one, so they must be safe to repeat.
    pub(crate) async fn send<T, F: Future<Output = RedisResult<T>>>(
        self: &Arc<Self>,
        lane: Lane,
        commands: impl Fn(Connection) -> F,
    ) -> Result<T, BackendError> {
        let mut may_repeat = true;
        loop {
            let (opening, generation) = self.opening();
            let open = unconstrained(opening).await;
            if generation != self.generation() && open.is_ok() {
                // It may lead to a master that has been replaced meanwhile.
                continue;
            }
            let open =
                open.map_err(|error| self.fault_in(generation, &error))?[lane as usize].clone();
            match commands(Connection { link: self.clone(), open, lane, is_borrowed: false }).await
            {
                Err(error) if may_repeat && error.is_io_error() && !error.is_timeout() => {
                    self.disconnect_generation(generation);
                    may_repeat = false;
                }
                outcome => return outcome.map_err(|error| self.fault_in(generation, &error)),
            }
        }
    }

    /// A call does not wait this long, but connecting to a distant server takes several round trips.
    pub(super) fn connect_timeout(&self) -> Duration {
        self.timeout * Lane::Upkeep.timeouts()
    }

    fn opening(self: &Arc<Self>) -> (Opening, u64) {
        let mut pool = self.pool.lock().unpoison();
        let generation = pool.generation;
        let start = || {
            let task = runtime().map(|runtime| runtime.spawn(self.clone().open_lanes(generation)));
            async { task?.await.map_err(io::Error::other)? }.boxed().shared()
        };
        (pool.lanes.get_or_insert_with(start).clone(), generation)
    }

    async fn open_lanes(self: Arc<Self>, generation: u64) -> RedisResult<[Arc<Open>; 2]> {
        let link = self.clone();
        let no_thread = || RedisError::from(io::Error::other("no thread could be started"));
        let endpoint = match self.address.0.servers {
            Servers::Sentinel { .. } => {
                unblock(move || link.endpoint()).await.ok_or_else(no_thread)?
            }
            _ => link.endpoint(),
        }?;
        let open = || endpoint.multiplexed(self.connect_timeout());
        let both: [_; 2] = try_join(open(), open()).await?.into();
        Ok(both.map(|connection| Open::new(&self, connection, generation)))
    }
}
