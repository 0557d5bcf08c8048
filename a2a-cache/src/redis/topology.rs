//! Finding the server to talk to: as given, through Sentinel, or as a cluster.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::{ClusterClient, ClusterConfig};
use redis::cluster_async::ClusterConnection;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, RedisResult,
};

use super::sentinels::{HostAndPort, Sentinels};
use super::url::{self, Servers};
use crate::error::{BackendError, Error};

/// The servers to connect to, not yet connected.
#[derive(Clone)]
pub(crate) struct Address(pub(super) Arc<Servers>);

/// Whether a cluster refused the command because its slot is moving, or has just moved, to another node.
pub(crate) fn is_slot_moving(error: &redis::RedisError) -> bool {
    matches!(error.code(), Some("TRYAGAIN" | "ASK" | "MOVED"))
}

/// Something to open connections to.
#[derive(Clone)]
pub(super) enum Endpoint {
    Single(Arc<Client>),
    Cluster(Arc<ClusterClient>),
}

#[derive(Clone)]
pub(super) enum Multiplexed {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl Multiplexed {
    pub(super) fn commands(&mut self) -> &mut (dyn ConnectionLike + Send) {
        match self {
            Self::Single(connection) => connection,
            Self::Cluster(connection) => connection,
        }
    }
}

impl Endpoint {
    /// Opens a connection that the current Tokio runtime drives.
    pub(super) async fn multiplexed(&self, timeout: Duration) -> RedisResult<Multiplexed> {
        match self {
            Self::Single(client) => {
                let config = AsyncConnectionConfig::new()
                    .set_connection_timeout(Some(timeout))
                    .set_response_timeout(None);
                let connection = client.get_multiplexed_async_connection_with_config(&config);
                connection.await.map(Multiplexed::Single)
            }
            Self::Cluster(client) => {
                let config = ClusterConfig::new()
                    .set_connection_timeout(timeout)
                    .set_response_timeout(timeout);
                client.get_async_connection_with_config(config).await.map(Multiplexed::Cluster)
            }
        }
    }
}

impl Address {
    pub(crate) fn from_url(url: &str) -> Result<Self, Error> {
        Ok(Self(Arc::new(url::parse(url)?)))
    }

    pub(crate) fn from_client(client: &Client) -> Self {
        Self(Arc::new(Servers::Single(client.get_connection_info().clone())))
    }

    fn infos(&self) -> impl Iterator<Item = &ConnectionInfo> {
        let (first, rest) = match &*self.0 {
            Servers::Single(server) => (Some(server), &[][..]),
            Servers::Sentinel { master, sentinels, .. } => (Some(master), &sentinels[..]),
            Servers::Cluster(nodes) => (None, &nodes[..]),
        };
        first.into_iter().chain(rest)
    }

    /// Blocks until the sentinels name a master.
    pub(super) fn locate(
        &self,
        watcher: &Arc<Sentinels>,
        timeout: Duration,
    ) -> RedisResult<Endpoint> {
        if self.infos().any(|info| matches!(info.addr(), ConnectionAddr::TcpTls { .. })) {
            // With two providers compiled in and none installed, rustls would panic.
            _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        match &*self.0 {
            Servers::Single(server) => {
                Client::open(server.clone()).map(Arc::new).map(Endpoint::Single)
            }
            Servers::Cluster(nodes) => {
                let builder = ClusterClient::builder(nodes.clone())
                    .connection_timeout(timeout)
                    .response_timeout(timeout)
                    .tcp_settings(nodes[0].tcp_settings().clone());
                // One retry follows a redirection. The caller retries anything longer.
                let client = builder.retries(1).min_retry_wait(1).max_retry_wait(20).build()?;
                Ok(Endpoint::Cluster(client.into()))
            }
            Servers::Sentinel { sentinels, service, master } => {
                let address = watcher.master(sentinels, service, timeout)?;
                client_at(master, address).map(Arc::new).map(Endpoint::Single)
            }
        }
    }

    /// Sorts an error by what to do about it, and takes any password out of its text.
    pub(super) fn classify(&self, error: &redis::RedisError) -> BackendError {
        let passwords = self.infos().filter_map(|info| info.redis_settings().password());
        let text =
            passwords.fold(error.to_string(), |text, password| text.replace(password, "***"));
        // A cluster client wraps the errors of its nodes in text.
        let denied = error.kind() == ErrorKind::AuthenticationFailed
            || ["AuthenticationFailed", "NOAUTH", "unauthenticated", "WRONGPASS"]
                .iter()
                .any(|word| text.contains(word));
        match error.code() {
            _ if denied => BackendError::Denied(text),
            Some("NOPERM") => BackendError::Denied(text),
            Some("OOM" | "ERR" | "WRONGTYPE") => BackendError::Refused(text),
            Some("MOVED" | "ASK" | "TRYAGAIN" | "CROSSSLOT")
                if !matches!(*self.0, Servers::Cluster(_)) =>
            {
                BackendError::Unavailable(
                    "the server is part of a cluster; write redis+cluster://".to_owned(),
                )
            }
            _ if is_slot_moving(error) => BackendError::Refused(text),
            _ if error.is_timeout() => BackendError::timeout(),
            _ => BackendError::Unavailable(text),
        }
    }
}

/// A client with the settings of `master`, at another address.
fn client_at(master: &ConnectionInfo, (host, port): HostAndPort) -> RedisResult<Client> {
    let address = match master.addr().clone() {
        ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
            ConnectionAddr::TcpTls { host, port, insecure, tls_params }
        }
        _ => ConnectionAddr::Tcp(host, port),
    };
    Client::open(master.clone().set_addr(address))
}
