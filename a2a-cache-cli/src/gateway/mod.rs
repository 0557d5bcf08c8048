//! A caching proxy in front of one agent. `docs/guides/gateway.md` is its manual.

mod auth;
mod caching;
mod card;
mod conversations;
mod dialect;
mod error;
mod http;
mod options;
mod pipeline;
mod recordings;
mod report;
mod retries;
mod serve;
mod state;
mod tasks;

use std::num::NonZeroUsize;

use tokio::runtime;

pub(crate) use self::error::StartError;
pub(crate) use self::options::Options;
use self::report::log::Log;
use self::state::Gateway;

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
    is_json: bool,
) -> Result<(), StartError> {
    #[cfg(target_os = "linux")]
    raise_file_limit();
    self::http::budget::set_limit(options.max_buffer);
    let threads = options.threads.or_else(|| std::thread::available_parallelism().ok());
    let runtime = match threads.map_or(1, NonZeroUsize::get) {
        1 => runtime::Builder::new_current_thread().enable_all().build(),
        threads => {
            runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()
        }
    }?;
    let log = Log::start(options.quiet, is_json)?;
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
