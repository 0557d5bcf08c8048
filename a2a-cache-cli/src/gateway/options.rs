//! The flags of `a2a-cache gateway`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use a2a_cache::{Error, Mode};
use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use url::Url;

use super::caching::{CachingOptions, a_second_or_more};

const MODE_VARIABLE: &str = "A2A_CACHE_MODE";

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct Options {
    /// The agent's URL, or its card's
    #[arg(long, env = "A2A_CACHE_UPSTREAM", hide_env_values = true, value_name = "URL", value_parser = http_url)]
    pub(crate) upstream: Url,
    /// The address to serve on
    #[arg(long, env = "A2A_CACHE_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8080", value_parser = socket_address)]
    pub(crate) listen: SocketAddr,
    /// The URL at which callers reach the gateway, if it is behind another proxy
    #[arg(long, env = "A2A_CACHE_PUBLIC_URL", value_name = "URL", value_parser = http_url)]
    pub(crate) public_url: Option<Url>,
    /// Serve answers from the cache: the agent has no effects or marks them, and remembers no conversation
    #[arg(long, env = "A2A_CACHE_STATELESS", value_parser = BoolishValueParser::new())]
    pub(crate) stateless: bool,
    /// Serve the first turn of a conversation from the cache: the agent has no effects or marks them, and remembers what was said
    #[arg(long, env = "A2A_CACHE_CONVERSATIONAL", value_parser = BoolishValueParser::new())]
    pub(crate) conversational: bool,
    /// How long a conversation is known after its last turn
    #[arg(long, env = "A2A_CACHE_CONVERSATION_WINDOW", value_name = "TIME", default_value = "7d", value_parser = a_second_or_more)]
    pub(crate) conversation_window: Duration,
    /// Run a send once, however often its caller sends it again; for any agent
    #[arg(long, env = "A2A_CACHE_SAFE_RETRIES", value_parser = BoolishValueParser::new())]
    pub(crate) safe_retries: bool,
    /// How long a send is known as a retry
    #[arg(long, env = "A2A_CACHE_RETRY_WINDOW", value_name = "TIME", default_value = "24h", value_parser = a_second_or_more)]
    pub(crate) retry_window: Duration,
    /// The agent's name in keys and statistics [default: the upstream's host and port]
    #[arg(long, env = "A2A_CACHE_AGENT", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) agent: Option<String>,
    /// The size past which a request or an answer passes through uncached
    #[arg(long, env = "A2A_CACHE_SIZE_LIMIT", value_name = "SIZE", default_value = "16MiB", value_parser = size)]
    pub(crate) size_limit: usize,
    /// How much memory answers may take
    #[arg(long, env = "A2A_CACHE_MEMORY", value_name = "SIZE", default_value = "128MiB", value_parser = size)]
    pub(crate) memory: usize,
    /// How much memory the bodies in flight may take; past it, requests pass through uncached or wait
    #[arg(long, env = "A2A_CACHE_MAX_BUFFER", value_name = "SIZE", default_value = "128MiB", value_parser = size)]
    pub(crate) max_buffer: usize,
    /// The address for `/health`, `/ready`, `/metrics`, `/report` and `/purge`, which are off without it
    #[arg(long, env = "A2A_CACHE_ADMIN", value_name = "ADDRESS", value_parser = socket_address)]
    pub(crate) admin: Option<SocketAddr>,
    /// The bearer token for `/purge`, which is off without it
    #[arg(long, env = "A2A_CACHE_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN", requires = "admin", value_parser = NonEmptyStringValueParser::new())]
    pub(crate) admin_token: Option<String>,
    /// A file to which the keys of the recordings that are used are added, for `a2a-cache prune`
    #[arg(long, env = "A2A_CACHE_USED", value_name = "FILE")]
    pub(crate) used: Option<PathBuf>,
    /// How many threads serve requests [default: one for each core]
    #[arg(long, env = "A2A_CACHE_THREADS", value_name = "COUNT")]
    pub(crate) threads: Option<NonZeroUsize>,
    /// How many connections callers may have open
    #[arg(long, env = "A2A_CACHE_MAX_CONNECTIONS", value_name = "COUNT", default_value = "10000")]
    pub(crate) max_connections: NonZeroU32,
    /// How long a caller may be idle, or stall while it sends or reads
    #[arg(long, env = "A2A_CACHE_CLIENT_TIMEOUT", value_name = "TIME", default_value = "75s", value_parser = timeout)]
    pub(crate) client_timeout: Duration,
    /// How long open requests get to finish at a shutdown
    #[arg(long, env = "A2A_CACHE_DRAIN", value_name = "TIME", default_value = "25s", value_parser = humantime::parse_duration)]
    pub(crate) drain: Duration,
    /// Log no line for each request
    #[arg(long, env = "A2A_CACHE_QUIET", value_parser = BoolishValueParser::new())]
    pub(crate) quiet: bool,
    // Last, or the flags after it would come under its heading.
    #[command(flatten)]
    pub(crate) caching: CachingOptions,
}

impl Options {
    /// `A2A_CACHE_MODE=normal` does not stand in for `--stateless`, as it may be meant for other programs.
    pub(crate) fn mode(&self) -> Result<Mode, Error> {
        let text = std::env::var(MODE_VARIABLE).unwrap_or_default();
        let asked = if text.trim().is_empty() { Ok(Mode::Normal) } else { text.parse() };
        match asked {
            Ok(Mode::Normal) if !(self.stateless || self.conversational) => Ok(Mode::DryRun),
            Ok(mode) => Ok(mode),
            Err(cause) => Err(Error::Environment { name: MODE_VARIABLE, cause: cause.into() }),
        }
    }
}

fn http_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("write a URL that starts with http:// or https://")?;
    if url.authority().contains('@') {
        return Err("leave out the user and password; each caller sends its own credential");
    }
    Ok(url)
}

fn socket_address(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    address.ok_or("write a host and a port, such as 127.0.0.1:8080")
}

fn size(text: &str) -> Result<usize, &'static str> {
    let bytes =
        text.trim().parse().ok().and_then(|bytesize::ByteSize(bytes)| usize::try_from(bytes).ok());
    bytes.filter(|bytes| *bytes > 0).ok_or("write a size above zero, such as 128MiB")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_hours(24);
    let time = humantime::parse_duration(text).ok().filter(|time| allowed.contains(time));
    time.ok_or("write a time above zero and up to a day, such as 30s")
}
