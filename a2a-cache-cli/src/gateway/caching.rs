//! The operator's choices about what is the same request, and for how long.

use std::sync::Arc;
use std::time::Duration;

use a2a_cache::exchange::audience::{HeaderRules, Sharing};
use a2a_cache::exchange::ignored::IgnoredMetadata;
use a2a_cache::exchange::joining::Joinable;
use a2a_cache::exchange::varying::Varying;
use a2a_cache::{CacheBuilder, Ttl};
use tokio::sync::Semaphore;

use super::auth::callers::{Caller, Credentials};
use super::report::sample::Sample;

const MAX_UNATTENDED: usize = 1000;
/// The flags for the settings of `CachedExecutor`.
#[derive(clap::Args)]
#[command(next_help_heading = "What is cached")]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub(crate) struct CachingOptions {
    /// How long an answer is served, such as `10m` or `never`
    #[arg(long, env = "A2A_CACHE_TTL", default_value = "1h")]
    ttl: Ttl,
    /// Tags for every answer, to purge by
    #[arg(long, env = "A2A_CACHE_TAGS", value_delimiter = ',')]
    tags: Vec<String>,
    /// Shares no answers with other values of this; the agent's card is in the key anyway
    #[arg(long, env = "A2A_CACHE_KEY_VERSION", default_value = "", hide_default_value = true)]
    key_version: String,
    /// More headers to leave out of the key; the agent does not get them on a run that may be stored
    #[arg(long, env = "A2A_CACHE_IGNORE_HEADERS", value_delimiter = ',')]
    ignore_headers: Vec<String>,
    /// Headers to put in the key though they are usually left out, so that the agent gets them on every run
    #[arg(long, env = "A2A_CACHE_KEY_HEADERS", value_delimiter = ',')]
    key_headers: Vec<String>,
    /// Fields of metadata, such as `trace.sentAt`, to leave out of the key; the agent does not get them on a run that may be stored
    #[arg(long, env = "A2A_CACHE_IGNORE_METADATA", value_delimiter = ',', value_name = "PATHS")]
    ignore_metadata: Vec<String>,
    /// Cookies that say nothing about the caller, such as a load balancer's; they are in no key and no hit
    #[arg(long, env = "A2A_CACHE_IGNORE_COOKIES", value_delimiter = ',')]
    ignore_cookies: Vec<String>,
    /// Stores answers that say `Cache-Control: no-store`, for an agent whose middleware has every reply say so
    #[arg(long, env = "A2A_CACHE_IGNORE_NO_STORE", value_parser = clap::builder::BoolishValueParser::new())]
    ignore_no_store: bool,
    /// Under --conversational, take a context that the gateway has not seen for new, without asking the agent
    #[arg(long, env = "A2A_CACHE_TRUST_NEW_CONTEXTS", value_parser = clap::builder::BoolishValueParser::new())]
    trust_new_contexts: bool,
    /// Shares answers among all the callers whose credentials the agent accepts
    #[arg(long, env = "A2A_CACHE_PUBLIC", value_parser = clap::builder::BoolishValueParser::new())]
    public: bool,
    /// Trusts every caller: a proxy in front of the gateway checks credentials, or the agent checks none
    #[arg(long, env = "A2A_CACHE_BEHIND_AUTH", value_parser = clap::builder::BoolishValueParser::new())]
    behind_auth: bool,
    /// How long a credential that the agent has accepted gets hits before it is checked again
    #[arg(long, env = "A2A_CACHE_RECHECK_AFTER", default_value = "1m", value_parser = a_second_or_more)]
    recheck_after: Duration,
    /// Takes no notice of callers' `A2A-Cache-Control` and `Cache-Control`
    #[arg(long, env = "A2A_CACHE_IGNORE_CACHE_CONTROL", value_parser = clap::builder::BoolishValueParser::new())]
    ignore_cache_control: bool,
    /// How long a run may take before one of the identical requests that wait for it takes over
    #[arg(long, env = "A2A_CACHE_MAX_WAIT", default_value = "2m", value_parser = humantime::parse_duration)]
    max_wait: Duration,
}

impl CachingOptions {
    pub(crate) fn apply(&self, cache: CacheBuilder) -> CacheBuilder {
        cache.ttl(self.ttl).max_wait(self.max_wait)
    }
}

pub(crate) struct Caching {
    pub ttl: Ttl,
    pub max_wait: Duration,
    pub tags: Vec<String>,
    pub version: String,
    pub obeys_cache_control: bool,
    pub ignores_no_store: bool,
    pub trusts_new_contexts: bool,
    pub ignored_cookies: Vec<String>,
    pub ignored_metadata: IgnoredMetadata,
    /// For an answer that is its caller's own.
    pub own: HeaderRules,
    /// For one that callers share, if they may.
    pub public: Option<HeaderRules>,
    /// For who a caller is. Tasks are never shared, even where answers are.
    pub owners: HeaderRules,
    pub varying: Varying<Sample>,
    pub joinable: Joinable,
    pub credentials: Credentials,
    /// Room for the runs and waits that go on though no caller reads them.
    pub unattended: Arc<Semaphore>,
}

impl Caching {
    /// Whose answers a write of this caller may outdate. `None` if callers share theirs.
    pub(crate) fn whose_answers<'a>(&self, caller: &'a Caller) -> Option<&'a str> {
        self.public.is_none().then_some(&caller.id)
    }

    pub(crate) fn new(options: CachingOptions, has_safe_retries: bool) -> Self {
        let lowercase = |names: &[String]| -> Vec<_> {
            names.iter().map(|name| name.trim().to_ascii_lowercase()).collect()
        };
        let (mut ignored, keyed) =
            (lowercase(&options.ignore_headers), lowercase(&options.key_headers));
        // The agent never sees the name by which a caller reached the gateway.
        ignored.push("host".to_owned());
        let own = HeaderRules { sharing: Sharing::PerCredential, ignored, keyed, has_safe_retries };
        Self {
            ttl: options.ttl,
            max_wait: options.max_wait,
            tags: options.tags,
            version: options.key_version,
            obeys_cache_control: !options.ignore_cache_control,
            ignores_no_store: options.ignore_no_store,
            trusts_new_contexts: options.trust_new_contexts,
            ignored_cookies: options.ignore_cookies.iter().map(|it| it.trim().to_owned()).collect(),
            public: options.public.then(|| HeaderRules { sharing: Sharing::Public, ..own.clone() }),
            owners: own.of_callers(),
            own,
            ignored_metadata: IgnoredMetadata(
                options.ignore_metadata.iter().map(|it| it.trim().to_owned()).collect(),
            ),
            varying: Varying::new(["--ignore-headers", "--ignore-metadata"]),
            joinable: Joinable::default(),
            credentials: Credentials::new(options.behind_auth, options.recheck_after),
            unattended: Semaphore::new(MAX_UNATTENDED).into(),
        }
    }
}

pub(crate) fn a_second_or_more(text: &str) -> Result<Duration, &'static str> {
    let time = humantime::parse_duration(text).ok().filter(|time| time.as_secs() > 0);
    time.ok_or("write a time of a second or more, such as 30s")
}
