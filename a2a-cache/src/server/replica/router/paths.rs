//! Which bindings a card asks for, and at which paths.

use std::collections::{BTreeMap, BTreeSet};

use a2a::{AgentCard, TRANSPORT_PROTOCOL_HTTP_JSON, TRANSPORT_PROTOCOL_JSONRPC};
use a2a_server::agent_card::WELL_KNOWN_AGENT_CARD_PATH;
use url::Url;

/// The words that the SDK's HTTP+JSON routes start with.
const HTTP_JSON_ROUTES: [&str; 4] = ["agent-card", "extendedAgentCard", "message", "tasks"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Binding {
    JsonRpc,
    HttpJson,
}

/// Why an interface can't be served. Axum would panic at all but the first.
#[derive(Debug, thiserror::Error)]
enum Unservable {
    #[error("its URL is not an absolute http or https URL")]
    NotHttp,
    #[error("a segment of its path starts with `:` or `*`")]
    Pattern,
    #[error("its path is taken by the card or by a route of HTTP+JSON")]
    Taken,
}

/// The bindings to serve at each path. No path ends in a slash, so the root is empty.
pub(super) fn of(card: &AgentCard) -> BTreeMap<String, BTreeSet<Binding>> {
    let interfaces = card.supported_interfaces.iter().enumerate();
    let wanted: Vec<_> = interfaces
        .filter_map(|(index, interface)| {
            Some((index, binding(&interface.protocol_binding)?, path(&interface.url)))
        })
        .collect();
    let http_json_is_at_root = wanted.iter().any(|(_, binding, path)| {
        *binding == Binding::HttpJson && path.as_ref().is_ok_and(String::is_empty)
    });
    let mut paths = BTreeMap::<_, BTreeSet<_>>::new();
    for (index, binding, path) in wanted {
        match path.and_then(|path| untaken(path, http_json_is_at_root)) {
            Ok(path) => _ = paths.entry(path).or_default().insert(binding),
            // The URL is left out, as it may hold a password.
            Err(reason) => {
                tracing::error!("the card's supportedInterfaces[{index}] is not served: {reason}");
            }
        }
    }
    if paths.is_empty() {
        tracing::error!("only the card is served: it has no usable JSONRPC or HTTP+JSON interface");
    }
    paths
}

fn binding(name: &str) -> Option<Binding> {
    match name.to_ascii_uppercase().as_str() {
        TRANSPORT_PROTOCOL_JSONRPC => Some(Binding::JsonRpc),
        TRANSPORT_PROTOCOL_HTTP_JSON => Some(Binding::HttpJson),
        _ => None,
    }
}

/// Parsing percent-encodes braces, so axum can't take them for a pattern.
fn path(url: &str) -> Result<String, Unservable> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or(Unservable::NotHttp)?;
    if url.path().split('/').any(|segment| segment.starts_with([':', '*'])) {
        return Err(Unservable::Pattern);
    }
    Ok(url.path().trim_end_matches('/').to_owned())
}

fn untaken(path: String, http_json_is_at_root: bool) -> Result<String, Unservable> {
    let first_word = path.split(['/', ':']).nth(1).unwrap_or_default();
    let is_taken = path == WELL_KNOWN_AGENT_CARD_PATH
        || (http_json_is_at_root && HTTP_JSON_ROUTES.contains(&first_word));
    if is_taken { Err(Unservable::Taken) } else { Ok(path) }
}
