//! What all requests share.

use std::net::SocketAddr;
use std::sync::Arc;

use a2a_cache::command::store::BackendUrl;
use a2a_cache::{CacheManager, InMemoryBackend, Mode};
use tokio_util::task::TaskTracker;

use super::card::Cards;
use super::conversations::Conversations;
use super::error::StartError;
use super::http::address::Address;
use super::http::response_headers::Policies;
use super::http::upstream::Upstream;
use super::options::Options;
use super::pipeline::contexts::Contexts;
use super::pipeline::obeyed::Obeyed;
use super::recordings::{Recordings, Used};
use super::report::activity::Activity;
use super::report::findings::Findings;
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
    /// `None` unless hits are served under `--conversational`.
    pub conversations: Option<Arc<Conversations>>,
    /// `None` unless it records or replays.
    pub recordings: Option<Arc<Recordings>>,
    pub used: Used,
    pub findings: Arc<Findings>,
    pub obeyed: Arc<Obeyed>,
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
        if options.stateless && options.conversational {
            return Err(StartError::TwoModes);
        }
        let mut cache = CacheManager::builder()
            .namespace(namespace)
            .size_limit(options.size_limit)
            .memory(InMemoryBackend::new().max_bytes(options.memory))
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
        let caching = caching::Caching::new(options.caching, options.safe_retries);
        let conversations = (options.conversational && cache.mode() == Mode::Normal).then(|| {
            let url = cache_url.filter(|_| has_backend);
            Conversations::new(&cache, url, &agent, options.conversation_window, caching.max_wait)
        });
        let uses_recordings = cache.mode().uses_recordings();
        Ok(Self {
            conversations: conversations.transpose()?.map(Arc::new),
            recordings: uses_recordings.then(|| Recordings::new(&cache, cache_url, &agent).into()),
            used: Used::open(options.used.as_deref().filter(|_| uses_recordings))
                .map_err(StartError::Used)?,
            findings: Arc::default(),
            retries: retries.transpose()?,
            repeats: Repeats::default(),
            obeyed: Arc::default(),
            address: Address::new(options.public_url.as_ref(), &options.upstream, bound),
            cards: Cards::new(&options.upstream),
            upstream: Upstream::new(options.upstream)?,
            caching,
            tasks: tasks::HitTasks::new(
                &cache,
                &agent,
                has_backend || options.admin_token.is_some(),
                options.memory,
            ),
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
