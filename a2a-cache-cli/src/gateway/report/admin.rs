//! Health and Prometheus metrics, on an address of their own.

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Body;
use axum::response::IntoResponse;
use http::{Request, Response, StatusCode};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::gateway::StartError;
use crate::gateway::http::connections::{Connections, listen};

const BUCKETS: [f64; 6] = [0.001, 0.01, 0.1, 1.0, 10.0, 100.0];
const MAX_CONNECTIONS: u32 = 64;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// The exporter keeps each sample of a histogram until its next upkeep.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Admin {
    pub address: SocketAddr,
    metrics: PrometheusHandle,
    is_draining: AtomicBool,
}

impl Admin {
    /// Installs the metrics recorder, and serves for as long as the runtime lives.
    pub(crate) fn start(address: SocketAddr) -> Result<Arc<Self>, StartError> {
        let listener = listen(address)?;
        let metrics = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
        let upkeep = metrics.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                upkeep.run_upkeep();
            }
        });
        let address = listener.local_addr()?;
        let admin = Arc::new(Self { address, metrics, is_draining: AtomicBool::new(false) });
        let served = admin.clone();
        let answer = move |request: Request<Body>| ready(served.answer(request.uri().path()));
        tokio::spawn(async move {
            Connections::new(MAX_CONNECTIONS, CLIENT_TIMEOUT).accept(listener, answer).await
        });
        Ok(admin)
    }

    pub(crate) fn report_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    /// Health ignores the agent and the backend, since restarting the gateway would mend neither.
    fn answer(&self, path: &str) -> Response<Body> {
        match path {
            "/health" if self.is_draining.load(Relaxed) => {
                (StatusCode::SERVICE_UNAVAILABLE, "draining\n").into_response()
            }
            "/health" => "ok\n".into_response(),
            "/metrics" => self.metrics.render().into_response(),
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }
}
