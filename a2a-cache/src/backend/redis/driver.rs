//! The requests of the shared tier, as commands and scripts on pipelined connections.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::{OptionFuture, join, try_join_all};
use redis::{FromRedisValue, RedisResult};

use super::lease::{self, Action, ClaimReply};
use super::read::{self, Read, ReadReply};
use super::{RedisBackend, check, log, sweep};
use crate::backend::driver::{
    BatchProgress, ClaimMode, ClaimOptions, Claimed, Driver, Ending, LeaseId, NewLog, Request,
};
use crate::backend::totals::Addition;
use crate::backend::{BackendError, Caller, Changes, Invalidation, Slot};
use crate::redis::{Connection, Lane, Link};
use crate::util::threads::unblock;

/// A blocking read can't be stopped while bytes keep arriving. So it is used only after this many reads
/// in a row have been quick, which is also when it saves anything.
const QUICK_READS_TO_BLOCK: u32 = 64;
const QUICK_READ: Duration = Duration::from_millis(20);

/// Which connection a request takes.
#[derive(Clone, Copy)]
pub(super) enum Route {
    For(Caller),
    Upkeep,
}

impl RedisBackend {
    /// Runs `commands`, which must be safe to repeat, on a connection to a Redis that has lost nothing.
    pub(super) async fn send<T, F: Future<Output = RedisResult<T>>>(
        &self,
        namespace: &str,
        route: Route,
        commands: impl Fn(Connection) -> F,
    ) -> Result<T, BackendError> {
        // The caller's own runtime saves two thread switches.
        if matches!(route, Route::For(Caller::Task))
            && let Some(redis) = self.link.on_current_runtime()
            && self.logs.is_verified(namespace, redis.number())
        {
            match commands(redis).await {
                Err(error) if error.is_io_error() => self.link.forget_runtimes(),
                outcome => return outcome.map_err(|error| self.link.fault(&error)),
            }
        }
        let lane = if matches!(route, Route::Upkeep) { Lane::Upkeep } else { Lane::Calls };
        let verified = |redis| async {
            self.logs.verify(&redis, namespace).await?;
            commands(redis).await
        };
        Box::pin(self.link.send(lane, verified)).await
    }

    pub(super) async fn on_lease<T: FromRedisValue>(
        &self,
        lease: &LeaseId,
        action: Action<'_>,
        route: Route,
    ) -> Result<T, BackendError> {
        let call = &lease::call(lease, action);
        let invoke = |mut redis| async move { call.invoke_async(&mut redis).await };
        self.send(&lease.slot.namespace, route, invoke).await
    }

    /// Fails for a refusal only if that leaves nothing to return.
    async fn claim_all(
        &self,
        leases: &[LeaseId],
        ClaimOptions { mode, term, caller, wants_cursor }: ClaimOptions,
    ) -> Result<Vec<Claimed>, BackendError> {
        let Some(first) = leases.first() else { return Ok(Vec::new()) };
        let (route, namespace) = (Route::For(caller), &*first.slot.namespace);
        let newest =
            || Box::pin(self.send(namespace, route, |redis| log::newest(redis, namespace)));
        let calls: Vec<_> = leases.iter().map(|id| (id, Action::Claim(term, mode))).collect();
        let claims = self.on_leases::<ClaimReply>(&calls, route);
        let (replies, cursor) = join(claims, OptionFuture::from(wants_cursor.then(newest))).await;
        let cursor = cursor.and_then(Result::ok).flatten();

        let (mut all, mut unread, mut refusal) = (Vec::new(), Vec::new(), None);
        for (index, reply) in replies?.into_iter().enumerate() {
            // While its slot is being moved, a claim is refused but the entry can be read.
            let is_readable = reply.is_err() && mode == ClaimMode::UnlessStored;
            let (stored, lease) = reply.map_err(|error| refusal = Some(error)).unwrap_or_default();
            let entry = stored.map(read::without_guards);
            if is_readable || entry == Some(None) {
                unread.push(index);
            }
            let (claim, grant) = lease.map(lease::claim_of).unzip();
            all.push(Claimed { entry: entry.flatten(), claim, grant, cursor: cursor.clone() });
        }
        let slots: Vec<_> = unread.iter().map(|index| leases[*index].slot.clone()).collect();
        let entries = Box::pin(self.read_all(&slots, Caller::Task)).await?;
        for (index, entry) in unread.into_iter().zip(entries) {
            all[index].entry = entry;
        }
        let is_in_vain = all.iter().all(|it| it.entry.is_none() && it.claim.is_none());
        refusal.filter(|_| is_in_vain).map_or(Ok(all), Err)
    }

    /// Reads on the caller's thread, which saves two thread switches, if a blocking connection is idle.
    fn read_here(
        &self,
        read: &Read,
        namespace: &str,
        caller: Caller,
    ) -> Option<Result<ReadReply, BackendError>> {
        // A blocking cluster connection retries and reconnects past any one timeout.
        let is_safe =
            self.quick_reads.load(Relaxed) >= QUICK_READS_TO_BLOCK && !self.link.is_cluster();
        (caller == Caller::Thread && is_safe).then_some(())?;
        // Asked with a connection in hand, so that the answer covers that connection.
        let is_verified = || self.logs.is_verified(namespace, self.link.opened());
        let reply = self
            .link
            .run_on_spare(|redis| is_verified().then(|| read.command().query(redis)).transpose());
        Some(reply?.transpose()?.map(|values| read.found(values)))
    }

    fn blocking<T: Send + 'static>(
        &self,
        namespace: &Arc<str>,
        job: fn(&Link, &str) -> Result<T, BackendError>,
    ) -> Request<'static, T> {
        let (link, namespace) = (self.link.clone(), namespace.clone());
        let failed = || BackendError::Unavailable("no thread could be started".to_owned());
        let done = unblock(move || job(&link, &namespace));
        Box::pin(async move { done.await.ok_or_else(failed)? })
    }
}

impl Driver for RedisBackend {
    fn timeout(&self) -> Duration {
        self.link.timeout
    }

    fn get<'a>(&'a self, slot: &'a Arc<Slot>, caller: Caller) -> Request<'a, Option<Vec<u8>>> {
        Box::pin(async move {
            let (read, start) = (Read::new(slot), Instant::now());
            let found = self.read_here(&read, &slot.namespace, caller).transpose()?;
            let entry = if let Some(ReadReply::Entry(entry)) = found {
                entry
            } else {
                let run = |redis| read::run(redis, slice::from_ref(&read));
                self.send(&slot.namespace, Route::For(caller), run).await?.pop().flatten()
            };
            if caller == Caller::Thread {
                let is_quick = start.elapsed() < QUICK_READ;
                self.quick_reads
                    .update(Relaxed, Relaxed, |n| if is_quick { n.saturating_add(1) } else { 0 });
            }
            Ok(entry)
        })
    }

    fn claim<'a>(&'a self, lease: &'a LeaseId, options: ClaimOptions) -> Request<'a, Claimed> {
        Box::pin(
            async move { Ok(self.claim_all(slice::from_ref(lease), options).await?.remove(0)) },
        )
    }

    fn renew<'a>(&'a self, lease: &'a LeaseId, term: Duration) -> Request<'a, bool> {
        Box::pin(self.on_lease(lease, Action::Renew(term), Route::Upkeep))
    }

    fn release<'a>(
        &'a self,
        lease: &'a LeaseId,
        ending: &'a Ending,
        caller: Caller,
    ) -> Request<'a, bool> {
        Box::pin(self.on_lease(lease, Action::Release(ending.as_release()), Route::For(caller)))
    }

    fn get_many<'a>(
        &'a self,
        slots: &'a [Arc<Slot>],
        caller: Caller,
    ) -> Request<'a, Vec<Option<Vec<u8>>>> {
        Box::pin(self.read_all(slots, caller))
    }

    fn claim_many<'a>(
        &'a self,
        leases: &'a [LeaseId],
        options: ClaimOptions,
    ) -> Request<'a, Vec<Claimed>> {
        Box::pin(self.claim_all(leases, options))
    }

    fn renew_many<'a>(&'a self, leases: &'a [LeaseId], term: Duration) -> Request<'a, Vec<bool>> {
        let calls: Vec<_> = leases.iter().map(|lease| (lease, Action::Renew(term))).collect();
        Box::pin(async move { self.on_leases(&calls, Route::Upkeep).await?.into_iter().collect() })
    }

    fn release_many<'a>(
        &'a self,
        endings: &'a [(LeaseId, Ending)],
        caller: Caller,
    ) -> Request<'a, Vec<bool>> {
        let calls: Vec<_> =
            endings.iter().map(|(lease, end)| (lease, Action::Release(end.as_release()))).collect();
        let route = Route::For(caller);
        Box::pin(async move { self.on_leases(&calls, route).await?.into_iter().collect() })
    }

    fn progress(&self) -> &BatchProgress {
        &self.progress
    }

    fn invalidate<'a>(
        &'a self,
        namespace: &'a Arc<str>,
        invalidation: &'a Invalidation,
    ) -> Request<'a, ()> {
        let invalidate = |redis| self.logs.invalidate(redis, namespace, invalidation);
        Box::pin(self.link.send(Lane::Upkeep, invalidate))
    }

    fn changes<'a>(
        &'a self,
        namespace: &'a Arc<str>,
        cursor: Option<&'a str>,
    ) -> Request<'a, Changes> {
        Box::pin(async move {
            let poll = |redis| self.logs.changes(redis, namespace, cursor);
            let changes = self.link.send(Lane::Upkeep, poll).await;
            // Redis hangs up on a long command from a client that needs a password. A short one gets the reason.
            if changes.as_ref().is_err_and(|error| *error != BackendError::timeout()) {
                let ping =
                    |mut redis| async move { redis::cmd("PING").exec_async(&mut redis).await };
                self.link.send(Lane::Upkeep, ping).await?;
            }
            changes
        })
    }

    fn cursor_at<'a>(
        &'a self,
        namespace: &'a Arc<str>,
        since: Instant,
        new_log: NewLog,
    ) -> Request<'a, Option<String>> {
        let ask = move |redis| log::cursor_at(redis, namespace, since, new_log);
        Box::pin(self.link.send(Lane::Upkeep, ask))
    }

    /// Runs the real scripts, so that a server or an ACL that refuses them fails.
    fn check<'a>(&'a self, namespace: &'a Arc<str>) -> Request<'a, ()> {
        Box::pin(async move {
            self.changes(namespace, None).await?;
            self.blocking(namespace, check::run).await
        })
    }

    /// Claims a lease for a millisecond on each node that matters, on the connection that calls use.
    fn probe<'a>(&'a self, namespace: &'a Arc<str>) -> Request<'a, ()> {
        let claim = Action::Claim(Duration::from_millis(1), ClaimMode::AndRead);
        let claims = check::trial_leases(&self.link, namespace).map(move |lease| async move {
            match self.on_lease::<()>(&lease, claim, Route::For(Caller::Thread)).await {
                Err(BackendError::Refused(_)) => Ok(()),
                outcome => outcome,
            }
        });
        Box::pin(async { try_join_all(claims).await.map(drop) })
    }

    fn sweep<'a>(&'a self, namespace: &'a Arc<str>) -> Request<'a, ()> {
        self.blocking(namespace, sweep::sweep)
    }

    fn keeps_totals(&self) -> bool {
        true
    }

    fn add_totals(&self, addition: Arc<Addition>) -> Request<'_, ()> {
        Box::pin(async move { self.add_to_day(&addition).await })
    }

    fn close(&self) -> Request<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    #[cfg(feature = "__command")]
    fn redis(&self) -> Option<Arc<Link>> {
        Some(self.link.clone())
    }

    fn for_child(&self) -> Option<Arc<dyn Driver>> {
        Some(self.driver())
    }
}
