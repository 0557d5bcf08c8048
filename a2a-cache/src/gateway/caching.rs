//! The operator's choices about what is the same request, and for how long.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::Gateway;
use super::credentials::{Credentials, Standing};
use super::dialect::A2aRequest;
use super::route::Incoming;
use crate::manager::CacheBuilder;
use crate::policy::Ttl;
use crate::server::executor::{HeaderRules, Headers, Sharing, VaryingHeaders};
use crate::util::digest::hex_digest;

const MAX_UNATTENDED: usize = 1000;
/// They say what a call is about, and not who makes it.
const CALL_HEADERS: [&str; 8] = [
    "a2a-extensions",
    "a2a-version",
    "accept-language",
    "idempotency-key",
    "last-event-id",
    "origin",
    "referer",
    "x-a2a-extensions",
];

/// The flags for the settings of `CachedExecutor`.
#[derive(clap::Args)]
#[command(next_help_heading = "What is cached")]
pub(crate) struct CachingOptions {
    /// How long an answer is served, such as `10m` or `never`
    #[arg(long, env = "A2A_CACHE_TTL", default_value = "1h")]
    ttl: Ttl,
    /// Tags for every answer, to purge by
    #[arg(long, env = "A2A_CACHE_TAGS", value_delimiter = ',')]
    tags: Vec<String>,
    /// Shares no answers with other values of this; the card's version is in the key anyway
    #[arg(long, env = "A2A_CACHE_KEY_VERSION", default_value = "", hide_default_value = true)]
    key_version: String,
    /// More headers to leave out of the key; the agent does not get them on a run that may be stored
    #[arg(long, env = "A2A_CACHE_IGNORE_HEADERS", value_delimiter = ',')]
    ignore_headers: Vec<String>,
    /// Shares answers among all the callers whose credentials the agent accepts
    #[arg(long, env = "A2A_CACHE_PUBLIC", value_parser = clap::builder::BoolishValueParser::new())]
    public: bool,
    /// A proxy in front of the gateway checks credentials, so the agent is not asked about them
    #[arg(long, env = "A2A_CACHE_BEHIND_AUTH", value_parser = clap::builder::BoolishValueParser::new())]
    behind_auth: bool,
    /// Takes no notice of callers' `A2A-Cache-Control` and `Cache-Control`
    #[arg(long, env = "A2A_CACHE_IGNORE_CACHE_CONTROL", value_parser = clap::builder::BoolishValueParser::new())]
    ignore_cache_control: bool,
    /// How long a request waits for an identical one's run
    #[arg(long, env = "A2A_CACHE_MAX_WAIT", default_value = "2m", value_parser = humantime::parse_duration)]
    max_wait: Duration,
}

impl CachingOptions {
    pub(super) fn apply(&self, cache: CacheBuilder) -> CacheBuilder {
        cache.ttl(self.ttl).max_wait(self.max_wait)
    }
}

/// Who is calling, as far as the agent could tell.
pub(super) struct Owner {
    /// A digest of the caller's headers and endpoint.
    pub id: Arc<str>,
    /// Whether it sent no header or query that could be a credential.
    pub is_anonymous: bool,
}

pub(super) struct Caching {
    pub tags: Vec<String>,
    pub version: String,
    pub obeys_cache_control: bool,
    pub headers: HeaderRules,
    pub varying: VaryingHeaders,
    pub credentials: Credentials,
    /// Room for the runs that are followed though no caller reads them.
    pub unattended: Semaphore,
    /// Tasks are never shared, even where answers are.
    owners: HeaderRules,
}

impl Caching {
    pub(super) fn new(options: CachingOptions) -> Self {
        let ignored = options.ignore_headers.iter().map(|name| name.trim().to_ascii_lowercase());
        // The agent never sees the name by which a caller reached the gateway.
        let ignored: Vec<_> = ignored.chain(["host".to_owned()]).collect();
        let not_of_owners =
            ignored.iter().cloned().chain(CALL_HEADERS.map(str::to_owned)).collect();
        let sharing = if options.public { Sharing::Public } else { Sharing::PerCredential };
        Self {
            tags: options.tags,
            version: options.key_version,
            obeys_cache_control: !options.ignore_cache_control,
            headers: HeaderRules { sharing, ignored },
            varying: VaryingHeaders::default(),
            credentials: Credentials::new(options.public, options.behind_auth),
            unattended: Semaphore::new(MAX_UNATTENDED),
            owners: HeaderRules { sharing: Sharing::PerCredential, ignored: not_of_owners },
        }
    }

    pub(super) fn owner(&self, a2a: &A2aRequest, headers: &Headers) -> Owner {
        let audience = self.owners.audience(headers, None);
        let tenant = a2a.tenant.as_deref().unwrap_or_default();
        Owner {
            id: hex_digest(&[&audience.digest(), &a2a.endpoint, tenant]).into(),
            is_anonymous: audience.headers.is_empty() && a2a.path() == a2a.endpoint,
        }
    }

    /// The id of the caller, unless the agent would refuse it a task.
    pub(super) async fn accepted_owner(
        &self,
        gateway: &Gateway,
        incoming: &Incoming,
    ) -> Option<Arc<str>> {
        let owner = self.owner(&incoming.a2a, &incoming.headers());
        let standing = self.credentials.standing(gateway, incoming, &owner).await;
        matches!(standing, Standing::Accepted | Standing::Unproven).then_some(owner.id)
    }
}
