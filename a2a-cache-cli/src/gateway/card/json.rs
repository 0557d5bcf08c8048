//! Makes the interfaces in a card of any version name the gateway. All else stays as it was written.

use a2a_cache::exchange::deploy::INTERFACE_LISTS;
use a2a_cache::exchange::json::Json;
use a2a_cache_client::resolve_url;
use serde_json::{Map, Value};
use url::{Position, Url};

use super::endpoints::Endpoint;
use crate::gateway::http::address::Address;

const CURRENT: [&str; 2] = ["supportedInterfaces", "supported_interfaces"];
const ADDITIONAL: [&str; 2] = ["additionalInterfaces", "additional_interfaces"];
const PREFERRED: [&str; 2] = ["preferredTransport", "preferred_transport"];
const BINDING: [&str; 3] = ["protocolBinding", "protocol_binding", "transport"];

pub(crate) fn is_card(json: &Value) -> bool {
    json["url"].is_string() || CURRENT.iter().any(|name| !json[name].is_null())
}

pub(crate) struct Rewriter<'a> {
    /// The URL that the card's own are relative to.
    peer: &'a Url,
    address: &'a Address,
    gateway_origin: &'a str,
    /// The origins that stand for the agent.
    agent_origins: Vec<String>,
}

impl<'a> Rewriter<'a> {
    pub(crate) fn new(
        card: &Value,
        peer: &'a Url,
        address: &'a Address,
        gateway_origin: &'a str,
    ) -> Self {
        let mut this =
            Self { peer, address, gateway_origin, agent_origins: vec![origin(peer).to_owned()] };
        this.learn_origins(card);
        this
    }

    /// Changes `written`, which is the text of `card`.
    pub(crate) fn rewrite(&self, card: &Value, written: &mut Json) {
        let Value::Object(before) = card else { return };
        let mut after = before.clone();
        for name in INTERFACE_LISTS {
            match after.get_mut(name) {
                Some(Value::Array(list)) => list.retain_mut(|entry| self.carry(entry)),
                Some(lone @ Value::Object(_)) => *lone = self.carry_lone(lone.take()),
                _ => {}
            }
        }
        self.carry_main(&mut after);
        let changeable = INTERFACE_LISTS.into_iter().chain(PREFERRED).chain(["url"]);
        for name in changeable.filter(|name| after.get(*name) != before.get(*name)) {
            written.take("signatures");
            match after.get(name) {
                Some(value) => written.set(name, Json::of(value)),
                None => _ = written.take(name),
            }
        }
    }

    /// Where requests arrive that are sent to the card's interfaces.
    pub(crate) fn endpoints(&self, card: &Value) -> Vec<Endpoint> {
        let mut endpoints = Vec::new();
        for (interface, url) in self.interfaces(card).filter(|(_, url)| self.is_ours(url)) {
            for path in [url.path(), &self.address.on_arrival(url.path())] {
                endpoints.push(Endpoint::new(path, url.query(), interface["tenant"].as_str()));
            }
        }
        endpoints
    }

    /// Each interface that is over HTTP, with the URL that it stands for.
    fn interfaces<'c>(
        &self,
        card: &'c Value,
    ) -> impl Iterator<Item = (&'c Value, Url)> + use<'c, 'a> {
        let listed =
            |names: [&'static str; 2]| names.into_iter().flat_map(|name| items(&card[name]));
        let all = listed(CURRENT).chain([card]).chain(listed(ADDITIONAL));
        let peer = self.peer;
        all.filter(|it| is_http(it))
            .filter_map(move |it| Some((it, resolve_url(peer, it["url"].as_str()?)?)))
    }

    /// An agent in a container or behind a proxy calls itself by another name than `--upstream`.
    /// So if no interface is at the upstream, the first one's origin is taken for the agent's.
    fn learn_origins(&mut self, card: &Value) {
        let urls: Vec<_> = self.interfaces(card).map(|(_, url)| url).collect();
        if !urls.iter().any(|url| self.is_ours(url)) {
            self.agent_origins.extend(urls.first().map(|url| origin(url).to_owned()));
        }
    }

    fn is_ours(&self, url: &Url) -> bool {
        origin(url) == self.gateway_origin || self.agent_origins.iter().any(|it| it == origin(url))
    }

    /// The interface's URL at the gateway, if the gateway can carry it.
    fn carried_url(&self, written: &Value) -> Option<Value> {
        let url = resolve_url(self.peer, written.as_str()?).filter(|url| self.is_ours(url))?;
        let path = &url[Position::BeforePath..];
        // Clients append to this, so it must not gain a slash.
        let path = if path == "/" && !written.as_str()?.ends_with('/') { "" } else { path };
        Some(format!("{}{}", self.gateway_origin, self.address.outward(path)).into())
    }

    /// Points an interface at the gateway, or says that it can't be carried.
    fn carry(&self, entry: &mut Value) -> bool {
        let url = self.carried_url(&entry["url"]).filter(|_| is_http(entry));
        url.map(|url| entry["url"] = url).is_some()
    }

    fn carry_lone(&self, mut entry: Value) -> Value {
        if self.carry(&mut entry) { entry } else { Value::Array(Vec::new()) }
    }

    /// The main interface of 0.3 is the card itself. If it can't be carried, the next takes its place.
    fn carry_main(&self, card: &mut Map<String, Value>) {
        let Some(written) = card.get("url") else { return };
        let preferred = PREFERRED.into_iter().find(|name| card.contains_key(*name));
        let is_carried = is_http_binding(preferred.and_then(|name| card[name].as_str()));
        if let Some(url) = self.carried_url(written).filter(|_| is_carried) {
            card.insert("url".into(), url);
            return;
        }
        let lists = ADDITIONAL.into_iter().chain(CURRENT).filter_map(|name| card.get(name));
        let next = lists.flat_map(items).next().cloned();
        let preferred = preferred.unwrap_or(PREFERRED[0]);
        if let Some(next) = next {
            card.insert("url".into(), next["url"].clone());
            card.insert(preferred.into(), binding(&next).unwrap_or("JSONRPC").into());
        } else {
            card.remove("url");
            card.remove(preferred);
        }
    }
}

fn origin(url: &Url) -> &str {
    &url[..Position::BeforePath]
}

/// The items of a list. A lone object counts as a list of one, as it does for the client.
fn items(list: &Value) -> &[Value] {
    match list {
        Value::Array(items) => items,
        Value::Object(_) => std::slice::from_ref(list),
        _ => &[],
    }
}

fn binding(interface: &Value) -> Option<&str> {
    BINDING.iter().chain(&PREFERRED).find_map(|name| interface[name].as_str())
}

fn is_http(interface: &Value) -> bool {
    is_http_binding(binding(interface))
}

/// An interface that names no binding is JSON-RPC.
fn is_http_binding(name: Option<&str>) -> bool {
    let letters = name.unwrap_or_default().replace(|c: char| !c.is_ascii_alphabetic(), "");
    matches!(&*letters.to_ascii_uppercase(), "" | "JSONRPC" | "HTTPJSON" | "REST")
}
