//! The configuration in force, which can be replaced while clients use it.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, RwLock};

use a2a_cache_client::{Access, Cause, Error, ErrorKind, Extensions, Limits};
use http::header::{AUTHORIZATION, HeaderName, HeaderValue, InvalidHeaderName};
use secrecy::ExposeSecret;
use url::{Origin, Url};

use super::secret::Unusable;
use super::{ClientConfig, ConfigError, PeerAddress, PeerConfig, Policy};
use crate::util::sync::Unpoison;

const BE_A_URL: &str = "be a literal URL that starts with http:// or https://";

/// A handle to the configuration in force. Clients read it at each call.
#[derive(Clone)]
pub struct LiveConfig(Arc<RwLock<Arc<Snapshot>>>);

/// A configuration that has been checked.
pub(crate) struct Snapshot {
    pub limits: Limits,
    policy: Policy,
    pub peers: Vec<Arc<KnownPeer>>,
}

pub(crate) struct KnownPeer {
    pub config: PeerConfig,
    pub address: PeerAddress,
    /// The peer's own origin, and its `trusted_origins`.
    origins: Vec<Origin>,
}

impl LiveConfig {
    /// Checks `config`, and puts it in force.
    ///
    /// # Errors
    ///
    /// If two peers have one name, a variable is not set, or a value can't be used.
    pub fn new(config: ClientConfig) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(RwLock::new(Arc::new(Snapshot::new(config)?)))))
    }

    /// Puts another configuration in force, from the next call on.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new). The old configuration then stays in force.
    pub fn replace(&self, config: ClientConfig) -> Result<(), ConfigError> {
        *self.0.write().unpoison() = Arc::new(Snapshot::new(config)?);
        Ok(())
    }

    /// A copy of the configuration in force, to change and pass to [`replace`](Self::replace).
    #[must_use]
    pub fn current(&self) -> ClientConfig {
        let Snapshot { limits, policy, peers } = &*self.snapshot();
        let peers = peers.iter().map(|peer| peer.config.clone()).collect();
        ClientConfig { limits: limits.clone(), policy: policy.clone(), peers }
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.0.read().unpoison().clone()
    }
}

impl fmt::Debug for LiveConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.current().fmt(f)
    }
}

impl Snapshot {
    fn new(ClientConfig { limits, policy, peers }: ClientConfig) -> Result<Self, ConfigError> {
        let zero = [
            ("connect_timeout", limits.connect_timeout.is_zero()),
            ("request_timeout", limits.request_timeout.is_zero()),
            ("stream_silence", limits.stream_silence.is_zero()),
            ("card_timeout", limits.card_timeout.is_zero()),
            ("max_body_bytes", limits.max_body_bytes == 0),
            ("max_card_bytes", limits.max_card_bytes == 0),
            ("max_event_bytes", limits.max_event_bytes == 0),
            ("max_stream_bytes", limits.max_stream_bytes == 0),
            ("max_decoded_bytes", limits.max_decoded_bytes == 0),
        ];
        if let Some((limit, _)) = zero.into_iter().find(|(_, is_zero)| *is_zero) {
            return Err(ConfigError::ZeroLimit(limit));
        }
        let peers: Vec<_> = peers.into_iter().map(KnownPeer::new).collect::<Result<_, _>>()?;
        let mut names = HashSet::new();
        if let Some(second) = peers.iter().find(|peer| !names.insert(&peer.config.name)) {
            return Err(ConfigError::DuplicateName(second.config.name.clone()));
        }
        Ok(Self { limits, policy, peers })
    }

    pub(crate) fn peer(&self, name: &str) -> Result<&Arc<KnownPeer>, Error> {
        self.peers.iter().find(|peer| peer.config.name == name).ok_or_else(|| {
            let known = self.peers.iter().map(|peer| peer.config.name.clone()).collect();
            Error::new(name, ErrorKind::UnknownPeer { known })
        })
    }

    /// The settings for one call. The credential's variables are read anew each time.
    pub(crate) fn access(&self, peer: &KnownPeer) -> Result<Arc<Access>, Error> {
        let name = &peer.config.name;
        let credential = credential(&peer.config).map_err(|cause| {
            Error::new(name, ErrorKind::Credential(cause.to_string()))
                .with_source(Cause::new(cause))
        })?;
        let allow_private = self.policy.allow_private_addresses;
        Ok(Arc::new(Access {
            peer: name.clone(),
            credential,
            allow_private,
            limits: self.limits.clone(),
        }))
    }
}

fn invalid(peer: &PeerConfig, field: &'static str, requirement: &'static str) -> ConfigError {
    ConfigError::InvalidPeer { peer: peer.name.clone(), field, requirement, source: None }
}

/// `cause` must not quote the value. The errors of `url` and `http` never do.
fn unparsable(
    peer: &PeerConfig,
    field: &'static str,
    requirement: &'static str,
    cause: impl std::error::Error + Send + Sync + 'static,
) -> ConfigError {
    let (peer, source) = (peer.name.clone(), Some(Cause::new(cause)));
    ConfigError::InvalidPeer { peer, field, requirement, source }
}

impl KnownPeer {
    fn new(mut config: PeerConfig) -> Result<Arc<Self>, ConfigError> {
        for text in config.tags.iter_mut().chain([&mut config.name]) {
            *text = text.trim().to_owned();
        }
        if config.name.is_empty() {
            return Err(invalid(&config, "name", "not be empty"));
        }
        if config.cache_ttl.is_some_and(|ttl| ttl.duration().is_zero()) {
            return Err(invalid(&config, "cache_ttl", "be above zero"));
        }
        let parse = |field, text: &str| match Url::parse(text) {
            Ok(url)
                if !url.username().is_empty()
                    || url.password().is_some()
                    || (url.query().is_some() && field == "trusted_origins") =>
            {
                let requirement = if field == "trusted_origins" {
                    "have no user, password or query; use `bearer` or `header`"
                } else {
                    "have no user or password; use `bearer` or `header`"
                };
                Err(invalid(&config, field, requirement))
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") && !text.contains("${") => Ok(url),
            Ok(_) => Err(invalid(&config, field, BE_A_URL)),
            Err(cause) => Err(unparsable(&config, field, BE_A_URL, cause)),
        };
        let url = parse("url", &config.url)?;
        let card_url = config.card_url.as_ref().map(|url| parse("card_url", url)).transpose()?;
        let trusted = config
            .trusted_origins
            .iter()
            .map(|origin| Ok(parse("trusted_origins", origin)?.origin()));
        let origins: Vec<_> = trusted.chain([Ok(url.origin())]).collect::<Result<_, _>>()?;
        // The request for the card carries the credential.
        if card_url.as_ref().is_some_and(|url| !origins.contains(&url.origin())) {
            let requirement = "have the origin of `url`, or one of `trusted_origins`";
            return Err(invalid(&config, "card_url", requirement));
        }
        if !config.extensions.iter().all(|uri| Extensions::is_uri(uri)) {
            return Err(invalid(&config, "extensions", "be ASCII URIs without spaces or commas"));
        }
        credential(&config)?;
        Ok(Arc::new(Self { config, address: PeerAddress { url, card_url }, origins }))
    }

    pub(crate) fn trusts(&self, url: &Url) -> bool {
        self.origins.contains(&url.origin())
    }
}

fn credential(peer: &PeerConfig) -> Result<Option<(HeaderName, HeaderValue)>, ConfigError> {
    let (field, name, secret) = match (&peer.bearer, &peer.header) {
        (None, None) => return Ok(None),
        (Some(token), None) => ("bearer", AUTHORIZATION, token),
        (None, Some(header)) => {
            let name = header.name.trim().parse().map_err(|cause: InvalidHeaderName| {
                unparsable(peer, "header.name", "be a header's name", cause)
            })?;
            ("header.value", name, &header.value)
        }
        (Some(_), Some(_)) => {
            return Err(invalid(peer, "header", "not be set together with `bearer`"));
        }
    };
    let malformed =
        || invalid(peer, field, "be one line of ASCII text, with each variable written as ${NAME}");
    let revealed = secret.reveal().map_err(|cause| match cause {
        Unusable::Unset(variable) => {
            ConfigError::UnsetVariable { peer: peer.name.clone(), variable }
        }
        Unusable::Malformed => malformed(),
    })?;
    let text = revealed.expose_secret();
    let value = match peer.bearer {
        Some(_) => HeaderValue::try_from(format!(
            "Bearer {}",
            text.strip_prefix("Bearer ").unwrap_or(text)
        )),
        None => HeaderValue::from_str(text),
    };
    let mut value = value.ok().filter(|_| text.is_ascii()).ok_or_else(malformed)?;
    value.set_sensitive(true);
    Ok(Some((name, value)))
}
