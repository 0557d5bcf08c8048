//! What all requests share.

use std::net::SocketAddr;
use std::sync::Arc;

use a2a_cache::CacheManager;
use a2a_cache::command::store::BackendUrl;
use tokio_util::task::TaskTracker;

use super::card::Cards;
use super::error::StartError;
use super::http::address::Address;
use super::http::response_headers::Policies;
use super::http::upstream::Upstream;
use super::options::Options;
use super::pipeline::contexts::Contexts;
use super::pipeline::obeyed::Obeyed;
use super::report::activity::Activity;
use super::retries::{Repeats, Retries};
use super::{caching, tasks};

/// What all requests share.
pub(super) struct Gateway {
    pub cache: CacheManager,
    /// Whether other replicas may share the cache.
    pub has_backend: bool,
    /// The most bytes of a request or an answer that are read.
    pub size_limit: usize,
    /// The agent's name in keys and statistics.
    pub agent: String,
    pub address: Address,
    pub upstream: Upstream,
    pub cards: Cards,
    pub caching: caching::Caching,
    pub tasks: tasks::HitTasks,
    /// `None` without `--safe-retries`.
    pub retries: Option<Arc<Retries>>,
    pub repeats: Repeats,
    pub obeyed: Obeyed,
    pub contexts: Contexts,
    pub policies: Policies,
    pub activity: Activity,
    /// Recordings that go on in the background, which a drain waits for.
    pub runs: TaskTracker,
}

impl Gateway {
    pub(super) fn new(
        options: Options,
        cache_url: Option<&str>,
        namespace: &str,
        bound: SocketAddr,
    ) -> Result<Self, StartError> {
        let mut cache = CacheManager::builder()
            .namespace(namespace)
            .size_limit(options.size_limit)
            .mode(options.mode()?);
        if let Some(url) = cache_url {
            cache = cache.url(url);
        }
        let cache = options.caching.apply(cache).build()?;
        // Recordings are replayed where the agent has another address, or none.
        let usual =
            if cache.mode().uses_recordings() { "agent" } else { options.upstream.authority() };
        let agent = options.agent.unwrap_or_else(|| usual.to_owned());
        let has_backend = !matches!(
            cache_url.map(BackendUrl::parse),
            None | Some(Ok(BackendUrl::Memory | BackendUrl::Off))
        );
        let (window, limit) = (options.retry_window, options.size_limit);
        let retries = options.safe_retries.then(|| {
            Retries::start(&cache, cache_url.filter(|_| has_backend), &agent, window, limit)
        });
        Ok(Self {
            retries: retries.transpose()?,
            repeats: Repeats::default(),
            obeyed: Obeyed::default(),
            address: Address::new(options.public_url.as_ref(), &options.upstream, bound),
            cards: Cards::new(&options.upstream),
            upstream: Upstream::new(options.upstream)?,
            caching: caching::Caching::new(options.caching, options.safe_retries),
            tasks: tasks::HitTasks::new(&cache, &agent),
            has_backend,
            size_limit: options.size_limit,
            contexts: Contexts::default(),
            policies: Policies::default(),
            activity: Activity::default(),
            cache,
            runs: TaskTracker::new(),
            agent,
        })
    }
}
