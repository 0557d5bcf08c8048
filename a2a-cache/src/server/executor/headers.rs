//! What a request's headers mean for the cache.

use a2a_server::{ExecutorContext, ServiceParams};

use super::Settings;
use crate::server::callers::digest;

/// The transport, proxy and tracing headers that are left out of a key. A final `-` stands for every
/// header that starts so. All others are in it.
pub const IGNORED_HEADERS: &[&str] = &[
    // Transport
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
    "cf-ray",
    "forwarded",
    "via",
    "x-envoy-attempt-count",
    "x-envoy-expected-rq-timeout-ms",
    "x-forwarded-for",
    "x-forwarded-port",
    "x-forwarded-proto",
    "x-real-ip",
    "x-request-start",
    // Tracing
    "b3",
    "baggage",
    "sentry-trace",
    "traceparent",
    "tracestate",
    "uber-trace-id",
    "x-amzn-trace-id",
    "x-b3-",
    "x-cloud-trace-context",
    "x-correlation-id",
    "x-datadog-",
    "x-request-id",
];

const CREDENTIALS: [&str; 4] = ["authorization", "cookie", "proxy-authorization", "x-api-key"];

/// Who gets the same answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    PerCredential,
    PerCaller,
    Public,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Directive {
    Normal,
    Refresh,
    Bypass,
}

impl Directive {
    pub(super) fn of(headers: &ServiceParams) -> Self {
        let values = headers
            .iter()
            .filter(|(name, _)| name.eq_ignore_ascii_case("cache-control"))
            .flat_map(|(_, values)| values);
        let has = |wanted| {
            values
                .clone()
                .flat_map(|value| value.split(','))
                .any(|given| given.trim().eq_ignore_ascii_case(wanted))
        };
        match (has("no-store"), has("no-cache")) {
            (true, _) => Self::Bypass,
            (_, true) => Self::Refresh,
            _ => Self::Normal,
        }
    }
}

/// A digest of who is asking: the caller, and every header that could matter.
pub(super) fn audience(settings: &Settings, context: &ExecutorContext) -> String {
    let caller = context.user.as_ref().filter(|_| settings.sharing != Sharing::Public);
    let keeps_credentials = settings.sharing == Sharing::PerCredential
        || (settings.sharing == Sharing::PerCaller && caller.is_none());
    let is_ignored = |name: &str| {
        let mut ignored = IGNORED_HEADERS
            .iter()
            .copied()
            .chain(settings.ignored_headers.iter().map(String::as_str));
        ignored.any(|entry| name == entry || (entry.ends_with('-') && name.starts_with(entry)))
            || (!keeps_credentials && CREDENTIALS.contains(&name))
    };
    let mut headers: Vec<_> = context
        .service_params
        .iter()
        .filter(|(name, _)| !is_ignored(&name.to_ascii_lowercase()))
        .collect();
    headers.sort_unstable();
    let pairs = headers
        .into_iter()
        .flat_map(|(name, values)| values.iter().flat_map(move |value| [name.as_str(), value]));
    digest(&[caller.map_or("", |caller| &caller.name)].into_iter().chain(pairs).collect::<Vec<_>>())
}
