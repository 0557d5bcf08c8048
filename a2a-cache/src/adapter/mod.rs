//! Caching for handlers that you can't annotate, or that are chosen at run time.

mod stream;

use std::any::type_name;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use self::sealed::{Accepts, Identity};
pub use self::stream::{SharesItems, StoresItems};
use crate::call::{Handler, Lookup};
use crate::key::{KeyPart, KeyWriter};
use crate::manager::{self, CacheManager};
use crate::policy::ExpiryPolicy;
use crate::policy::{Tags, Ttl};
use crate::value::Shape;
pub use crate::value::{Fallible, Plain, Stores};

/// Caches calls to any function, under one agent.
///
/// ```
/// # use a2a_cache::{A2aCacheAdapter, CacheManager};
/// fn count_words(text: &str) -> usize {
///     text.split_whitespace().count()
/// }
///
/// let cache = CacheManager::default();
/// let executor = A2aCacheAdapter::new(&cache, "executor");
/// assert_eq!(executor.process(count_words, "one two"), 2);
///
/// let cached_count = executor.wrap(count_words);
/// assert_eq!(cached_count("one two"), 2);
/// assert_eq!(cache.stats().agent("executor").memory_hits, 1);
/// ```
///
/// A function is its own identity. A function pointer, or a closure that captures something, has
/// none that the cache can see, and does not build until you give it a [name](Self::named):
///
/// ```compile_fail,E0080
/// # let executor = a2a_cache::A2aCacheAdapter::new(&Default::default(), "executor");
/// let factor = 3;
/// executor.process(|n: u32| n * factor, 2);
/// ```
///
/// A payload is a [`KeyPart`], or is wrapped in [`BySerde`](crate::BySerde).
///
/// The adapter can't see a handler's code, so change its [`version`](Self::version) when an edit
/// should retire the answers that other processes hold.
#[derive(Clone, Debug)]
#[must_use]
pub struct A2aCacheAdapter<Kind = Plain, Id = Unnamed, Filter = StoreAll> {
    settings: Arc<Settings>,
    identity: Id,
    filter: Filter,
    kind: PhantomData<Kind>,
}

#[derive(Clone, Debug)]
struct Settings {
    cache: CacheManager,
    agent: String,
    version: String,
    policy: ExpiryPolicy,
    tags: Vec<String>,
}

/// Handlers are told apart by their types.
#[derive(Clone, Copy, Debug)]
pub struct Unnamed;

/// Handlers are told apart by the name given to [`A2aCacheAdapter::named`].
#[derive(Clone, Debug)]
pub struct Named(Arc<str>);

/// Every result that can be stored is.
#[derive(Clone, Copy, Debug)]
pub struct StoreAll;

mod sealed {
    /// [`StoreAll`](super::StoreAll), or the function given to `cache_if`.
    #[diagnostic::on_unimplemented(
        message = "this adapter's `cache_if` does not take the handler's result, `{R}`",
        note = "it is given the whole return value, which for a fallible handler is the `Result`, and \
                for a stream is the `Vec` of its values"
    )]
    pub trait Accepts<R> {
        fn predicate(&self) -> fn(&R) -> bool;
    }

    impl<R> Accepts<R> for super::StoreAll {
        fn predicate(&self) -> fn(&R) -> bool {
            |_| true
        }
    }

    impl<R> Accepts<R> for fn(&R) -> bool {
        fn predicate(&self) -> Self {
            *self
        }
    }

    pub trait Identity: Clone + Send + Sync + 'static {
        const IS_NAMED: bool;
        fn name(&self) -> &str;
    }

    impl Identity for super::Unnamed {
        const IS_NAMED: bool = false;

        fn name(&self) -> &'static str {
            ""
        }
    }

    impl Identity for super::Named {
        const IS_NAMED: bool = true;

        fn name(&self) -> &str {
            &self.0
        }
    }
}

/// An async function of a borrowed payload, as [`A2aCacheAdapter::awrap`] takes it.
pub trait AsyncHandler<'a, P: ?Sized + 'a, R>: Fn(&'a P) -> Self::Future {
    /// The future of one call.
    type Future: Future<Output = R> + Send + 'a;
}

impl<'a, P: ?Sized + 'a, R, H, F> AsyncHandler<'a, P, R> for H
where
    H: Fn(&'a P) -> F,
    F: Future<Output = R> + Send + 'a,
{
    type Future = F;
}

impl A2aCacheAdapter {
    /// An adapter that keeps its answers in `cache`, under `agent_id`.
    pub fn new(cache: &CacheManager, agent_id: impl Into<String>) -> Self {
        let settings = Settings {
            cache: cache.clone(),
            agent: agent_id.into(),
            version: String::new(),
            policy: ExpiryPolicy::default(),
            tags: Vec::new(),
        };
        Self {
            settings: Arc::new(settings),
            identity: Unnamed,
            filter: StoreAll,
            kind: PhantomData,
        }
    }
}

impl<Kind, Id: Identity, Filter: Copy> A2aCacheAdapter<Kind, Id, Filter> {
    /// An adapter for one handler, whose identity is `name`. Put in the name whatever the handler
    /// captures that affects its answers, as in `format!("summarize:{model}")`.
    pub fn named(&self, name: impl Into<Arc<str>>) -> A2aCacheAdapter<Kind, Named, Filter> {
        let settings = self.settings.clone();
        A2aCacheAdapter {
            settings,
            identity: Named(name.into()),
            filter: self.filter,
            kind: PhantomData,
        }
    }

    /// An adapter for handlers that return a `Result` with any error type, such as `anyhow`'s.
    pub fn fallible(&self) -> A2aCacheAdapter<Fallible, Id, Filter> {
        let settings = self.settings.clone();
        A2aCacheAdapter {
            settings,
            identity: self.identity.clone(),
            filter: self.filter,
            kind: PhantomData,
        }
    }

    /// An adapter whose answers are fresh for `ttl`, in place of the manager's TTL.
    pub fn ttl(&self, ttl: impl Into<Ttl>) -> Self {
        self.with(|settings| settings.policy.ttl = Some(ttl.into()))
    }

    /// An adapter that, for this long past an answer's TTL, returns it in place of an `Err`.
    pub fn stale_if_error(&self, period: Duration) -> Self {
        self.with(|settings| settings.policy.stale_if_error = period)
    }

    /// An adapter that, for this long past an answer's TTL, serves it while another caller recomputes it.
    pub fn stale_while_revalidate(&self, period: Duration) -> Self {
        self.with(|settings| settings.policy.stale_while_revalidate = period)
    }

    /// An adapter that stores a result only if `wanted` accepts it. `wanted` captures nothing, and
    /// takes the handler's whole return value, as in `|words: &Vec<String>| !words.is_empty()`.
    pub fn cache_if<R>(&self, wanted: fn(&R) -> bool) -> A2aCacheAdapter<Kind, Id, fn(&R) -> bool> {
        let (settings, identity) = (self.settings.clone(), self.identity.clone());
        A2aCacheAdapter { settings, identity, filter: wanted, kind: PhantomData }
    }

    /// An adapter whose answers also carry `tags`.
    pub fn tags(&self, tags: impl Tags) -> Self {
        self.with(|settings| tags.append_to(&mut settings.tags))
    }

    /// An adapter that shares no answers with those of other versions.
    pub fn version(&self, version: impl Into<String>) -> Self {
        self.with(|settings| settings.version = version.into())
    }

    fn with(&self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut adapter = self.copy();
        change(Arc::make_mut(&mut adapter.settings));
        adapter
    }

    fn copy(&self) -> Self {
        Self {
            settings: self.settings.clone(),
            identity: self.identity.clone(),
            filter: self.filter,
            kind: PhantomData,
        }
    }

    /// Returns `handler(payload)`, from the cache if it is there. Pass several arguments as a tuple.
    pub fn process<H, P, R>(&self, handler: H, payload: P) -> R
    where
        H: FnOnce(P) -> R,
        P: KeyPart,
        Kind: Stores<R>,
        Filter: Accepts<R>,
    {
        match self.lookup::<H, _, _>(&payload) {
            Lookup::Hit(hit) => hit.value(),
            Lookup::Miss(miss) => miss.run(|| handler(payload)),
        }
    }

    /// [`process`](Self::process) for an async handler.
    pub async fn aprocess<H, P, F>(&self, handler: H, payload: P) -> F::Output
    where
        H: FnOnce(P) -> F,
        P: KeyPart,
        F: Future,
        Kind: Stores<F::Output>,
        Filter: Accepts<F::Output>,
    {
        let miss = match self.lookup::<H, _, _>(&payload) {
            Lookup::Hit(hit) => return hit.value(),
            Lookup::Miss(miss) => miss,
        };
        miss.arun(async move { handler(payload).await }).await
    }

    /// Makes a cached function of `handler`. It shares its answers with [`process`](Self::process).
    pub fn wrap<H, P, R>(&self, handler: H) -> impl Fn(&P) -> R + use<H, P, R, Kind, Id, Filter>
    where
        H: Fn(&P) -> R,
        P: KeyPart + ?Sized,
        Kind: Stores<R>,
        Filter: Accepts<R>,
    {
        let adapter = self.copy();
        move |payload| match adapter.lookup::<H, _, _>(payload) {
            Lookup::Hit(hit) => hit.value(),
            Lookup::Miss(miss) => miss.run(|| handler(payload)),
        }
    }

    /// [`wrap`](Self::wrap) for an async handler.
    pub fn awrap<H, P, R>(
        &self,
        handler: H,
    ) -> impl for<'a> Fn(&'a P) -> Pin<Box<dyn Future<Output = R> + Send + 'a>>
    + use<H, P, R, Kind, Id, Filter>
    where
        H: for<'a> AsyncHandler<'a, P, R> + Send + Sync + 'static,
        P: KeyPart + Sync + ?Sized,
        R: 'static,
        Kind: Stores<R> + Send + Sync + 'static,
        Filter: Accepts<R> + Send + Sync + 'static,
    {
        let wrapped = Arc::new((self.copy(), handler));
        move |payload| {
            let wrapped = wrapped.clone();
            Box::pin(async move {
                let (adapter, handler) = &*wrapped;
                let miss = match adapter.lookup::<H, _, _>(payload) {
                    Lookup::Hit(hit) => return hit.value(),
                    Lookup::Miss(miss) => miss,
                };
                miss.arun(async move { handler(payload).await }).await
            })
        }
    }

    pub(crate) fn lookup<H, P: KeyPart + ?Sized, R>(&self, payload: &P) -> Lookup<R>
    where
        Kind: Stores<R>,
        Filter: Accepts<R>,
    {
        self.lookup_as::<H, P, R>(payload, Kind::SHAPE)
    }

    fn lookup_as<H, P: KeyPart + ?Sized, R>(&self, payload: &P, shape: Shape<R>) -> Lookup<R>
    where
        Filter: Accepts<R>,
    {
        const {
            assert!(
                Id::IS_NAMED || size_of::<H>() == 0,
                "this handler is a function pointer or captures state, so the cache can't tell it \
                 from another: write `adapter.named(\"a name\")`, with what it captures in the name"
            );
        }
        let (id, path) = if Id::IS_NAMED {
            (typeid::of::<(Named, Kind, R)>(), "")
        } else {
            (typeid::of::<(H, Kind, R)>(), type_name::<(H,)>())
        };
        let Settings { cache, agent, version, policy, tags } = &*self.settings;
        let write_key = |key: &mut KeyWriter| {
            key.push(&(agent, version, self.identity.name()));
            key.push(payload);
        };
        let name = if Id::IS_NAMED { self.identity.name() } else { path };
        let handler = Handler {
            id,
            path,
            name,
            agent,
            version,
            policy,
            max_age: Duration::MAX,
            gains_tags: false,
        };
        let mut lookup = manager::lookup(&handler, Some(cache), shape, &write_key);
        if let Lookup::Miss(miss) = &mut lookup {
            miss.tag(tags);
            miss.cache_if(self.filter.predicate());
        }
        lookup
    }
}
