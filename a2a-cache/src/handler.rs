//! The start of every call: from a handler and its arguments to a hit in memory, or a miss.

use std::any::{TypeId, type_name};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};

use crate::backend::Caller;
use crate::call::{Answer, Call};
use crate::cause::Cause;
use crate::context::Context;
use crate::entry::Entry;
use crate::key::{Key, KeyRef, KeyWriter};
use crate::manager::Core;
use crate::miss::{Miss, Plan};
use crate::stats::Counter;
use crate::value::{Codec, Shape};
use crate::{CacheKey, CacheManager, Source, Ttl, installed};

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
        KeyWriter::with(core.limits, write_key, |bytes| {
            let bytes = bytes.map_err(|refusal| {
                core.agents.get(self.agent).complain("a call has no key", &refusal);
                Plan::uncached(self.agent, context, Cause::NoKey(refusal))
            })?;
            let key =
                KeyRef { hash: core.hasher.hash_one((self.id, bytes)), handler: self.id, bytes };
            let ttl = self.policy.ttl.unwrap_or(core.ttl).duration();
            if !context.refresh
                && let Some(entry) = core.fresh(key, ttl)
            {
                let answer = Answer { entry, source: Source::Memory, stale: false };
                return Ok(answer.deliver(context, &core.clock));
            }
            Err(self.miss(core, context, key, ttl, codec))
        })
    }

    #[cold]
    fn miss(
        &self,
        core: &Arc<Core>,
        context: &Context,
        key: KeyRef<'_>,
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
        let name = CacheKey::new(self.agent, digest.chain_update(key.bytes).finalize().into());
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
