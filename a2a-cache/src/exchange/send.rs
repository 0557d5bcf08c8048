//! A send's way through the cache: a stored answer that suits it, or a run of its own.
//!
//! ```text
//! look_up ──▶ miss ──▶ resolve ──▶ a run, which `terms` makes a recording of
//!    ▲  └───▶ hit ◀───────┘
//!    │         ├─▶ the caller is admitted, and the answer is young enough and has its ids ──▶ a reply
//!    └─────────┴── otherwise, with a stricter directive
//! ```

use std::any::type_name;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use a2a::SendMessageResponse;

use super::directive::Directive;
#[cfg(feature = "server")]
use super::joining::{Joinable, Joiner};
#[cfg(feature = "server")]
use super::recording::{MessageContent, Recorder};
use super::recording::{Recording, Stored, Unkeyed};
pub use crate::call::NotRecorded;
use crate::call::{CachedRun, Context, Handler, Hit, Lookup, Resolved, RunGuard};
pub use crate::key::KeyWriter;
use crate::manager::{self, CacheManager};
use crate::policy::{ExpiryPolicy, MissCause, NotStorable, Ttl};
use crate::stats::Counter;

/// What the client, the executor and the gateway each know of one send.
pub trait Sender: Sync {
    /// A stored answer in the form that the caller gets.
    type Reply: Send;

    fn call(&self) -> SendCall<'_>;

    fn write_key(&self, key: &mut KeyWriter);

    /// What the agent sees of the send that is not in its key.
    fn unkeyed(&self) -> Unkeyed;

    /// The [tag](super::writes::callers_tag) by which a write of the same caller drops its answer.
    fn callers_tag(&self) -> Option<String> {
        None
    }

    /// For a stream, what it has had of an identical send's run.
    #[cfg(feature = "server")]
    fn joiner(&self) -> Option<&Joiner> {
        None
    }

    /// Whether the caller may get an answer that was stored this long ago, or else what to look up.
    fn admit(&self, _stored_for: Duration) -> impl Future<Output = Result<(), Directive>> + Send {
        async { Ok(()) }
    }

    /// `None` if the recording is damaged.
    fn reply(&self, replay: Replay) -> Option<Self::Reply>;
}

pub struct SendCall<'a> {
    pub cache: &'a CacheManager,
    pub way_in: WayIn,
    pub agent: &'a str,
    pub tags: &'a [String],
    /// What the caller asked for.
    pub directive: Directive,
    /// How long it waits for an identical send, if that is less than the manager allows.
    pub max_wait: Duration,
    /// After this many stored answers that don't suit it, it leaves the cache alone.
    pub max_lookups: usize,
}

#[derive(Clone, Copy)]
pub enum WayIn {
    Client { ttl: Ttl },
    Executor { type_name: &'static str },
    Gateway,
}

impl WayIn {
    /// What messages call it.
    fn name(self) -> &'static str {
        match self {
            Self::Client { .. } => "send",
            Self::Executor { type_name } => type_name,
            Self::Gateway => "gateway",
        }
    }

    /// A client's tags are not made from its key, so an answer gains those of each send that gets it.
    fn gains_tags(self) -> bool {
        matches!(self, Self::Client { .. })
    }
}

/// What a send is answered from.
pub enum Found<R> {
    Hit(R),
    Run(SendRun),
    NotRecorded(Box<NotRecorded>),
}

/// What memory has for a send.
pub struct SendLookup(Lookup<Option<Stored>>);

/// A stored answer that suits a send.
pub struct Replay {
    pub(super) hit: Hit<Option<Stored>>,
    pub recording: Arc<Recording>,
    /// The send's values for the recording's blanks, beyond the usual ids.
    pub values: BTreeMap<String, String>,
    /// How long this cache has had it.
    pub stored_for: Duration,
    /// That, and how long inner caches had it.
    pub age: Duration,
}

/// The right to send to the agent, and to store its answer. Dropping it lets a waiting send take over.
pub struct SendRun(pub(crate) RunGuard<Option<Stored>>);

impl SendRun {
    pub fn control(&self) -> &CachedRun {
        self.0.control()
    }

    /// Lets identical streams join the run, and get what `recorder` takes in. They get it before it is known to be for others, so only a run
    /// whose key names its caller may be offered.
    #[cfg(feature = "server")]
    pub fn offer(
        &self,
        agent: &Joinable,
        recorder: &mut Recorder,
        unkeyed: Unkeyed,
        message: MessageContent,
        headers: Vec<(String, String)>,
    ) {
        agent
            .offer(recorder, unkeyed, message, headers)
            .into_iter()
            .for_each(|offer| self.0.offer_draft(Arc::new(offer)));
    }

    /// Ends the run with its recording, or with the reason why there is none.
    pub async fn store(self, recording: Result<Recording, NotStorable>) {
        self.0.store(recording.map(|recording| Some(recording.into()))).await;
    }
}

#[cfg(feature = "__command")]
impl SendRun {
    /// Whether its answer may be stored.
    pub fn is_cached(&self) -> bool {
        self.control().is_under_way()
    }

    /// Tells the call's observers of the run now, for a caller that returns before the run ends.
    pub fn report(&self) {
        self.0.report();
    }

    /// A test of whether the run has been invalidated, if it also has the given tags.
    pub fn invalidation_check(&self) -> impl Fn(&[String]) -> bool + use<> {
        self.0.invalidation_check()
    }
}

#[cfg(feature = "__command")]
impl Replay {
    pub fn key(&self) -> &crate::policy::CacheKey {
        &self.hit.token().key.name
    }

    /// Hits on one entry in memory give the same pointer. No other entry gets it while it is held.
    pub fn identity(&self) -> std::sync::Weak<dyn Send + Sync> {
        self.hit.identity()
    }

    /// How much longer it is fresh. `None` for ever.
    pub fn time_left(&self, cache: &CacheManager) -> Option<Duration> {
        self.hit.time_left(&cache.components, cache.components.settings.ttl.duration())
    }
}

/// Counts a send that goes to the agent without a lookup.
pub fn count_bypass(cache: &CacheManager, agent: &str) {
    cache.components.agents.get(agent).count(Counter::Bypassed);
}

/// Asks memory, and never waits.
pub fn look_up<S: Sender>(sender: &S, directive: Directive) -> SendLookup {
    let SendCall { cache, way_in, agent, .. } = sender.call();
    // The paths and the names of the types are in stored keys.
    let (path, ttl, stored_type): (_, _, fn() -> &'static str) = match way_in {
        WayIn::Client { ttl } => ("", Some(ttl), type_name::<Option<SendMessageResponse>>),
        // Each run sets the TTL that it is stored with.
        WayIn::Executor { .. } => ("CachedExecutor", Some(Ttl::Never), || "Recording"),
        WayIn::Gateway => ("gateway", None, || "Recording"),
    };
    let handler = Handler {
        id: typeid::of::<S>(),
        path,
        name: way_in.name(),
        agent,
        version: "",
        policy: &ExpiryPolicy { ttl, ..ExpiryPolicy::default() },
        max_age: directive.max_age().unwrap_or(Duration::MAX),
        gains_tags: way_in.gains_tags(),
    };
    let mut context = Context::current();
    context.refresh |= directive == Directive::Refresh;
    context.bypass |= directive == Directive::Bypass;
    let (shape, write_key) = (Stored::shape(stored_type), |key: &mut _| sender.write_key(key));
    SendLookup(context.enter(|| manager::lookup(&handler, Some(cache), shape, &write_key)))
}

/// As [`look_up`], but it finds nothing that a write through another replica has outdated.
#[cfg(feature = "server")]
pub async fn look_up_after_writes<S: Sender>(sender: &S, mut directive: Directive) -> SendLookup {
    let cache = sender.call().cache;
    if let Some(shared) = &cache.components.in_this_process().shared
        && cache.mode().serves_by_ttl()
        && !Box::pin(shared.hears_of_writes()).await
    {
        directive = Directive::Bypass;
    }
    look_up(sender, directive)
}

#[cfg(feature = "server")]
impl SendLookup {
    /// The reply, if memory has an answer that suits a sender who admits everyone.
    pub(crate) fn reply_at_once<S: Sender>(self, sender: &S) -> Result<S::Reply, Self> {
        let Lookup::Hit(hit) = &self.0 else { return Err(self) };
        accept(sender, hit.clone()).ok().and_then(|replay| sender.reply(replay)).ok_or(self)
    }
}

/// Waits for a reply, or for the right to run.
pub async fn find<S: Sender>(sender: &S, SendLookup(mut lookup): SendLookup) -> Found<S::Reply> {
    let (call, mut lookups) = (sender.call(), 0);
    loop {
        let hit = match lookup {
            Lookup::Hit(hit) => hit,
            Lookup::Miss(mut miss) => {
                miss.tag(call.tags);
                if !call.cache.mode().uses_recordings() {
                    miss.tag(&sender.callers_tag());
                }
                #[cfg(feature = "server")]
                sender
                    .joiner()
                    .inspect(|joiner| joiner.wait_for(crate::call::Drafts::of(&mut miss)));
                miss.wait_at_most(call.max_wait);
                miss.compare_only(Stored::compared);
                if !call.way_in.gains_tags() {
                    miss.expect_late_tags();
                }
                match miss.resolve().await {
                    Ok(Resolved::Hit(hit)) => hit,
                    Ok(Resolved::Run(guard)) => return Found::Run(SendRun(guard)),
                    Err(failure) => return Found::NotRecorded(failure),
                }
            }
        };
        lookups += 1;
        let instead = match serve(sender, hit).await {
            Ok(reply) => return Found::Hit(reply),
            Err(_) if call.cache.mode().only_reads() => {
                let failure = NotRecorded::new(call.way_in.name(), call.agent, MissCause::NewKey);
                return Found::NotRecorded(failure.into());
            }
            Err(_) if lookups >= call.max_lookups => Directive::Bypass,
            Err(instead) => instead,
        };
        lookup = look_up(sender, instead).0;
    }
}

/// The reply that `hit` gives, or else what to look up in its place.
async fn serve<S: Sender>(sender: &S, hit: Hit<Option<Stored>>) -> Result<S::Reply, Directive> {
    let SendCall { cache, way_in, tags, .. } = sender.call();
    sender.admit(hit.age(&cache.components)).await?;
    let replay = accept(sender, hit)?;
    if way_in.gains_tags() && !Box::pin(replay.hit.add_tags(tags, &cache.components)).await {
        return Err(Directive::Bypass);
    }
    sender.reply(replay).ok_or(Directive::Refresh)
}

fn accept(sender: &impl Sender, hit: Hit<Option<Stored>>) -> Result<Replay, Directive> {
    let SendCall { cache, directive, .. } = sender.call();
    let recording = hit.value().and_then(|stored| stored.open()).ok_or(Directive::Refresh)?;
    let stored_for = hit.age(&cache.components);
    let age = stored_for.saturating_add(recording.age_when_stored());
    // Another caller's lookup may have found it, or it may have been made from an inner cache's answer.
    let max_age = directive.max_age().filter(|_| !cache.mode().uses_recordings());
    if let Some(max_age) = max_age.filter(|max_age| age > *max_age) {
        return Err(Directive::MaxAge(max_age.saturating_sub(recording.age_when_stored())));
    }
    let values = recording.values_for(|| sender.unkeyed()).ok_or(Directive::Refresh)?;
    Ok(Replay { hit, recording, values, stored_for, age })
}
