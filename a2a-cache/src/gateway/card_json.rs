//! Makes a card of any version name the gateway. It works on the JSON, so unknown fields stay.

use a2a_cache_client::resolve_url;
use serde_json::{Map, Value};
use url::{Position, Url};

use super::address::Address;

const CURRENT: [&str; 2] = ["supportedInterfaces", "supported_interfaces"];
const ADDITIONAL: [&str; 2] = ["additionalInterfaces", "additional_interfaces"];
const PREFERRED: [&str; 2] = ["preferredTransport", "preferred_transport"];
const BINDING: [&str; 3] = ["protocolBinding", "protocol_binding", "transport"];
const SECURITY: [&str; 5] = [
    "security",
    "securityRequirements",
    "securitySchemes",
    "security_requirements",
    "security_schemes",
];

pub(super) fn is_card(json: &Value) -> bool {
    json["url"].is_string() || CURRENT.iter().any(|name| !json[name].is_null())
}

/// The card's `version`, which is empty if it has none.
pub(super) fn version(card: &Value) -> String {
    match &card["version"] {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Whether the card names any way to authenticate.
pub(super) fn wants_credentials(card: &Value) -> bool {
    SECURITY.iter().any(|name| match &card[name] {
        Value::Array(requirements) => !requirements.is_empty(),
        Value::Object(schemes) => !schemes.is_empty(),
        _ => false,
    })
}

pub(super) struct Rewriter<'a> {
    /// The URL that the card's own are relative to.
    peer: &'a Url,
    address: &'a Address,
    gateway_origin: &'a str,
    /// The origins that stand for the agent.
    agent_origins: Vec<String>,
}

impl<'a> Rewriter<'a> {
    pub(super) fn new(peer: &'a Url, address: &'a Address, gateway_origin: &'a str) -> Self {
        Self { peer, address, gateway_origin, agent_origins: vec![origin(peer).to_owned()] }
    }

    pub(super) fn rewrite(mut self, card: &mut Value) {
        let before = card.clone();
        self.learn_origins(card);
        let Value::Object(fields) = card else { return };
        for name in CURRENT.into_iter().chain(ADDITIONAL) {
            match fields.get_mut(name) {
                Some(Value::Array(list)) => list.retain_mut(|entry| self.carry(entry)),
                Some(lone @ Value::Object(_)) => *lone = self.carry_lone(lone.take()),
                _ => {}
            }
        }
        self.carry_main(fields);
        self.replace_origins(card);
        if *card != before
            && let Value::Object(fields) = card
        {
            fields.remove("signatures");
        }
    }

    /// An agent in a container or behind a proxy calls itself by another name than `--upstream`.
    /// So if no interface is at the upstream, the first one's origin is taken for the agent's.
    fn learn_origins(&mut self, card: &Value) {
        let listed =
            |names: [&'static str; 2]| names.into_iter().flat_map(|name| items(&card[name]));
        let interfaces = listed(CURRENT).chain([card]).chain(listed(ADDITIONAL));
        let urls: Vec<_> = interfaces
            .filter(|entry| is_http(entry))
            .filter_map(|entry| entry["url"].as_str())
            .filter_map(|written| Some((written, resolve_url(self.peer, written)?)))
            .collect();
        if !urls.iter().any(|(_, url)| self.is_ours(url)) {
            self.agent_origins.extend(urls.first().map(|(_, url)| origin(url).to_owned()));
        }
        for (written, url) in urls {
            if self.is_ours(&url) {
                self.agent_origins.extend(Url::parse(written).map(|url| origin(&url).to_owned()));
            }
        }
        self.agent_origins.retain(|origin| origin != self.gateway_origin);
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
        Some(format!("{}{}{path}", self.gateway_origin, self.address.prefix_for(path)).into())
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

    /// Reaches the other places that name the agent, such as an icon or a token URL.
    fn replace_origins(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                for origin in &self.agent_origins {
                    *text = self.replace_origin(text, origin);
                }
            }
            Value::Array(list) => list.iter_mut().for_each(|item| self.replace_origins(item)),
            // An extension's `uri` is its name, by which callers ask the agent for it.
            Value::Object(fields) => fields
                .iter_mut()
                .filter(|(name, _)| *name != "uri")
                .for_each(|(_, field)| self.replace_origins(field)),
            _ => {}
        }
    }

    fn replace_origin(&self, text: &str, origin: &str) -> String {
        let mut pieces = text.split(origin);
        let mut replaced = pieces.next().unwrap_or_default().to_owned();
        for rest in pieces {
            let is_longer_name = rest
                .trim_start_matches(['.', ':', '-'])
                .starts_with(|next: char| next.is_ascii_alphanumeric());
            if is_longer_name {
                replaced.extend([origin, rest]);
            } else {
                replaced.extend([self.gateway_origin, self.address.prefix_for(rest), rest]);
            }
        }
        replaced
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
