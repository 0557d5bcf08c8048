//! Connection pools, kept apart so that no request reuses a connection that it could not have opened.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, Weak};
use std::time::Duration;

use reqwest::Client;

use super::network::{AllowedAddresses, CheckingResolver, Settings};
use super::proxy::Proxy;
use super::tls;
use crate::{Access, Error, ErrorKind, Resolve};

pub(crate) struct Pools {
    resolver: Arc<dyn Resolve>,
    pools: RwLock<HashMap<Key, Pool>>,
}

/// Everything that a connection depends on, but its host.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    allowed: AllowedAddresses,
    proxy: Option<Proxy>,
    certificates: [u8; 32],
    connect_timeout: Duration,
}

struct Pool {
    client: Client,
    /// Once a reload has dropped these, the pool goes when the next one is made.
    made_for: Weak<Settings>,
}

impl Pools {
    pub(crate) fn new(resolver: impl Resolve) -> Self {
        Self { resolver: Arc::new(resolver), pools: RwLock::default() }
    }

    /// A client that connects only to `allowed` addresses: the proxy's, if there is one.
    pub(crate) fn client(
        &self,
        access: &Access,
        allowed: AllowedAddresses,
        proxy: Option<Proxy>,
    ) -> Result<Client, Error> {
        let (settings, connect_timeout) = (&access.network.0, access.limits.connect_timeout);
        let key = Key { allowed, proxy, certificates: settings.certificates, connect_timeout };
        if let Some(pool) = self.pools.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(pool.client.clone());
        }
        let tls = tls::config(settings.ca.as_ref(), settings.identity.as_ref())
            .map_err(|cause| access.caused_by(ErrorKind::Connect, cause))?;
        let client = self.build(&key, tls).map_err(|error| access.failure(error))?;
        let mut pools = self.pools.write().unwrap_or_else(PoisonError::into_inner);
        pools.retain(|_, pool| pool.made_for.strong_count() > 0);
        let pool = pools.entry(key).or_insert(Pool { client, made_for: Arc::downgrade(settings) });
        Ok(pool.client.clone())
    }

    fn build(&self, key: &Key, tls: rustls::ClientConfig) -> reqwest::Result<Client> {
        let mut builder = Client::builder()
            .no_proxy()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .dns_resolver(CheckingResolver {
                resolver: self.resolver.clone(),
                allowed: key.allowed,
            })
            .connect_timeout(key.connect_timeout)
            .user_agent(concat!("a2a-cache/", env!("CARGO_PKG_VERSION")));
        if let Some(Proxy { url, authorization }) = key.proxy.clone() {
            let mut proxy = reqwest::Proxy::all(url)?;
            if let Some(authorization) = authorization {
                proxy = proxy.custom_http_auth(authorization);
            }
            builder = builder.proxy(proxy);
        }
        builder.build()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::net::network::System;
    use crate::{Limits, Network};

    #[test]
    fn reloads_leave_no_pools_behind() {
        let pools = Pools::new(System);
        let allowed =
            AllowedAddresses::of(&"https://a.test".parse().unwrap(), false, false).unwrap();
        let access = |seconds| Access {
            peer: "peer".into(),
            credential: None,
            tokens: None,
            headers: reqwest::header::HeaderMap::new(),
            allow_private: false,
            network: Network::default(),
            limits: Limits { connect_timeout: Duration::from_secs(seconds), ..Limits::default() },
        };
        let in_force = access(100);
        pools.client(&in_force, allowed, None).unwrap();
        for seconds in 1..5 {
            pools.client(&access(seconds), allowed, None).unwrap();
            assert_eq!(pools.pools.read().unwrap().len(), 2);
        }
    }
}
