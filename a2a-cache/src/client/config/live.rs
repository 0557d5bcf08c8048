//! The configuration in force, which can be replaced while clients use it.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, RwLock};

use a2a_cache_client::{Access, Cause, Error, ErrorKind, Extensions, Network};
use url::{Origin, Url};

use super::credentials::{Credentials, Revealed, TokenCaches};
use super::loader::Defaults;
use super::{ClientConfig, ConfigError, PeerAddress, PeerConfig, invalid, unparsable};
use crate::util::sync::Unpoison;

const BE_A_URL: &str = "be a literal URL that starts with http:// or https://";

/// A handle to the configuration in force. Clients read it at each call.
#[derive(Clone)]
pub struct LiveConfig(Arc<RwLock<Arc<Snapshot>>>);

/// A configuration that has been checked.
pub(crate) struct Snapshot {
    /// All of it but the peers.
    pub settings: ClientConfig,
    pub peers: Vec<Arc<KnownPeer>>,
    tokens: TokenCaches,
}

pub(crate) struct KnownPeer {
    pub config: PeerConfig,
    pub address: PeerAddress,
    /// The peer's own origin, and its `trusted_origins`.
    origins: Vec<Origin>,
    credentials: Credentials,
    pub network: Network,
}

impl LiveConfig {
    /// Checks `config`, and puts it in force.
    ///
    /// # Errors
    ///
    /// If two peers have one name, a variable is not set, or a value can't be used.
    pub fn new(config: ClientConfig) -> Result<Self, ConfigError> {
        Ok(Self(Arc::new(RwLock::new(Arc::new(Snapshot::new(config, TokenCaches::default())?)))))
    }

    /// Puts another configuration in force, from the next call on.
    ///
    /// # Errors
    ///
    /// As for [`new`](Self::new). The old configuration then stays in force.
    pub fn replace(&self, config: ClientConfig) -> Result<(), ConfigError> {
        let new = Snapshot::new(config, self.snapshot().tokens.clone())?;
        *self.0.write().unpoison() = Arc::new(new);
        Ok(())
    }

    /// A copy of the configuration in force, to change and pass to [`replace`](Self::replace).
    #[must_use]
    pub fn current(&self) -> ClientConfig {
        let Snapshot { settings, peers, .. } = &*self.snapshot();
        let peers = peers.iter().map(|peer| peer.config.clone()).collect();
        ClientConfig { peers, ..settings.clone() }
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
    fn new(mut settings: ClientConfig, mut tokens: TokenCaches) -> Result<Self, ConfigError> {
        let (peers, limits) = (std::mem::take(&mut settings.peers), &settings.limits);
        let zero = [
            ("connect_timeout", limits.connect_timeout.is_zero()),
            ("request_timeout", limits.request_timeout.is_zero()),
            ("stream_silence", limits.stream_silence.is_zero()),
            ("card_timeout", limits.card_timeout.is_zero()),
            ("token_timeout", limits.token_timeout.is_zero()),
            ("max_body_bytes", limits.max_body_bytes == 0),
            ("max_card_bytes", limits.max_card_bytes == 0),
            ("max_event_bytes", limits.max_event_bytes == 0),
            ("max_stream_bytes", limits.max_stream_bytes == 0),
            ("max_decoded_bytes", limits.max_decoded_bytes == 0),
        ];
        if let Some((limit, _)) = zero.into_iter().find(|(_, is_zero)| *is_zero) {
            return Err(ConfigError::ZeroLimit(limit));
        }
        let network = Defaults::load(&settings.policy)?;
        let peers =
            peers.into_iter().map(|peer| KnownPeer::new(peer, &settings, &network, &mut tokens));
        let peers: Vec<_> = peers.collect::<Result<_, _>>()?;
        let mut names = HashSet::new();
        if let Some(second) = peers.iter().find(|peer| !names.insert(&peer.config.name)) {
            return Err(ConfigError::DuplicateName(second.config.name.clone()));
        }
        tokens.keep_for(&names);
        Ok(Self { settings, peers, tokens })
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
        let Revealed { credential, tokens, headers } =
            peer.credentials.reveal().map_err(|cause| {
                Error::new(name, ErrorKind::Credential(cause.to_string()))
                    .with_source(Cause::new(cause))
            })?;
        let allow_private = peer
            .config
            .allow_private_addresses
            .unwrap_or(self.settings.policy.allow_private_addresses);
        Ok(Arc::new(Access {
            peer: name.clone(),
            credential,
            tokens,
            headers,
            allow_private,
            network: peer.network.clone(),
            limits: self.settings.limits.clone(),
        }))
    }
}

impl KnownPeer {
    fn new(
        mut config: PeerConfig,
        defaults: &ClientConfig,
        network: &Defaults,
        tokens: &mut TokenCaches,
    ) -> Result<Arc<Self>, ConfigError> {
        for text in config.tags.iter_mut().chain([&mut config.name]) {
            *text = text.trim().to_owned();
        }
        if config.name.is_empty() {
            return Err(invalid(&config.name, "name", "not be empty"));
        }
        if config.cache_ttl.is_some_and(|ttl| ttl.duration().is_zero()) {
            return Err(invalid(&config.name, "cache_ttl", "be above zero"));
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
                Err(invalid(&config.name, field, requirement))
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") && !text.contains("${") => Ok(url),
            Ok(_) => Err(invalid(&config.name, field, BE_A_URL)),
            Err(cause) => Err(unparsable(&config.name, field, BE_A_URL, cause)),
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
            return Err(invalid(&config.name, "card_url", requirement));
        }
        if !config.extensions.iter().all(|uri| Extensions::is_uri(uri)) {
            return Err(invalid(
                &config.name,
                "extensions",
                "be ASCII URIs without spaces or commas",
            ));
        }
        let credentials = Credentials::new(&config, defaults, tokens)?;
        let network = network.network_of(&config)?;
        Ok(Arc::new(Self {
            config,
            address: PeerAddress { url, card_url },
            origins,
            credentials,
            network,
        }))
    }

    /// Whether it is told anything of who is calling.
    pub(crate) fn has_identity(&self) -> bool {
        !self.credentials.is_empty() || self.network.identity(&self.address.url).is_some()
    }

    pub(crate) fn trusts(&self, url: &Url) -> bool {
        self.origins.contains(&url.origin())
    }
}
