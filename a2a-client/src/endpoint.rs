//! Where, and in which dialect, an agent is called.

use std::fmt;

use a2a::AgentInterface;
use url::Url;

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
}

impl Endpoint {
    /// `None` if this client does not speak the interface, or its URL is not a plain HTTP one.
    #[must_use]
    pub fn of(interface: &AgentInterface) -> Option<Self> {
        let mut version = interface.protocol_version.trim().split('.');
        let name = interface.protocol_binding.to_ascii_uppercase();
        let binding = match (name.as_str(), version.next()?, version.next()) {
            ("JSONRPC", "1", _) => Binding::JsonRpc,
            ("HTTP+JSON", "1", _) => Binding::HttpJson,
            ("JSONRPC", "0", Some("3")) => Binding::JsonRpc03,
            _ => return None,
        };
        let url = Url::parse(&interface.url).ok()?;
        let tenant = interface.tenant.clone().filter(|tenant| !tenant.is_empty());
        let is_plain = matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().is_none();
        let is_short = url.as_str().len() <= MAX_URL_BYTES
            && tenant.as_ref().is_none_or(|t| t.len() <= MAX_TENANT_BYTES);
        (is_plain && is_short).then_some(Self { url, tenant, binding })
    }
}
