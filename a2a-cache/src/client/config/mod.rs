//! The peers that a client may call, as a user writes them.

mod address;
mod credentials;
mod error;
mod live;
mod loader;
mod network;
mod oauth;
mod secret;

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_cache_client::{Binding, Cause, Limits, TokenSource};
use serde::Deserialize;

pub(crate) use self::address::PeerAddress;
pub(super) use self::credentials::extra_header_name;
pub use self::error::ConfigError;
use self::error::{invalid, unparsable};
pub use self::live::LiveConfig;
pub(crate) use self::live::{KnownPeer, Snapshot};
pub use self::network::{ClientCertificate, Pem, Proxy};
pub use self::oauth::OAuth;
pub use self::secret::{HeaderCredential, Secret};
use crate::policy::Ttl;

/// Peers, limits and network policy. Pass it to [`LiveConfig`], which checks it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ClientConfig {
    /// Timeouts and size caps.
    pub limits: Limits,
    /// Which addresses may be called.
    pub policy: Policy,
    /// The OAuth client for each peer that has no credential of its own, and is not `anonymous`.
    pub oauth: Option<OAuth>,
    /// In place of `oauth`, another source of tokens for those peers.
    #[serde(skip)]
    pub token_source: Option<Arc<dyn TokenSource>>,
    /// Extra headers for every peer.
    pub headers: BTreeMap<String, Secret>,
    /// The agents that may be called.
    pub peers: Vec<PeerConfig>,
}

/// How peers are reached, unless a peer says otherwise. Link-local addresses are always refused.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// Lets host names other than `localhost` resolve to loopback and private addresses.
    pub allow_private_addresses: bool,
    /// The proxy to call through. There is none by default, whatever the environment says.
    pub proxy: Proxy,
    /// Domains, addresses and networks such as `10.0.0.0/8` that are never called through a proxy.
    pub no_proxy: Vec<String>,
    /// CAs to trust beside the system's.
    pub ca: Option<Pem>,
    /// What to present for mutual TLS.
    pub client_certificate: ClientCertificate,
}

/// One peer.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct PeerConfig {
    /// What code and models call it.
    pub name: String,
    /// Its base URL, under which its card is at `.well-known/agent-card.json`, or the card's own URL.
    #[serde(alias = "base_url")]
    pub url: String,
    /// Where its card is, if that can't be found from `url`. Its origin must be that of `url`, or trusted.
    pub card_url: Option<String>,
    /// The URIs of extensions to name on every call, besides those that its card requires.
    #[serde(default)]
    pub extensions: Vec<String>,
    /// For a model to find it by.
    #[serde(default)]
    pub tags: Vec<String>,
    /// A token to send as `Authorization: Bearer`.
    pub bearer: Option<Secret>,
    /// A header to send in place of a bearer token.
    pub header: Option<HeaderCredential>,
    /// An OAuth client that gets its bearer tokens.
    pub oauth: Option<OAuth>,
    /// Another source of bearer tokens.
    #[serde(skip)]
    pub token_source: Option<Arc<dyn TokenSource>>,
    /// Sends it no credential, though the configuration has a default one.
    #[serde(default)]
    pub anonymous: bool,
    /// Extra headers, beside the credential. They replace default ones of the same name.
    #[serde(default)]
    pub headers: BTreeMap<String, Secret>,
    /// Other origins that its card may point to. They get its credential.
    #[serde(default)]
    pub trusted_origins: Vec<String>,
    /// The binding to use if its card offers several. The default is the card's first.
    pub binding: Option<Binding>,
    /// Turns on the caching of its answers. Set it only if a send to it has no effects.
    pub cache_ttl: Option<Ttl>,
    /// Caches its answers though they say `Cache-Control: no-store`, as some middleware has every reply say.
    #[serde(default)]
    pub ignore_no_store: bool,
    /// In place of [`Policy::allow_private_addresses`].
    pub allow_private_addresses: Option<bool>,
    /// In place of [`Policy::proxy`].
    pub proxy: Option<Proxy>,
    /// In place of [`Policy::ca`].
    pub ca: Option<Pem>,
    /// In place of [`Policy::client_certificate`].
    pub client_certificate: Option<ClientCertificate>,
}

impl ClientConfig {
    /// Reads a configuration from TOML. Unlike the `toml` crate's, its errors never quote a line,
    /// which could hold a secret.
    ///
    /// # Errors
    ///
    /// If the text is not TOML, or has an unknown field or a value of the wrong type.
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        toml::from_str(text).map_err(|mut error| {
            error.set_input(None);
            let before = text.bytes().take(error.span().map_or(0, |span| span.start));
            ConfigError::Toml {
                line: before.filter(|byte| *byte == b'\n').count() + 1,
                reason: error.message().to_owned(),
                source: Cause::new(error),
            }
        })
    }

    /// Adds a peer.
    #[must_use]
    pub fn peer(mut self, peer: PeerConfig) -> Self {
        self.peers.push(peer);
        self
    }
}

impl PeerConfig {
    /// A peer with no credential.
    pub fn new(name: impl Into<String>, url: impl Into<String>) -> Self {
        let (tags, trusted_origins) = Default::default();
        let (oauth, token_source, anonymous, headers) = Default::default();
        let (bearer, header, binding, cache_ttl) = Default::default();
        Self {
            name: name.into(),
            url: url.into(),
            card_url: None,
            extensions: Vec::new(),
            tags,
            bearer,
            header,
            oauth,
            token_source,
            anonymous,
            headers,
            trusted_origins,
            binding,
            cache_ttl,
            ignore_no_store: false,
            allow_private_addresses: None,
            proxy: None,
            ca: None,
            client_certificate: None,
        }
    }

    /// Sets where its card is.
    #[must_use]
    pub fn card_url(mut self, url: impl Into<String>) -> Self {
        self.card_url = Some(url.into());
        self
    }

    /// Adds an extension to name on every call.
    #[must_use]
    pub fn extension(mut self, uri: impl Into<String>) -> Self {
        self.extensions.push(uri.into());
        self
    }

    /// Sets the bearer token: a literal, or `${VAR}`.
    #[must_use]
    pub fn bearer(mut self, token: impl Into<Secret>) -> Self {
        self.bearer = Some(token.into());
        self
    }

    /// Gets its bearer tokens from an OAuth token endpoint.
    #[must_use]
    pub fn oauth(mut self, client: OAuth) -> Self {
        self.oauth = Some(client);
        self
    }

    /// Gets its bearer tokens from `source`.
    #[must_use]
    pub fn token_source(mut self, source: impl TokenSource) -> Self {
        self.token_source = Some(Arc::new(source));
        self
    }

    /// Adds a header beside the credential. Its value is a literal, or has a `${VAR}`.
    #[must_use]
    pub fn extra_header(mut self, name: impl Into<String>, value: impl Into<Secret>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }
}

/// Leaves out the URLs, which are not yet checked to be free of passwords.
impl std::fmt::Debug for PeerConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("PeerConfig")
            .field("name", &self.name)
            .field("tags", &self.tags)
            .finish_non_exhaustive()
    }
}
