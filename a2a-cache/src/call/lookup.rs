//! Step 1: from a handler and its arguments to a hit in memory, or a miss.

use std::any::{TypeId, type_name};
use std::fmt::Display;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use sha2::Digest;

use super::answer::Answer;
use super::{Call, Components, Context, Hit, Miss, PendingCall};
use crate::backend::Caller;
use crate::key::{Key, KeyRef, KeyWriter, Witness, Written};
use crate::memory::{Entry, MaxAge};
use crate::policy::{CacheKey, ExpiryPolicy, MissCause, Mode, NoKey};
use crate::shared::Dispatch;
use crate::stats::{Counter, Source};
use crate::util::digest::digest_parts;
use crate::value::{Codec, Shape};

/// Goes between a key's parts and their witness in a digest. No part starts with this byte.
const WITNESS_MARK: u8 = 0xFF;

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
        KeyWriter::with_witness(cache.settings.limits, write_key, |written| {
            let written = written.map_err(|why| self.without_key(cache, context, why, &why))?;
            let key = KeyRef::new(self.id, &written, &cache.hasher);
            let max_age = MaxAge {
                ttl: self.policy.ttl.unwrap_or(cache.settings.ttl).duration(),
                limit: self.max_age,
            };
            // The other modes decide what to do with an answer in step 3.
            if !context.refresh
                && cache.settings.mode == Mode::Normal
                && let Some(entry) = cache.fresh_in_memory(key, max_age)
            {
                let answer = Answer { entry, source: Source::Memory, stale: false };
                return Ok(answer.deliver(context, cache));
            }
            let shows_more = written.needs_review
                && self.review(cache, context, key, written.witness, write_key)?;
            let name = self.name(cache, &written, shows_more, codec);
            Err(self.miss(cache, context, Key::new(key, name, written.witness), max_age, codec))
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
    fn without_key(
        &self,
        cache: &Components,
        context: &Context,
        why: NoKey,
        reason: &dyn Display,
    ) -> Box<PendingCall> {
        cache.agents.get(self.agent).record_error("a call has no key", reason);
        self.uncached(cache, context, MissCause::NoKey(why))
    }

    /// Whether an argument shows more than it serializes. An error means that the call has no key.
    #[cold]
    fn review(
        &self,
        cache: &Components,
        context: &Context,
        key: KeyRef<'_>,
        witness: &Witness,
        write_key: &dyn Fn(&mut KeyWriter),
    ) -> Result<bool, Box<PendingCall>> {
        let (review, why) = KeyWriter::review(cache.settings.limits, write_key);
        if let Some(why) = why {
            let reason = format_args!("`{}`: {why}", review.part);
            return Err(self.without_key(cache, context, why, &reason));
        }
        if let Some(name) = cache.agents.get(self.agent).lookalikes.note(key, witness) {
            tracing::warn!(
                agent = self.agent,
                handler = self.path,
                "calls miss because `{name}` differs in something that it does not serialize; if \
                 that never affects the answer, write `skip({name}), key({name})`, or with an \
                 adapter leave it out of the payload's `Debug`"
            );
        }
        Ok(review.shows_more)
    }

    /// The call's name outside the process. To change it is to lose the stored answers.
    #[cold]
    fn name(
        &self,
        cache: &Components,
        written: &Written<'_>,
        shows_more: bool,
        codec: &Codec,
    ) -> CacheKey {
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
        digest.update(written.bytes);
        if let Some(witness) = written.witness.bytes().filter(|_| shows_more) {
            digest.update([WITNESS_MARK]);
            digest.update(witness);
        }
        let name = CacheKey::new(self.agent, digest.finalize().into());
        if cache.settings.mode == Mode::DryRun { name.dry_run_twin() } else { name }
    }

    #[cold]
    fn miss(
        &self,
        cache: &Arc<Components>,
        context: &Context,
        key: Key,
        max_age: MaxAge,
        codec: &Codec,
    ) -> Box<PendingCall> {
        let (mode, mut context) = (cache.settings.mode, context.clone());
        if mode == Mode::DryRun && context.run.would_hit() {
            return self.uncached(cache, &context, MissCause::WithinWouldHit);
        }
        context.refresh &= mode != Mode::Replay;
        let max_age = if mode.uses_recordings() { MaxAge::for_ttl(Duration::MAX) } else { max_age };
        Box::new(PendingCall::Cached(Call {
            cache: cache.clone(),
            context,
            handler: self.short_name().to_owned(),
            agent: cache.agents.get(self.agent),
            key: Arc::new(key),
            tags: Vec::new(),
            max_age,
            policy: *self.policy,
            max_wait: cache.settings.max_wait,
            caller: Caller::Task,
            codec: *codec,
            compared: None,
            is_anonymous: names_a_closure(self.path),
            stall: Arc::default(),
            expects_late_tags: false,
            live_type: None,
            is_item: false,
            dispatch: Dispatch::Alone,
        }))
    }
}
