//! Where, and in which dialect, an agent is called.

use std::fmt;

use a2a::AgentInterface;
use url::Url;

use crate::Extensions;
use crate::net::address::absolute;

const MAX_URL_BYTES: usize = 2048;
const MAX_TENANT_BYTES: usize = 256;

/// A protocol binding and version that this client speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Deserialize)]
#[non_exhaustive]
pub enum Binding {
    /// JSON-RPC, A2A 1.0.
    #[serde(rename = "JSONRPC", alias = "JSON-RPC", alias = "jsonrpc", alias = "json-rpc")]
    JsonRpc,
    /// HTTP+JSON, A2A 1.0.
    #[serde(rename = "HTTP+JSON", alias = "http+json")]
    HttpJson,
    /// JSON-RPC, A2A 0.3.
    #[serde(rename = "JSONRPC 0.3")]
    JsonRpc03,
    /// HTTP+JSON, A2A 0.3.
    #[serde(rename = "HTTP+JSON 0.3")]
    HttpJson03,
}

impl Binding {
    /// The version, as the `A2A-Version` header has it.
    #[must_use]
    pub fn version(self) -> &'static str {
        if self.is_0_3() { "0.3" } else { "1.0" }
    }

    /// Whether its version is 0.3.
    #[must_use]
    pub fn is_0_3(self) -> bool {
        matches!(self, Self::JsonRpc03 | Self::HttpJson03)
    }

    /// Whether it is JSON-RPC, and not HTTP+JSON.
    #[must_use]
    pub fn is_json_rpc(self) -> bool {
        matches!(self, Self::JsonRpc | Self::JsonRpc03)
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", if self.is_json_rpc() { "JSONRPC" } else { "HTTP+JSON" }, self.version())
    }
}

/// One way to call one agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// The RPC URL.
    pub url: Url,
    /// The tenant that every request names.
    pub tenant: Option<String>,
    /// The binding and version.
    pub binding: Binding,
    /// The extensions that every request names.
    pub extensions: Extensions,
}

impl Endpoint {
    /// An interface in the card of the peer at `peer`. `None` if this client does not speak it, or its
    /// URL is not a plain HTTP one.
    #[must_use]
    pub fn of(interface: &AgentInterface, peer: &Url) -> Option<Self> {
        let binding = binding_of(interface)?;
        let url = absolute(peer, &interface.url)?;
        let tenant = interface.tenant.clone().filter(|tenant| !tenant.is_empty());
        let is_short = url.as_str().len() <= MAX_URL_BYTES
            && tenant.as_ref().is_none_or(|t| t.len() <= MAX_TENANT_BYTES);
        is_short.then(|| Self { url, tenant, binding, extensions: Extensions::default() })
    }
}

/// Reads spellings such as `json-rpc` and `v1.0.0-rc`. Version 0.2 has the same calls as 0.3.
fn binding_of(interface: &AgentInterface) -> Option<Binding> {
    let name = interface.protocol_binding.to_ascii_uppercase();
    let name = name.replace(|c: char| !c.is_ascii_alphabetic(), "");
    let version = interface.protocol_version.to_ascii_uppercase().replace("A2A", "");
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).filter(|it| !it.is_empty());
    match (name.as_str(), numbers.next()?, numbers.next()) {
        ("JSONRPC", "1", _) => Some(Binding::JsonRpc),
        ("HTTPJSON" | "REST", "1", _) => Some(Binding::HttpJson),
        ("JSONRPC", "0", Some("2" | "3")) => Some(Binding::JsonRpc03),
        ("HTTPJSON" | "REST", "0", Some("2" | "3")) => Some(Binding::HttpJson03),
        _ => None,
    }
}
