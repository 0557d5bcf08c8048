//! Turns the settings of the network into a transport, reading the files that they name.

use std::path::Path;
use std::sync::Arc;

use a2a_cache_client::{Certificates, Identity, Network, Proxies};
use secrecy::{ExposeSecret, SecretSlice, SecretString};

use super::network::{ClientCertificate, Pem, Proxy};
use super::secret::Unusable;
use super::{ClientConfig, ConfigError, PeerConfig, Policy, Secret};

impl ClientConfig {
    /// Reads a TOML file. Relative paths in it are taken from its folder.
    ///
    /// # Errors
    ///
    /// If the file can't be read, or as for [`from_toml`](Self::from_toml).
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let unreadable = |cause: std::io::Error| ConfigError::Unreadable {
            path: path.to_owned(),
            reason: cause.to_string(),
        };
        let mut config = Self::from_toml(&std::fs::read_to_string(path).map_err(unreadable)?)?;
        let mut folder = std::path::absolute(path).map_err(unreadable)?;
        folder.pop();
        let policy = (&mut config.policy.ca, Some(&mut config.policy.client_certificate));
        let peers = config.peers.iter_mut().map(|p| (&mut p.ca, p.client_certificate.as_mut()));
        for (ca, certificate) in peers.chain([policy]) {
            let mut named = Vec::from_iter(ca);
            if let Some(ClientCertificate::Pair { cert, key }) = certificate {
                named.extend([cert, key]);
            }
            for pem in named {
                if let Pem::File(path) = pem {
                    *path = folder.join(&*path);
                }
            }
        }
        Ok(config)
    }
}

/// The policy's proxy and certificates, for peers that have none of their own.
pub(super) struct Defaults {
    no_proxy: String,
    proxies: Option<Arc<Proxies>>,
    ca: Option<Certificates>,
    identity: Option<Identity>,
}

impl Defaults {
    pub(super) fn load(policy: &Policy) -> Result<Self, ConfigError> {
        let (loader, no_proxy) = (Loader { peer: None }, policy.no_proxy.join(","));
        Ok(Self {
            proxies: loader.proxies(&policy.proxy, &no_proxy)?,
            ca: policy.ca.as_ref().map(|ca| loader.certificates("ca", ca)).transpose()?,
            identity: loader.identity(&policy.client_certificate)?,
            no_proxy,
        })
    }

    pub(super) fn network_of(&self, peer: &PeerConfig) -> Result<Network, ConfigError> {
        let loader = Loader { peer: Some(&peer.name) };
        let proxies = match &peer.proxy {
            Some(proxy) => loader.proxies(proxy, &self.no_proxy)?,
            None => self.proxies.clone(),
        };
        let ca = match &peer.ca {
            Some(ca) => Some(loader.certificates("ca", ca)?),
            None => self.ca.clone(),
        };
        let identity = match &peer.client_certificate {
            Some(certificate) => loader.identity(certificate)?,
            None => self.identity.clone(),
        };
        Ok(Network::new(proxies, ca, identity))
    }
}

/// Reads the settings of one peer, or of the policy.
struct Loader<'a> {
    peer: Option<&'a str>,
}

impl Loader<'_> {
    fn error(&self, field: &'static str, reason: String) -> ConfigError {
        ConfigError::Network { peer: self.peer.map(Into::into), field, reason }
    }

    fn reveal(&self, field: &'static str, secret: &Secret) -> Result<SecretString, ConfigError> {
        secret.reveal().map_err(|cause| {
            let reason = match cause {
                Unusable::Unset(name) => {
                    format!("the environment variable {name} is not set, or is empty")
                }
                Unusable::Malformed => "write some text, with each variable as ${NAME}".into(),
            };
            self.error(field, reason)
        })
    }

    fn proxies(&self, proxy: &Proxy, no_proxy: &str) -> Result<Option<Arc<Proxies>>, ConfigError> {
        let proxies = match proxy {
            Proxy::Off => return Ok(None),
            Proxy::Env => Proxies::from_env(no_proxy),
            Proxy::Url(url) => {
                Proxies::from_url(self.reveal("proxy", url)?.expose_secret(), no_proxy)
            }
        };
        Ok(Some(Arc::new(proxies.map_err(|cause| self.error("proxy", cause.to_string()))?)))
    }

    fn read(&self, field: &'static str, pem: &Pem) -> Result<SecretSlice<u8>, ConfigError> {
        let bytes = match pem {
            Pem::Text(text) => self.reveal(field, text)?.expose_secret().into(),
            Pem::File(path) => std::fs::read(path)
                .map_err(|cause| self.error(field, format!("can't read {pem:?}: {cause}")))?,
        };
        Ok(Vec::into(bytes))
    }

    fn certificates(&self, field: &'static str, pem: &Pem) -> Result<Certificates, ConfigError> {
        Certificates::parse(self.read(field, pem)?.expose_secret())
            .map_err(|cause| self.error(field, format!("{pem:?} {cause}")))
    }

    fn identity(&self, certificate: &ClientCertificate) -> Result<Option<Identity>, ConfigError> {
        let ClientCertificate::Pair { cert, key } = certificate else { return Ok(None) };
        let (chain, field) =
            (self.certificates("client_certificate.cert", cert)?, "client_certificate.key");
        Identity::new(chain, self.read(field, key)?.expose_secret())
            .map(Some)
            .map_err(|cause| self.error(field, format!("{key:?} {cause}")))
    }
}
