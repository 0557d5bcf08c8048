//! What a request's headers mean for the cache.

use std::net::Ipv4Addr;

use a2a_server::{ExecutorContext, ServiceParams};

use super::Settings;
use crate::server::callers::digest;
use crate::server::events::copy_context;

/// The transport, proxy and tracing headers that are left out of a key. A final `-` stands for every
/// header that starts so. All others are in it, and so is a `host` that is a name and not an address.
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

/// These say who is asking, yet are not in the key, so a run that others will get must not see them.
const ADDRESSES: [&str; 3] = ["forwarded", "x-forwarded-for", "x-real-ip"];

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

fn values<'a>(headers: &'a ServiceParams, wanted: &'a str) -> impl Iterator<Item = &'a str> {
    let found = headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted));
    found.flat_map(|(_, values)| values).map(String::as_str)
}

impl Directive {
    pub(super) fn of(headers: &ServiceParams) -> Self {
        let has = |wanted| {
            values(headers, "cache-control")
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

pub(super) fn without_addresses(context: &ExecutorContext) -> ExecutorContext {
    let mut context = copy_context(context);
    context
        .service_params
        .retain(|name, _| !ADDRESSES.iter().any(|it| name.eq_ignore_ascii_case(it)));
    context
}

/// The name in a `host` header, which may pick a customer. An address or a port picks a replica.
fn site(host: &str) -> Option<&str> {
    let name = host.split(':').next()?;
    (!name.starts_with('[') && name != "localhost" && name.parse::<Ipv4Addr>().is_err())
        .then_some(name)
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
    let heeds_host = !settings.ignored_headers.iter().any(|name| name == "host");
    let hosts = values(&context.service_params, "host").filter(|_| heeds_host);
    let sites = hosts.filter_map(site).flat_map(|site| ["host", site]);
    let caller = caller.map_or("", |caller| &caller.name);
    digest(&[caller].into_iter().chain(pairs).chain(sites).collect::<Vec<_>>())
}
