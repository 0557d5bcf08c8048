//! A caching proxy in front of one agent. `docs/guides/gateway.md` is its manual.

mod activity;
mod address;
mod admin;
mod aliases;
mod caching;
mod card;
mod card_facts;
mod card_json;
mod connections;
mod credentials;
mod dialect;
mod endpoints;
mod follow;
mod hop;
mod incoming;
mod log;
mod options;
mod recorded_card;
mod reports;
mod request_headers;
mod response_headers;
mod route;
mod run;
mod send;
mod serve;
mod stall;
mod tasks;
mod tee;
mod upstream;
mod waiting;

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroUsize;

use tokio::runtime;
use tokio_util::task::TaskTracker;

use self::address::Address;
use self::card::Cards;
use self::log::Log;
pub(crate) use self::options::Options;
use self::upstream::Upstream;
use crate::error::Error;
use crate::manager::CacheManager;

/// What all requests share.
struct Gateway {
    cache: CacheManager,
    /// The agent's name in keys and statistics.
    agent: String,
    address: Address,
    upstream: Upstream,
    cards: Cards,
    caching: caching::Caching,
    tasks: tasks::HitTasks,
    contexts: aliases::Contexts,
    policies: response_headers::Policies,
    activity: activity::Activity,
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
            tasks: tasks::HitTasks::new(&cache, cache_url, &agent)?,
            contexts: aliases::Contexts::default(),
            policies: response_headers::Policies::default(),
            activity: activity::Activity::default(),
            cache,
            runs: TaskTracker::new(),
            agent,
        })
    }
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
