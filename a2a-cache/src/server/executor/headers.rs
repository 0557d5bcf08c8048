//! Which of a request's headers are in its key, and which a run that may be stored gets to see.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use crate::util::digest::hex_digest;

pub(super) type Headers = HashMap<String, Vec<String>>;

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

/// Who gets the same answer.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Sharing {
    #[default]
    PerCredential,
    PerCaller,
    Public,
}

/// An operator's choices about headers.
#[derive(Clone, Default)]
pub(super) struct HeaderRules {
    pub sharing: Sharing,
    /// In lowercase.
    pub ignored: Vec<String>,
}

#[derive(PartialEq)]
enum Treatment {
    Keyed,
    ShownOnly,
    Hidden,
}

/// Who is asking: the caller, and every header that could matter.
pub(super) struct Audience<'a> {
    pub caller: Option<&'a str>,
    /// In order of name.
    pub headers: Vec<(&'a String, &'a Vec<String>)>,
    pub sites: Vec<&'a str>,
}

pub(super) fn values<'a>(headers: &'a Headers, wanted: &'a str) -> impl Iterator<Item = &'a str> {
    let found = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
    found.flat_map(|(_, values)| values).map(String::as_str)
}

pub(super) fn is_credential(name: &str) -> bool {
    CREDENTIALS.iter().any(|credential| name.eq_ignore_ascii_case(credential))
}

/// Whether a header holds only an id. Applications may add fields of their own to AWS's trace header.
fn is_bare_id(name: &str, values: &[String]) -> bool {
    let is_standard = |field: &str| {
        let name = field.split_once('=').map(|(name, _)| name.trim());
        matches!(name, None | Some("Root" | "Parent" | "Self" | "Sampled" | "Lineage"))
    };
    IDS.contains(&name)
        && (name != "x-amzn-trace-id" || values.iter().flat_map(|v| v.split(';')).all(is_standard))
}

/// The host name in a `host` header. Different names may serve different customers, so the name is in
/// the key. An IP address or a port only selects a replica, and is left out.
fn site(host: &str) -> Option<&str> {
    let name = host.split(':').next()?;
    (!name.starts_with('[') && name != "localhost" && name.parse::<Ipv4Addr>().is_err())
        .then_some(name)
}

impl HeaderRules {
    fn treatment(&self, name: &str, values: &[String], caller: Option<&str>) -> Treatment {
        let name = &*name.to_ascii_lowercase();
        let keys_credentials = match self.sharing {
            Sharing::PerCredential => true,
            Sharing::PerCaller => caller.is_none(),
            Sharing::Public => false,
        };
        let mut ignored =
            HIDDEN.iter().chain(IDS).copied().chain(self.ignored.iter().map(|n| &**n));
        if is_bare_id(name, values) || (!keys_credentials && is_credential(name)) {
            Treatment::ShownOnly
        } else if ignored.any(|it| name == it || (it.ends_with('-') && name.starts_with(it))) {
            Treatment::Hidden
        } else {
            Treatment::Keyed
        }
    }

    fn sites<'a>(&self, headers: &'a Headers) -> Vec<&'a str> {
        let heeds_host = !self.ignored.iter().any(|name| name == "host");
        values(headers, "host").filter(|_| heeds_host).filter_map(site).collect()
    }

    pub(super) fn audience<'a>(
        &self,
        headers: &'a Headers,
        caller: Option<&'a str>,
    ) -> Audience<'a> {
        let mut keyed: Vec<_> = headers
            .iter()
            .filter(|(name, values)| self.treatment(name, values, caller) == Treatment::Keyed)
            .collect();
        keyed.sort_unstable();
        let caller = caller.filter(|_| self.sharing != Sharing::Public);
        Audience { caller, headers: keyed, sites: self.sites(headers) }
    }

    /// The headers for a run that may be stored. Its `host` is the name that is in the key, if any.
    pub(super) fn shown(&self, headers: &Headers, caller: Option<&str>) -> Headers {
        let sites: Vec<_> = self.sites(headers).into_iter().map(str::to_owned).collect();
        headers
            .iter()
            .filter(|(name, values)| self.treatment(name, values, caller) != Treatment::Hidden)
            .map(|(name, values)| (name.clone(), values.clone()))
            .chain((!sites.is_empty()).then(|| ("host".to_owned(), sites)))
            .collect()
    }
}

impl Audience<'_> {
    /// This is in the keys of stored runs.
    pub(super) fn digest(&self) -> String {
        let pairs = self
            .headers
            .iter()
            .flat_map(|(name, values)| values.iter().flat_map(move |value| [name.as_str(), value]));
        let sites = self.sites.iter().flat_map(|site| ["host", site]);
        let caller = self.caller.unwrap_or_default();
        hex_digest(&[caller].into_iter().chain(pairs).chain(sites).collect::<Vec<_>>())
    }
}
