//! A caching proxy in front of one agent. `docs/guides/gateway.md` is its manual.

mod auth;
mod caching;
mod card;
mod dialect;
mod http;
mod options;
mod pipeline;
mod report;
mod serve;
mod tasks;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;

use a2a_cache::command::store::BackendUrl;
use a2a_cache::{CacheManager, Error};
use tokio::runtime;
use tokio_util::task::TaskTracker;

use self::card::Cards;
use self::http::address::Address;
use self::http::response_headers::Policies;
use self::http::upstream::Upstream;
pub(crate) use self::options::Options;
use self::pipeline::aliases::Contexts;
use self::report::activity::Activity;
use self::report::log::Log;

/// What all requests share.
struct Gateway {
    cache: CacheManager,
    /// Whether other replicas may share the cache.
    has_backend: bool,
    /// The most bytes of a request or an answer that are read.
    size_limit: usize,
    /// The agent's name in keys and statistics.
    agent: String,
    address: Address,
    upstream: Upstream,
    cards: Cards,
    caching: caching::Caching,
    tasks: tasks::HitTasks,
    contexts: Contexts,
    policies: Policies,
    activity: Activity,
    /// Recordings that go on in the background, which a drain waits for.
    runs: TaskTracker,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    Cache(#[from] Error),
    #[error("can't listen on {0}: {1}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error("can't set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("can't set up metrics: {0}")]
    Metrics(#[from] metrics_exporter_prometheus::BuildError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Gateway {
    fn new(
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
        Ok(Self {
            address: Address::new(options.public_url.as_ref(), &options.upstream, bound),
            cards: Cards::new(&options.upstream),
            upstream: Upstream::new(options.upstream)?,
            caching: caching::Caching::new(options.caching),
            tasks: tasks::HitTasks::new(&cache, &agent),
            has_backend: !matches!(
                cache_url.map(BackendUrl::parse),
                None | Some(Ok(BackendUrl::Memory | BackendUrl::Off))
            ),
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

/// Reads a request as the gateway does. For a send, returns it with the fields that the types don't keep.
#[doc(hidden)]
#[must_use]
pub fn read_send(
    head: &::http::request::Parts,
    body: &[u8],
) -> Option<(a2a::SendMessageRequest, serde_json::Value)> {
    let read = dialect::read(head, body)?;
    read.send().map(|send| (send.request.clone(), send.unknown.clone()))
}

/// Runs a gateway until a signal stops it.
pub(crate) fn start(
    options: Options,
    cache_url: Option<&str>,
    namespace: &str,
) -> Result<(), StartError> {
    #[cfg(target_os = "linux")]
    raise_file_limit();
    let threads = options.threads.or_else(|| std::thread::available_parallelism().ok());
    let runtime = match threads.map_or(1, NonZeroUsize::get) {
        1 => runtime::Builder::new_current_thread().enable_all().build(),
        threads => {
            runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()
        }
    }?;
    let log = Log::start(options.quiet)?;
    let cache_url = cache_url.filter(|url| !url.trim().is_empty());
    let outcome = runtime.block_on(serve::until_stopped(options, cache_url, namespace, &log));
    runtime.shutdown_background();
    log.write_out();
    outcome
}

/// A stream takes two sockets, and the usual soft limit is 1024.
#[cfg(target_os = "linux")]
fn raise_file_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
