//! Answers in Redis or Valkey.
//!
//! An entry records the tokens that its guards held when its run began: one guard for the namespace,
//! one for the agent, and one for each tag. It is valid while they all still hold them. To invalidate
//! is to delete a guard, which takes the same time for one entry as for a million, works when Redis is
//! out of memory, and makes the eviction of a guard an invalidation too.

mod check;
#[cfg(feature = "cli")]
mod inventory;
mod lease;
mod log;
mod names;
mod read;
mod sweep;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, RedisResult};

use self::lease::Action;
use self::log::Logs;
use self::names::Keys;
use self::read::{Found, Read};
use self::sweep::Sweeper;
use super::contract::DEFAULT_TIMEOUT;
use super::{
    Backend, BackendError, Caller, Changes, Claim, Invalidation, QuickRead, Release, Slot,
};
use crate::error::Error;
use crate::policy::Target;
use crate::redis::{Address, Blocking, Link, is_slot_moving};

/// Shares answers through Redis 7 or later, or Valkey. Creating one does no I/O.
///
/// Needs the `redis` feature.
///
/// ```
/// # use a2a_cache::{CacheManager, RedisBackend};
/// let backend = RedisBackend::new("redis://localhost:6379/0")?;
/// # Ok::<(), a2a_cache::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct RedisBackend {
    link: Arc<Link>,
    logs: Arc<Logs>,
    sweeper: Sweeper,
}

impl RedisBackend {
    /// A backend for the server, sentinels or cluster that `url` names:
    ///
    /// - `redis://user:password@host:6379/0`
    /// - `unix:///run/redis.sock?db=0&user=name&pass=password`
    /// - `redis+sentinel://user:password@host1:26379,host2:26379/mymaster/0?sentinel_password=secret`
    /// - `redis+cluster://user:password@host1:6379,host2:6379`
    ///
    /// For TLS, write `rediss` in place of `redis`.
    ///
    /// # Errors
    ///
    /// If the URL is malformed.
    pub fn new(url: &str) -> Result<Self, Error> {
        Ok(Self::at(Address::from_url(url)?, DEFAULT_TIMEOUT))
    }

    /// A backend that opens its own connections with the address, credentials and certificates of
    /// the application's client.
    pub fn from_client(client: &redis::Client) -> Self {
        Self::at(Address::from_client(client), DEFAULT_TIMEOUT)
    }

    /// Sets the most time that one call may lose to Redis. The default is half a second, and a miss
    /// has to fit four round trips into it.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self::at(
            self.link.address.clone(),
            timeout.clamp(Duration::from_millis(1), Duration::from_hours(1)),
        )
    }

    fn at(address: Address, timeout: Duration) -> Self {
        Self {
            link: Link::new(address, timeout),
            logs: Arc::default(),
            sweeper: Sweeper::default(),
        }
    }

    fn run<T>(
        &self,
        namespace: &str,
        commands: impl Fn(&mut Blocking) -> RedisResult<T>,
    ) -> Result<T, BackendError> {
        self.link.run(|redis| {
            self.logs.verify(&self.link, redis, namespace).and_then(|()| commands(redis))
        })
    }

    fn lease<T: FromRedisValue>(
        &self,
        slot: &Slot,
        holder: &str,
        action: Action<'_>,
    ) -> Result<T, BackendError> {
        let call = lease::call(slot, holder, action);
        self.run(&slot.namespace, |redis| call.invoke(redis))
    }
}

/// Runs `DEL` or `UNLINK`. In a cluster the keys go one by one and in order, since only a command with
/// one key can follow it to another node while its slot is being moved.
fn delete(link: &Link, redis: &mut Blocking, command: &str, keys: &[String]) -> RedisResult<()> {
    keys.chunks(if link.is_cluster() { 1 } else { keys.len() })
        .try_for_each(|keys| following_redirects(|| redis::cmd(command).arg(keys).exec(redis)))
}

/// The client follows one redirection. A request that must not fail may meet two: to the slot's
/// master, and on to the node that imports it.
fn following_redirects<T>(mut request: impl FnMut() -> RedisResult<T>) -> RedisResult<T> {
    match request() {
        Err(error) if is_slot_moving(&error) => request(),
        outcome => outcome,
    }
}

impl Backend for RedisBackend {
    fn get(&self, slot: &Slot) -> Result<Option<Vec<u8>>, BackendError> {
        let read = Read::new(slot);
        self.run(&slot.namespace, |redis| read.run(redis))
    }

    fn claim(&self, slot: &Slot, holder: &str, term: Duration) -> Result<Claim, BackendError> {
        let (granted, age, failures) = self.lease(slot, holder, Action::Claim(term))?;
        Ok(Claim { granted, age: Duration::from_millis(age), failures })
    }

    fn renew(&self, slot: &Slot, holder: &str, term: Duration) -> Result<(), BackendError> {
        self.lease(slot, holder, Action::Renew(term))
    }

    fn release(
        &self,
        slot: &Slot,
        holder: &str,
        release: Release<'_>,
    ) -> Result<bool, BackendError> {
        let action = match release {
            Release::Stored { entry, keep } => Action::Store(entry, keep),
            Release::Failed => Action::Fail,
            Release::Abandoned => Action::Abandon,
        };
        self.lease(slot, holder, action)
    }

    fn invalidate(&self, namespace: &str, invalidation: &Invalidation) -> Result<(), BackendError> {
        self.link.run(|redis| {
            if let Target::Key(key) = &invalidation.target {
                let keys = Keys::new(namespace, key);
                // The lease goes first, so that its holder can't store in between.
                delete(&self.link, redis, "UNLINK", &[keys.lease(), keys.entry()])?;
            } else if let Some(guard) = names::guard(&invalidation.target) {
                log::delete_guards(&self.link, redis, namespace, &guard)?;
            }
            self.logs.append(&self.link, redis, namespace, invalidation)?;
            // A run that took on this tag just now may have looked at the log too early.
            match (&invalidation.target, names::guard(&invalidation.target)) {
                (Target::Tag(_), Some(guard)) => {
                    log::delete_guards(&self.link, redis, namespace, &guard)
                }
                _ => Ok(()),
            }
        })?;
        self.sweeper.schedule(&self.link, namespace, &invalidation.target);
        Ok(())
    }

    fn changes(&self, namespace: &str, cursor: Option<&str>) -> Result<Changes, BackendError> {
        self.link.run(|redis| self.logs.changes(&self.link, redis, namespace, cursor))
    }

    /// Runs the real scripts, so that a server or an ACL that refuses them fails.
    fn check(&self, namespace: &str) -> Result<(), BackendError> {
        self.changes(namespace, None)?;
        self.link.run(|redis| check::run(&self.link, redis, namespace))
    }

    fn timeout(&self) -> Duration {
        self.link.timeout
    }

    fn quick_get<'a>(&'a self, slot: &'a Slot, caller: Caller) -> QuickRead<'a> {
        Box::pin(async move {
            let (read, link) = (Read::new(slot), &self.link);
            // Asked with a connection in hand, so that the answer covers that connection.
            let verified = || self.logs.is_verified(link, &slot.namespace);
            let reply = match caller {
                // A blocking cluster connection retries and reconnects past any one timeout.
                Caller::Thread if link.is_cluster() => return None,
                Caller::Thread => link
                    .run_on_idle(|redis| {
                        verified().then(|| redis.req_command(&read.command())).transpose()
                    })?
                    .transpose()?,
                Caller::Task => link
                    .ask(&mut link.multiplexed().filter(|_| verified())?, &read.command())
                    .await
                    .filter(|reply| !reply.as_ref().is_err_and(is_slot_moving))?
                    .map_err(|error| link.fault(&error)),
            };
            match reply
                .map(|reply| FromRedisValue::from_redis_value(reply).ok().map(|r| read.found(r)))
            {
                Ok(Some(Found::Entry(entry))) => Some(Ok(entry)),
                Ok(_) => None,
                Err(error) => Some(Err(error)),
            }
        })
    }
}

impl fmt::Debug for RedisBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBackend").field("timeout", &self.link.timeout).finish_non_exhaustive()
    }
}
