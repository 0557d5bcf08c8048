//! The start of every call: from a handler and its arguments to a hit in memory, or a miss.

use std::any::{TypeId, type_name};
use std::fmt::Display;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::backend::Caller;
use crate::call::{Answer, Call};
use crate::cause::Cause;
use crate::context::Context;
use crate::entry::Entry;
use crate::key::{Key, KeyRef, KeyWriter, Refusal, Witness};
use crate::manager::Core;
use crate::miss::{Miss, Plan};
use crate::stats::Counter;
use crate::value::{Codec, Shape};
use crate::{CacheKey, CacheManager, Source, Ttl, installed};

/// Goes between a key's parts and their witness in a digest. No part starts with this byte.
const WITNESS_MARK: u8 = 0xFF;

/// How long a handler's answers may be served.
#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    /// `None` for the manager's.
    pub ttl: Option<Ttl>,
    /// How long past its TTL an answer may stand in for an error.
    pub stale_if_error: Duration,
    /// How long past its TTL an answer is served while another caller recomputes it.
    pub stale_while_revalidate: Duration,
}

/// Which handler is being called.
pub struct Handler<'a> {
    /// Stands for `path` within the process. An agent or version that it does not fix must be
    /// written into the key.
    pub(crate) id: TypeId,
    pub(crate) path: &'a str,
    pub(crate) agent: &'a str,
    pub(crate) version: &'a str,
    pub(crate) policy: &'a Policy,
}

/// Whether `path` has a closure or an async block as a type parameter. All those of one function
/// print alike. The closures that a path merely goes through, or ends with, are part of its name.
fn names_a_closure(path: &str) -> bool {
    path.split("}}").skip(1).any(|rest| !rest.is_empty() && !rest.starts_with("::"))
}

/// What memory has for a call.
pub enum Lookup<R> {
    /// The answer.
    Hit(R),
    /// The way to get it.
    Miss(Miss<R>),
}

impl<'a> Handler<'a> {
    /// The handler in whose body `marker` is declared.
    #[inline]
    pub fn new<M>(
        _marker: &M,
        agent: &'static str,
        version: &'static str,
        policy: &'a Policy,
    ) -> Self {
        Self { id: typeid::of::<M>(), path: type_name::<M>(), agent, version, policy }
    }

    /// Looks for a fresh answer in memory. This never waits for a run.
    #[inline]
    pub fn lookup<R>(
        &self,
        cache: Option<&CacheManager>,
        shape: Shape<R>,
        write_key: &dyn Fn(&mut KeyWriter),
    ) -> Lookup<R> {
        match self.find(cache, &shape.codec, write_key) {
            Ok(entry) => Lookup::Hit((shape.rebuild)(&*entry.value)),
            Err(plan) => Lookup::Miss(Miss::new(plan, shape)),
        }
    }

    fn find(
        &self,
        cache: Option<&CacheManager>,
        codec: &Codec,
        write_key: &dyn Fn(&mut KeyWriter),
    ) -> Result<Arc<Entry>, Box<Plan>> {
        let context = Context::current();
        match cache.or(context.cache.as_ref()) {
            Some(cache) => self.find_in(&cache.core, &context, codec, write_key),
            None => installed::with(|cache| self.find_in(&cache.core, &context, codec, write_key)),
        }
    }

    #[inline]
    fn find_in(
        &self,
        core: &Arc<Core>,
        context: &Context,
        codec: &Codec,
        write_key: &dyn Fn(&mut KeyWriter),
    ) -> Result<Arc<Entry>, Box<Plan>> {
        if core.disabled {
            return Err(Plan::uncached(self.agent, context, Cause::Disabled));
        }
        if context.bypass {
            core.agents.get(self.agent).count(Counter::Bypassed);
            return Err(Plan::uncached(self.agent, context, Cause::Bypassed));
        }
        KeyWriter::with_witness(core.limits, write_key, |written| {
            let written =
                written.map_err(|refusal| self.without_key(core, context, refusal, &refusal))?;
            let (bytes, witness) = (written.bytes, written.witness.bytes());
            let hash = core.hasher.hash_one((self.id, bytes));
            let hash = witness.map_or(hash, |witness| core.hasher.hash_one((hash, witness)));
            let key = KeyRef { hash, handler: self.id, bytes, witness };
            let ttl = self.policy.ttl.unwrap_or(core.ttl).duration();
            if !context.refresh
                && let Some(entry) = core.fresh(key, ttl)
            {
                let answer = Answer { entry, source: Source::Memory, stale: false };
                return Ok(answer.deliver(context, &core.clock));
            }
            let shows_more = written.needs_review
                && self.review(core, context, key, written.witness, write_key)?;
            Err(self.miss(core, context, key, shows_more, ttl, codec))
        })
    }

    #[cold]
    fn without_key(
        &self,
        core: &Core,
        context: &Context,
        refusal: Refusal,
        reason: &dyn Display,
    ) -> Box<Plan> {
        core.agents.get(self.agent).complain("a call has no key", reason);
        Plan::uncached(self.agent, context, Cause::NoKey(refusal))
    }

    /// Whether an argument shows more than it serializes. An error is the plan for a call with no key.
    #[cold]
    fn review(
        &self,
        core: &Core,
        context: &Context,
        key: KeyRef<'_>,
        witness: &Witness,
        write_key: &dyn Fn(&mut KeyWriter),
    ) -> Result<bool, Box<Plan>> {
        let (review, refusal) = KeyWriter::review(core.limits, write_key);
        if let Some(refusal) = refusal {
            let reason = format_args!("`{}`: {refusal}", review.part);
            return Err(self.without_key(core, context, refusal, &reason));
        }
        if let Some(name) = core.agents.get(self.agent).lookalikes.note(key, witness) {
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

    #[cold]
    fn miss(
        &self,
        core: &Arc<Core>,
        context: &Context,
        key: KeyRef<'_>,
        shows_more: bool,
        ttl: Duration,
        codec: &Codec,
    ) -> Box<Plan> {
        let mut digest = Sha256::new();
        for part in [&core.namespace, self.agent, self.path, (codec.type_name)(), self.version] {
            digest.update((part.len() as u64).to_be_bytes());
            digest.update(part);
        }
        let anonymous = names_a_closure(self.path);
        if anonymous {
            digest.update(core.hasher.hash_one(self.id).to_be_bytes());
        }
        digest.update(key.bytes);
        if let Some(witness) = key.witness.filter(|_| shows_more) {
            digest.update([WITNESS_MARK]);
            digest.update(witness);
        }
        let name = CacheKey::new(self.agent, digest.finalize().into());
        Box::new(Plan::Cached(Call {
            core: core.clone(),
            context: context.clone(),
            agent: core.agents.get(self.agent),
            key: Arc::new(Key::new(key, name)),
            tags: Vec::new(),
            ttl,
            policy: *self.policy,
            max_wait: core.max_wait,
            caller: Caller::Task,
            codec: *codec,
            anonymous,
            pulse: Arc::default(),
            revision: None,
        }))
    }
}
