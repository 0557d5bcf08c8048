//! The gateway's life: it starts, serves until a signal comes, and drains.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use a2a_cache::Mode;
use axum::body::Body;
use futures_util::future::OptionFuture;
use http::{Request, Response};
use tokio::time::timeout;

use super::http::connections::{Connections, listen};
use super::pipeline::hop;
use super::report::admin::Admin;
use super::report::log::Log;
use super::retries::Retries;
use super::{Gateway, Options, StartError};

pub(crate) async fn until_stopped(
    options: Options,
    cache_url: Option<&str>,
    namespace: &str,
    log: &Arc<Log>,
) -> Result<(), StartError> {
    let mut signals = Signals::new()?;
    let listener = listen(options.listen)?;
    let bound = listener.local_addr()?;
    // Metrics must be installed before the cache registers its own.
    let admin = options.admin.map(Admin::start).transpose()?;
    let connections = Connections::new(options.max_connections.get(), options.client_timeout);
    let (drain, is_stateless) = (options.drain, options.stateless);
    let gateway = Arc::new(Gateway::new(options, cache_url, namespace, bound)?);

    print(&start_up_line(&gateway, is_stateless, bound));
    if let Some(admin) = &admin {
        print(&format!("Health and metrics are on http://{}", admin.address));
    }
    let shared = (gateway.clone(), log.clone());
    let answer = move |request| answer(shared.0.clone(), shared.1.clone(), request);
    tokio::select! {
        _ = connections.accept(listener, answer) => {}
        () = signals.next() => {}
    }

    if let Some(admin) = &admin {
        admin.report_draining();
    }
    let drained = async {
        connections.drain().await;
        gateway.runs.close();
        gateway.runs.wait().await;
    };
    let is_drained = tokio::select! {
        outcome = timeout(drain, drained) => outcome.is_ok(),
        () = signals.next() => false,
    };
    if !is_drained {
        tracing::warn!("stopping with requests still open");
    }
    let outcomes = OptionFuture::from(gateway.retries.as_deref().map(Retries::close)).await;
    if let Err(error) = gateway.cache.aclose().await.and(outcomes.unwrap_or(Ok(()))) {
        tracing::warn!(%error, "the cache did not close cleanly");
    }
    log.write_out();
    print(&gateway.cache.stats().to_string());
    let retries = gateway.retries.as_deref().and_then(Retries::summary);
    retries.or_else(|| gateway.repeats.summary()).inspect(|line| print(line));
    Ok(())
}

async fn answer(gateway: Arc<Gateway>, log: Arc<Log>, request: Request<Body>) -> Response<Body> {
    let mut line = log.begin(&request);
    gateway.activity.note_request();
    let mut response = hop::answer(&gateway, request).await;
    gateway.address.relocate(gateway.upstream.url(), response.headers_mut());
    line.answered(&response);
    response
}

fn start_up_line(gateway: &Gateway, is_stateless: bool, bound: SocketAddr) -> String {
    let doing = match gateway.cache.mode() {
        Mode::Normal => "Answers are cached.",
        Mode::Record => "Answers are recorded.",
        Mode::Replay => "Answers are replayed from their recordings.",
        Mode::DryRun if is_stateless => "This is a dry run, as A2A_CACHE_MODE asks.",
        _ => {
            "This is a dry run, which only counts what would hit: an agent may have effects or \
             remember conversations. If yours does neither, add --stateless."
        }
    };
    let retries = match gateway.retries.as_deref().map(Retries::is_shared) {
        Some(true) => " A retried send runs once.",
        Some(false) => {
            " A retried send runs once, if it comes to this process; with Redis in --url, to any."
        }
        None => "",
    };
    let upstream = gateway.upstream.url().origin().ascii_serialization();
    format!("{doing}{retries} The gateway to {upstream} is listening on http://{bound}")
}

/// A closed output must not stop the gateway, as it would with `println!`.
fn print(text: &str) {
    _ = writeln!(io::stdout(), "{}", text.trim_end());
}

/// SIGTERM and Ctrl-C.
#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
