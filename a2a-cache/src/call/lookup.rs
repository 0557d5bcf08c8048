//! Step 1: from a handler and its arguments to a hit in memory, or a miss.

use std::any::{TypeId, type_name};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use sha2::Digest;

use super::answer::Answer;
use super::{
    Call, Components, Context, HandlerTraits, Hit, Miss, PendingCall, Polling, TimeLimits,
};
use crate::backend::Caller;
use crate::key::{Fingerprint, Key, KeyRef, KeyWriter};
use crate::memory::{Entry, MaxAge};
use crate::policy::{CacheKey, ExpiryPolicy, MissCause, NoKey, Ttl};
use crate::shared::Dispatch;
use crate::stats::{Counter, Source};
use crate::util::digest::digest_parts;
use crate::value::{Codec, Shape};

/// Which handler is being called.
pub struct Handler<'a> {
    /// Stands for `path` within the process. An agent or version that it does not fix must be
    /// written into the key.
    pub(crate) id: TypeId,
    pub(crate) path: &'a str,
    /// What messages call it.
    pub(crate) name: &'a str,
    pub(crate) agent: &'a str,
    pub(crate) version: &'a str,
    pub(crate) policy: &'a ExpiryPolicy,
    /// The oldest answer that the caller accepts, whatever its TTL.
    pub(crate) max_age: Duration,
    /// Whether its stored answers may gain the tags of later calls.
    pub(crate) gains_tags: bool,
}

/// Whether `path` has a closure or an async block as a type parameter. All those of one function
/// print alike. The closures that a path merely goes through, or ends with, are part of its name.
fn names_a_closure(path: &str) -> bool {
    path.split("}}").skip(1).any(|rest| !rest.is_empty() && !rest.starts_with("::"))
}

/// What memory has for a call.
pub enum Lookup<R> {
    /// The answer.
    Hit(Hit<R>),
    /// The way to get it.
    Miss(Miss<R>),
}

impl<R> Lookup<R> {
    /// Gives a type to what [`Handler::find`] found.
    #[inline]
    pub(crate) fn new(found: Result<Arc<Entry>, Box<PendingCall>>, shape: Shape<R>) -> Self {
        match found {
            Ok(entry) => Self::Hit(Hit { entry, rebuild: shape.rebuild }),
            Err(pending) => Self::Miss(Miss::new(pending, shape)),
        }
    }
}

impl<'a> Handler<'a> {
    /// The handler in whose body `marker` is declared.
    #[inline]
    pub fn new<M>(
        _marker: &M,
        agent: &'static str,
        version: &'static str,
        policy: &'a ExpiryPolicy,
    ) -> Self {
        Self {
            id: typeid::of::<M>(),
            path: type_name::<M>(),
            name: type_name::<M>(),
            agent,
            version,
            policy,
            max_age: Duration::MAX,
            gains_tags: false,
        }
    }

    /// Looks for a fresh answer in memory. This never waits for a run.
    #[inline]
    pub(crate) fn find(
        &self,
        cache: &Arc<Components>,
        context: &Context,
        codec: &Codec,
        write_key: &dyn Fn(&mut KeyWriter),
    ) -> Result<Arc<Entry>, Box<PendingCall>> {
        if cache.settings.disabled {
            return Err(self.uncached(cache, context, MissCause::Disabled));
        }
        if context.bypass {
            cache.agents.get(self.agent).count(Counter::Bypassed);
            return Err(self.uncached(cache, context, MissCause::Bypassed));
        }
        let max_age = MaxAge {
            ttl: self.policy.ttl.unwrap_or(cache.settings.ttl).duration(),
            limit: self.max_age,
        };
        // The other modes decide what to do with an answer in step 3.
        let asks_memory =
            !context.refresh && cache.settings.mode.serves_by_ttl() && cache.local.keeps_answers();
        KeyWriter::lend(|writer| {
            let without_key = |why| self.without_key(cache, context, why);
            if asks_memory {
                let parts = writer.fingerprint(cache.settings.limits, write_key);
                let key = KeyRef::new(self.id, parts.map_err(without_key)?, &cache.hasher);
                if let Some(entry) = cache.fresh_in_memory(key, max_age)
                    && !self.policy.refresh_ahead.is_some_and(|ahead| {
                        entry.freshness.is_due(max_age, ahead, cache.local.clock.now())
                    })
                    && !(self.gains_tags && cache.drops_if_retagged(&entry))
                {
                    let answer =
                        Answer { entry, source: Source::Memory, stale: false, ttl: max_age.ttl };
                    answer.deliver(context, cache);
                    return Ok(answer.entry);
                }
            }
            if !(asks_memory && writer.is_whole()) {
                writer.whole(cache.settings.limits, write_key).map_err(without_key)?;
            }
            Err(self.miss(cache, context, writer, max_age, codec))
        })
    }

    /// Its name without the marker's, or the parentheses around an adapter's handler.
    fn short_name(&self) -> &str {
        let name = self.name.strip_prefix('(').and_then(|name| name.strip_suffix(",)"));
        name.unwrap_or(self.name).trim_end_matches("::{{closure}}")
    }

    #[cold]
    fn uncached(
        &self,
        cache: &Components,
        context: &Context,
        cause: MissCause,
    ) -> Box<PendingCall> {
        PendingCall::uncached(cache, self.short_name(), self.agent, context, cause)
    }

    #[cold]
    fn without_key(&self, cache: &Components, context: &Context, why: NoKey) -> Box<PendingCall> {
        cache.agents.get(self.agent).record_error("a call has no key", &why);
        self.uncached(cache, context, MissCause::NoKey(why))
    }

    /// Its name is the call's outside the process. To change that is to lose the stored answers.
    #[cold]
    fn key(&self, cache: &Components, parts: &[u8], codec: &Codec) -> Key {
        let stored_type = (codec.type_name)();
        let mut digest = digest_parts(&[
            &cache.settings.namespace,
            self.agent,
            self.path,
            stored_type,
            self.version,
        ]);
        if names_a_closure(self.path) {
            digest.update(cache.hasher.hash_one(self.id).to_be_bytes());
        }
        digest.update(parts);
        let name = CacheKey::new(self.agent, digest.finalize().into());
        let name = if cache.settings.mode.only_counts() { name.dry_run_twin() } else { name };
        Key::new(KeyRef::new(self.id, Fingerprint::of(parts), &cache.hasher), name)
    }

    #[cold]
    fn miss(
        &self,
        cache: &Arc<Components>,
        context: &Context,
        writer: &KeyWriter,
        max_age: MaxAge,
        codec: &Codec,
    ) -> Box<PendingCall> {
        let (mode, mut context) = (cache.settings.mode, context.clone());
        if mode.only_counts() && context.run.would_hit() {
            return self.uncached(cache, &context, MissCause::WithinWouldHit);
        }
        context.refresh &= !mode.only_reads();
        let mut times =
            TimeLimits { max_age, policy: *self.policy, max_wait: cache.settings.max_wait };
        if mode.uses_recordings() {
            (times.max_age, times.policy.ttl) = (MaxAge::for_ttl(Duration::MAX), Some(Ttl::Never));
        }
        Box::new(PendingCall::Cached(Call {
            has_joined: None,
            cache: cache.clone(),
            context,
            agent: cache.agents.get(self.agent),
            key: Arc::new(self.key(cache, writer.bytes(), codec)),
            differs_in: cache.near_keys.differs_in(self.id, writer),
            tags: Vec::new(),
            handler: HandlerTraits {
                name: self.short_name().to_owned(),
                codec: *codec,
                compared: None,
                is_anonymous: names_a_closure(self.path),
                expects_late_tags: false,
                live_type: None,
            },
            times,
            polling: Polling {
                caller: Caller::Task,
                stall: Arc::default(),
                dispatch: Dispatch::Alone,
                is_item: false,
            },
        }))
    }
}
