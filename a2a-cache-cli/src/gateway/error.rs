//! Why a gateway did not start.

use std::io;
use std::net::SocketAddr;

use a2a_cache::Error;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    Cache(#[from] Error),
    #[error("give only one of --stateless and --conversational")]
    TwoModes,
    #[error("can't open the file of --used: {0}")]
    Used(#[source] io::Error),
    #[error("can't listen on {0}: {1}")]
    Listen(SocketAddr, #[source] io::Error),
    #[error("can't set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("can't set up metrics: {0}")]
    Metrics(#[from] metrics_exporter_prometheus::BuildError),
    #[error(transparent)]
    Io(#[from] io::Error),
}
