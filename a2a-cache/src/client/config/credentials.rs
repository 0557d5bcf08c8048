//! How a peer is told who is calling: a fixed credential or renewed tokens, and extra headers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use a2a_cache_client::{ClientCredentials, Issuer, TokenCache, TokenSource, Tokens};
use http::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::oauth::OAuth;
use super::secret::Unusable;
use super::{ClientConfig, ConfigError, PeerConfig, Secret, invalid, unparsable};
use crate::exchange::headers::may_be_secret;
use crate::util::digest::hex_digest;

/// The client sets these itself.
const RESERVED_HEADERS: [&str; 8] = [
    "a2a-version",
    "accept",
    "connection",
    "content-length",
    "content-type",
    "host",
    "proxy-authorization",
    "transfer-encoding",
];
/// A shorter value from a variable is taken for a name, such as a tenant's, and is not masked.
const SECRET_BYTES: usize = 16;
const BE_ONE_LINE: &str = "be one line of ASCII text, with each variable written as ${NAME}";

/// A peer's credential and headers, with the defaults applied. Their variables are read at each call.
pub(super) struct Credentials {
    peer: String,
    kind: Kind,
    headers: Vec<(HeaderName, Secret)>,
}

enum Kind {
    None,
    Bearer(Secret),
    Header(HeaderName, Secret),
    OAuth(Box<OAuth>, Url, Arc<TokenCache>),
    Source(Arc<dyn TokenSource>, Arc<TokenCache>),
}

/// The tokens of each peer that has its own issuer, and those of the default one. They outlast a
/// reload, so that a token that is still in use is still masked.
#[derive(Clone, Default)]
pub(super) struct TokenCaches(HashMap<Option<String>, Arc<TokenCache>>);

impl TokenCaches {
    fn of(&mut self, peer: Option<&String>) -> Arc<TokenCache> {
        self.0.entry(peer.cloned()).or_default().clone()
    }

    /// Drops those of peers that are gone.
    pub(super) fn keep_for(&mut self, peers: &HashSet<&String>) {
        self.0.retain(|peer, _| peer.as_ref().is_none_or(|peer| peers.contains(peer)));
    }
}

/// [`Credentials`] as they are for one call.
#[derive(Default)]
pub(super) struct Revealed {
    pub credential: Option<(HeaderName, HeaderValue)>,
    pub tokens: Option<Tokens>,
    pub headers: HeaderMap,
}

/// The name of an extra header, unless it is not one or the client sets it itself.
pub(in crate::client) fn extra_header_name(name: &str) -> Option<HeaderName> {
    let name = name.trim().parse::<HeaderName>().ok()?;
    (!RESERVED_HEADERS.contains(&name.as_str())).then_some(name)
}

impl Credentials {
    pub(super) fn new(
        peer: &PeerConfig,
        defaults: &ClientConfig,
        caches: &mut TokenCaches,
    ) -> Result<Self, ConfigError> {
        let mut this = Self { peer: peer.name.clone(), kind: Kind::None, headers: Vec::new() };
        this.kind = this.kind(peer, defaults, caches)?;
        for (name, value) in defaults.headers.iter().chain(&peer.headers) {
            let name = extra_header_name(name).filter(|name| Some(name) != this.header_name());
            let name = name.ok_or_else(|| {
                invalid(
                    &this.peer,
                    "headers",
                    "have header names that the client does not set itself",
                )
            })?;
            this.headers.retain(|(default, _)| *default != name);
            this.headers.push((name, value.clone()));
        }
        this.reveal()?;
        Ok(this)
    }

    fn kind(
        &self,
        peer: &PeerConfig,
        defaults: &ClientConfig,
        caches: &mut TokenCaches,
    ) -> Result<Kind, ConfigError> {
        let given = [
            ("bearer", peer.bearer.is_some()),
            ("header", peer.header.is_some()),
            ("oauth", peer.oauth.is_some()),
            ("token_source", peer.token_source.is_some()),
            ("anonymous", peer.anonymous),
        ];
        let mut given = given.into_iter().filter(|(_, is_given)| *is_given);
        let has_own = given.next().is_some();
        if let Some((field, _)) = given.next() {
            let alone = "not be set together with another of `bearer`, `header`, `oauth`, `token_source` and `anonymous`";
            return Err(invalid(&self.peer, field, alone));
        }
        let (oauth, source, cache) = if has_own {
            (&peer.oauth, &peer.token_source, caches.of(Some(&peer.name)))
        } else {
            (&defaults.oauth, &defaults.token_source, caches.of(None))
        };
        Ok(match (&peer.bearer, &peer.header, oauth, source) {
            (Some(token), ..) => Kind::Bearer(token.clone()),
            (_, Some(header), ..) => {
                let name = header.name.trim().parse::<HeaderName>();
                let name = name.map_err(|cause| {
                    unparsable(&self.peer, "header.name", "be a header's name", cause)
                })?;
                Kind::Header(name, header.value.clone())
            }
            (.., Some(_), Some(_)) => {
                return Err(invalid(
                    &self.peer,
                    "token_source",
                    "not be set together with `oauth`",
                ));
            }
            (.., Some(oauth), _) => {
                Kind::OAuth(Box::new(oauth.clone()), self.token_url(oauth)?, cache)
            }
            (.., Some(source)) => Kind::Source(source.clone(), cache),
            _ => Kind::None,
        })
    }

    fn token_url(&self, oauth: &OAuth) -> Result<Url, ConfigError> {
        let (field, requirement) =
            ("oauth.token_url", "be a literal http:// or https:// URL with no user or password");
        let url = Url::parse(&oauth.token_url)
            .map_err(|cause| unparsable(&self.peer, field, requirement, cause))?;
        let is_plain = url.username().is_empty() && url.password().is_none();
        let is_literal =
            matches!(url.scheme(), "http" | "https") && !oauth.token_url.contains("${");
        if is_plain && is_literal { Ok(url) } else { Err(invalid(&self.peer, field, requirement)) }
    }

    /// The header that the credential is sent in.
    fn header_name(&self) -> Option<&HeaderName> {
        static BEARER: HeaderName = AUTHORIZATION;
        match &self.kind {
            Kind::None => None,
            Kind::Header(name, _) => Some(name),
            Kind::Bearer(_) | Kind::OAuth(..) | Kind::Source(..) => Some(&BEARER),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self.kind, Kind::None) && self.headers.is_empty()
    }

    pub(super) fn reveal(&self) -> Result<Revealed, ConfigError> {
        let mut revealed = Revealed::default();
        match &self.kind {
            Kind::None => {}
            Kind::Bearer(token) => {
                let token = self.text("bearer", token)?;
                let token = token.expose_secret();
                let text = format!("Bearer {}", token.strip_prefix("Bearer ").unwrap_or(token));
                revealed.credential = Some((AUTHORIZATION, self.value("bearer", &text, true)?));
            }
            Kind::Header(name, value) => {
                let text = self.text("header.value", value)?;
                let value = self.value("header.value", text.expose_secret(), true)?;
                revealed.credential = Some((name.clone(), value));
            }
            Kind::OAuth(oauth, url, cache) => {
                revealed.tokens = Some(self.oauth(oauth, url, cache)?);
            }
            Kind::Source(source, cache) => {
                let identity = hex_digest(&["source", &source.identity()]);
                let issuer = Issuer::Source(source.clone());
                revealed.tokens = Some(Tokens { issuer, identity, cache: cache.clone() });
            }
        }
        for (name, value) in &self.headers {
            let text = self.text("headers", value)?;
            let is_long = text.expose_secret().len() >= SECRET_BYTES;
            let is_secret = (value.has_variable() && is_long) || may_be_secret(name.as_str());
            revealed.headers.insert(name, self.value("headers", text.expose_secret(), is_secret)?);
        }
        Ok(revealed)
    }

    /// The identity has the secret in it, so that a client with a wrong one gets no cached answer.
    fn oauth(
        &self,
        oauth: &OAuth,
        url: &Url,
        cache: &Arc<TokenCache>,
    ) -> Result<Tokens, ConfigError> {
        let id = self.text("oauth.client_id", &oauth.client_id)?.expose_secret().to_owned();
        let secret = self.text("oauth.client_secret", &oauth.client_secret)?;
        let scope =
            (!oauth.scopes.is_empty()).then(|| ("scope".to_owned(), oauth.scopes.join(" ")));
        let fields: Vec<_> = scope.into_iter().chain(oauth.params.clone()).collect();
        let mut parts = vec!["oauth", url.as_str(), &id, secret.expose_secret()];
        parts.extend(fields.iter().flat_map(|(name, value)| [name.as_str(), value]));
        let identity = hex_digest(&parts);
        let client =
            ClientCredentials { url: url.clone(), id, secret, auth: oauth.client_auth, fields };
        Ok(Tokens { issuer: Issuer::OAuth(Box::new(client)), identity, cache: cache.clone() })
    }

    fn text(&self, field: &'static str, secret: &Secret) -> Result<SecretString, ConfigError> {
        secret.reveal().map_err(|cause| match cause {
            Unusable::Unset(variable) => {
                ConfigError::UnsetVariable { peer: self.peer.clone(), variable }
            }
            Unusable::Malformed => invalid(&self.peer, field, BE_ONE_LINE),
        })
    }

    fn value(
        &self,
        field: &'static str,
        text: &str,
        is_secret: bool,
    ) -> Result<HeaderValue, ConfigError> {
        let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii());
        let mut value = value.ok_or_else(|| invalid(&self.peer, field, BE_ONE_LINE))?;
        value.set_sensitive(is_secret);
        Ok(value)
    }
}
