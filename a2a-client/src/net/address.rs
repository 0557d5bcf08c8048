//! Where a peer's card may be, and what the URLs in it stand for.

use std::net::IpAddr;

use url::{Host, Position, Url};

/// The card's path under a base URL, and the path that it had before A2A 0.3.
const WELL_KNOWN: [&str; 2] = [".well-known/agent-card.json", ".well-known/agent.json"];

/// Where the card of the peer at `peer` may be, in the order to try.
///
/// The root of the origin is not tried for a peer under a path, since its card may be another agent's.
#[must_use]
pub fn card_locations(peer: &Url) -> Vec<Url> {
    if is_card_url(peer) {
        return vec![peer.clone()];
    }
    let base = base_of(peer);
    WELL_KNOWN.iter().filter_map(|path| base.join(path).ok()).chain([peer.clone()]).collect()
}

/// The URL that `written`, in the card of the peer at `peer`, stands for. `None` if it is not a plain
/// HTTP one. The result may be of any origin, so the caller must still decide whether to trust it.
///
/// A relative URL, a bind address and loopback stand for the peer's origin. The exception is the
/// peer's own host with another port, which is another server on the same machine.
#[must_use]
pub fn resolve_url(peer: &Url, written: &str) -> Option<Url> {
    let url = absolute(peer, written)?;
    if !is_local(&url) || url.host() == peer.host() {
        return Some(url);
    }
    format!("{}{}", &peer[..Position::BeforePath], &url[Position::BeforePath..]).parse().ok()
}

/// `written` as an absolute HTTP URL without a user or password.
pub(crate) fn absolute(peer: &Url, written: &str) -> Option<Url> {
    let written = written.trim();
    // `10.0.0.1:80/rpc` lacks a scheme, and must not be taken for a path.
    let is_absolute = written.split(['/', '?', '#']).next()?.contains(':');
    let url = if is_absolute { Url::parse(written) } else { base_of(peer).join(written) }.ok()?;
    let is_plain = matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.password().is_none();
    is_plain.then_some(url)
}

fn is_card_url(url: &Url) -> bool {
    let extension = url.path().rsplit_once('.').map(|(_, extension)| extension);
    url.query().is_some() || extension.is_some_and(|it| it.eq_ignore_ascii_case("json"))
}

/// The directory that the peer is mounted at.
fn base_of(peer: &Url) -> Url {
    let path = peer.path();
    let directory = match path.rsplit_once("/.well-known/").or_else(|| path.rsplit_once('/')) {
        Some((directory, _)) if is_card_url(peer) => directory,
        _ => path.trim_end_matches('/'),
    };
    let mut base = peer.clone();
    base.set_path(&format!("{directory}/"));
    base.set_query(None);
    base
}

/// Whether the host means "this machine" to whoever wrote it.
fn is_local(url: &Url) -> bool {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::from(address),
        Some(Host::Ipv6(address)) => address.to_canonical(),
        Some(Host::Domain(name)) => return name.trim_end_matches('.') == "localhost",
        None => return false,
    };
    address.is_loopback() || address.is_unspecified()
}
