//! Health, metrics, the dry run's report and purging, on an address of their own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use a2a_cache::command::util::hex_digest;
use a2a_cache::{Mode, Target};
use axum::body::Body;
use axum::response::IntoResponse;
use http::header::{ACCEPT, ALLOW, AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;

use super::advice::Report;
use crate::gateway::http::connections::{Connections, listen};
use crate::gateway::{Gateway, StartError};

const BUCKETS: [f64; 6] = [0.001, 0.01, 0.1, 1.0, 10.0, 100.0];
const MAX_CONNECTIONS: u32 = 64;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);
/// The exporter keeps each sample of a histogram until its next upkeep.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Admin {
    pub address: SocketAddr,
    metrics: PrometheusHandle,
    /// Digests are compared, so that the time which that takes says nothing of the token.
    token_digest: Option<String>,
    is_draining: AtomicBool,
}

fn says(status: StatusCode, text: impl std::fmt::Display) -> Response<Body> {
    (status, format!("{text}\n")).into_response()
}

impl Admin {
    /// Installs the metrics recorder.
    pub(crate) fn bind(
        address: SocketAddr,
        token: Option<&str>,
    ) -> Result<(Arc<Self>, TcpListener), StartError> {
        let listener = listen(address)?;
        let metrics = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder()?;
        let upkeep = metrics.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                upkeep.run_upkeep();
            }
        });
        let (address, token_digest) =
            (listener.local_addr()?, token.map(|it| hex_digest(&[it.trim()])));
        Ok((
            Self { address, metrics, token_digest, is_draining: AtomicBool::new(false) }.into(),
            listener,
        ))
    }

    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener, gateway: Arc<Gateway>) {
        let answer = move |request: Request<Body>| {
            let (this, gateway) = (self.clone(), gateway.clone());
            async move { this.answer(&gateway, request.into_parts().0).await }
        };
        Connections::new(MAX_CONNECTIONS, CLIENT_TIMEOUT).accept(listener, answer).await;
    }

    pub(crate) fn report_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    /// Health ignores the agent and the backend, since restarting the gateway would mend neither.
    async fn answer(&self, gateway: &Gateway, request: Parts) -> Response<Body> {
        match request.uri.path() {
            "/health" | "/ready" if self.is_draining.load(Relaxed) => {
                says(StatusCode::SERVICE_UNAVAILABLE, "draining")
            }
            "/ready" if !gateway.cards.facts.is_ready(gateway).await => {
                says(StatusCode::SERVICE_UNAVAILABLE, "the agent has not given its card yet")
            }
            "/health" | "/ready" => says(StatusCode::OK, "ok"),
            "/metrics" => self.metrics.render().into_response(),
            "/report" => report(gateway, &request),
            "/purge" => self.purge(gateway, &request).await,
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }

    async fn purge(&self, gateway: &Gateway, request: &Parts) -> Response<Body> {
        let Some(digest) = &self.token_digest else {
            return says(
                StatusCode::FORBIDDEN,
                "to purge here, start the gateway with --admin-token",
            );
        };
        let given =
            request.headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
        if !given.is_some_and(|(scheme, it)| {
            scheme.eq_ignore_ascii_case("bearer") && hex_digest(&[it.trim()]) == *digest
        }) {
            let refusal =
                says(StatusCode::UNAUTHORIZED, "give the --admin-token as a bearer token");
            return ([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response();
        } else if request.method != Method::POST {
            return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response();
        }
        let query: Vec<_> =
            url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
                .collect();
        let target = match &query[..] {
            [(kind, name)] if kind != "all" && !name.is_empty() => {
                format!("{kind}:{name}").parse().ok()
            }
            [(kind, _)] if kind == "all" => Some(Target::agent(&gateway.agent)),
            _ => None,
        };
        let Some(target) = target else {
            return says(
                StatusCode::BAD_REQUEST,
                "give one of ?key=KEY, as Cache-Status has it, ?tag=TAG and ?all",
            );
        };
        if crate::store::agent_of(&target).is_some_and(|agent| agent != gateway.agent) {
            return says(
                StatusCode::NOT_FOUND,
                format!("this gateway knows only the agent {}", gateway.agent),
            );
        } else if gateway.cache.mode() == Mode::Replay {
            return says(
                StatusCode::CONFLICT,
                "a replay changes no recording; use `a2a-cache purge`",
            );
        }
        for cache in
            [&gateway.cache].into_iter().chain(gateway.retries.as_ref().map(|it| &it.cache))
        {
            if let Err(error) = cache.aerase(target.clone()).await {
                return says(StatusCode::BAD_GATEWAY, error);
            }
        }
        says(StatusCode::OK, format!("purged {target}"))
    }
}

fn report(gateway: &Gateway, request: &Parts) -> Response<Body> {
    if gateway.cache.mode() != Mode::DryRun {
        return says(StatusCode::NOT_FOUND, "only a dry run has a report; see /metrics");
    }
    let report = Report::new(gateway.findings.counts().clone());
    let accepts_json = request
        .headers
        .get(ACCEPT)
        .is_some_and(|it| it.as_bytes().starts_with(b"application/json"));
    if accepts_json || request.uri.query() == Some("json") {
        ([(CONTENT_TYPE, "application/json")], serde_json::json!(report).to_string())
            .into_response()
    } else {
        report.to_string().into_response()
    }
}
