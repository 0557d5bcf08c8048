//! Which headers make two requests differ, and which may hold secrets.

use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashMap;

pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub type Headers = std::collections::HashMap<String, Vec<String>>;

pub fn values<'a>(headers: &'a Headers, wanted: &'a str) -> impl Iterator<Item = &'a str> {
    let found = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
    found.flat_map(|(_, values)| values).map(String::as_str)
}

/// Left out of the key, and hidden from a run that may be stored.
const HIDDEN: &[&str] = &[
    // Transport
    "a2a-cache-control",
    "accept",
    "accept-encoding",
    "cache-control",
    "connection",
    "content-length",
    "content-type",
    "date",
    "expect",
    "host",
    "keep-alive",
    "pragma",
    "priority",
    "sec-fetch-",
    "te",
    "transfer-encoding",
    "user-agent",
    // Proxies
    "client-ip",
    "cloudfront-viewer-address",
    "forwarded",
    "via",
    "x-client-port",
    "x-envoy-attempt-count",
    "x-envoy-expected-rq-timeout-ms",
    "x-forwarded-for",
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-queue-start",
    "x-real-ip",
    "x-request-start",
    "x-timer",
    "x-vercel-proxy-signature",
    "x-vercel-proxy-signature-ts",
    // Tracing headers that can carry more than ids
    "baggage",
    "fly-tracestate",
    "newrelic",
    "tracestate",
    "x-b3-",
    "x-datadog-",
];

/// Bare trace and request ids. They are left out of the key, and every run sees them.
const IDS: &[&str] = &[
    // Tracing
    "b3",
    "elastic-apm-traceparent",
    "fly-traceparent",
    "sentry-trace",
    "traceparent",
    "uber-trace-id",
    "x-amzn-trace-id",
    "x-b3-flags",
    "x-b3-parentspanid",
    "x-b3-sampled",
    "x-b3-spanid",
    "x-b3-traceid",
    "x-cloud-trace-context",
    "x-datadog-parent-id",
    "x-datadog-sampling-priority",
    "x-datadog-trace-id",
    // Requests
    "cf-ray",
    "fly-request-id",
    "function-execution-id",
    "kong-request-id",
    "request-id",
    "rndr-id",
    "x-amz-cf-id",
    "x-amzn-requestid",
    "x-appengine-request-log-id",
    "x-appgw-trace-id",
    "x-arr-log-id",
    "x-azure-ref",
    "x-correlation-id",
    "x-kong-request-id",
    "x-ms-client-request-id",
    "x-ms-request-id",
    "x-nf-request-id",
    "x-railway-request-id",
    "x-request-id",
    "x-varnish",
    "x-vercel-id",
];

/// The transport, proxy and tracing headers that are left out of a key. A final `-` stands for every
/// header that starts so. All others are in it, and so is a `host` that is a name and not an address.
///
/// Of these, a run that may be stored sees only the bare trace and request ids.
pub const IGNORED_HEADERS: &[&str] = &{
    let mut all = [""; HIDDEN.len() + IDS.len()];
    let (hidden, ids) = all.split_at_mut(HIDDEN.len());
    hidden.copy_from_slice(HIDDEN);
    ids.copy_from_slice(IDS);
    all
};

const CREDENTIALS: [&str; 4] = ["authorization", "cookie", "proxy-authorization", "x-api-key"];

/// A header with one of these in its name may be a credential.
const SECRET_WORDS: &[&str] = &[
    "assertion",
    "auth",
    "cert",
    "cookie",
    "credential",
    "dpop",
    "jwt",
    "key",
    "oidc",
    "password",
    "principal",
    "secret",
    "session",
    "signature",
    "token",
];

/// What becomes of a header, in a request that may be stored.
#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Keyed,
    /// It is not in the key, and the run sees it.
    ShownOnly,
    Hidden,
}

impl Treatment {
    /// `name` is in lowercase.
    pub fn of(name: &str, values: &[impl AsRef<str>]) -> Self {
        let has_hidden_prefix = || LISTED.prefixes.iter().any(|prefix| name.starts_with(prefix));
        match LISTED.names.get(name) {
            Some(Self::ShownOnly) if !is_bare_id(name, values) => Self::Hidden,
            Some(listed) => *listed,
            None if has_hidden_prefix() => Self::Hidden,
            None => Self::Keyed,
        }
    }
}

/// The two lists, in a form that is quick to search.
struct Listed {
    names: HashMap<&'static str, Treatment>,
    prefixes: Vec<&'static str>,
}

static LISTED: LazyLock<Listed> = LazyLock::new(|| {
    let hidden = HIDDEN.iter().map(|name| (*name, Treatment::Hidden));
    Listed {
        names: hidden.chain(IDS.iter().map(|name| (*name, Treatment::ShownOnly))).collect(),
        prefixes: HIDDEN.iter().copied().filter(|name| name.ends_with('-')).collect(),
    }
});

/// Whether `name` is `listed`, or starts with it where that ends with a `-`.
pub fn matches(listed: &str, name: &str) -> bool {
    name == listed || (listed.ends_with('-') && name.starts_with(listed))
}

pub fn is_credential(name: &str) -> bool {
    CREDENTIALS.iter().any(|credential| name.eq_ignore_ascii_case(credential))
}

/// Whether one of the [`IDS`] holds only an id. Applications may add fields of their own to AWS's trace header.
fn is_bare_id(name: &str, values: &[impl AsRef<str>]) -> bool {
    let is_standard = |field: &str| {
        let name = field.split_once('=').map(|(name, _)| name.trim());
        matches!(name, None | Some("Root" | "Parent" | "Self" | "Sampled" | "Lineage"))
    };
    name != "x-amzn-trace-id" || values.iter().flat_map(|v| v.as_ref().split(';')).all(is_standard)
}

pub fn may_be_secret(header: &str) -> bool {
    let header = header.to_ascii_lowercase();
    SECRET_WORDS.iter().any(|word| header.contains(word))
}

/// The argument of `max-age`, or an `Age`. A malformed one counts as zero.
pub fn seconds(argument: &str) -> Duration {
    match argument.trim().trim_matches('"').parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Duration::MAX,
        Err(_) => Duration::ZERO,
    }
}
