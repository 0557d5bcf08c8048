//! The gateway's life: it starts, serves until a signal comes, and drains.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use a2a_cache::Mode;
use axum::body::Body;
use futures_util::future::OptionFuture;
use http::{Request, Response};
use serde_json::json;
use tokio::time::timeout;

use super::http::connections::{Connections, listen};
use super::pipeline::hop;
use super::report::admin::Admin;
use super::report::advice::Report;
use super::report::log::Log;
use super::report::outcome::{Details, add_cache_status};
use super::retries::Retries;
use super::{Gateway, Options, StartError};

const LAST_WORDS: Duration = Duration::from_secs(2);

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
    let admin = options
        .admin
        .map(|address| Admin::bind(address, options.admin_token.as_deref()))
        .transpose()?;
    let connections = Connections::new(options.max_connections.get(), options.client_timeout);
    let (drain, has_a_mode) = (options.drain, options.stateless || options.conversational);
    let gateway = Arc::new(Gateway::new(options, cache_url, namespace, bound)?);

    let admin = admin.map(|(admin, listener)| {
        tokio::spawn(admin.clone().serve(listener, gateway.clone()));
        admin
    });
    let (doing, url) = (start_up_line(&gateway, has_a_mode), format!("http://{bound}"));
    let admin_url = admin.as_ref().map(|admin| format!("http://{}", admin.address));
    if log.is_json {
        print(&json!({"message": doing, "url": url, "admin": admin_url}).to_string());
    } else {
        print(&format!("{doing} is listening on {url}"));
        admin_url.inspect(|url| print(&format!("Health and metrics are on {url}")));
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
    let marks =
        OptionFuture::from(gateway.conversations.as_ref().map(|it| it.cache.aclose())).await;
    for error in [outcomes, marks, Some(gateway.cache.aclose().await)]
        .into_iter()
        .flatten()
        .filter_map(Result::err)
    {
        tracing::warn!(%error, "the cache did not close cleanly");
    }
    // Nobody may be reading the log or the output, and a write to a full pipe never returns.
    std::thread::spawn(|| {
        std::thread::sleep(LAST_WORDS);
        std::process::exit(0)
    });
    log.write_out();
    let (stats, is_dry_run) = (gateway.cache.stats(), gateway.cache.mode() == Mode::DryRun);
    let report = is_dry_run.then(|| Report::new(gateway.findings.counts().clone()));
    gateway.retries.as_deref().and_then(Retries::summary).inspect(|line| print(&log.styled(line)));
    if log.is_json {
        print(&json!({"stats": stats, "report": report}).to_string());
    } else {
        print(&format!("{stats}\n\n{}", report.map(|it| it.to_string()).unwrap_or_default()));
    }
    Ok(())
}

async fn answer(gateway: Arc<Gateway>, log: Arc<Log>, request: Request<Body>) -> Response<Body> {
    let line = log.begin(&request);
    gateway.activity.note_request();
    let mut response = hop::answer(&gateway, request).await;
    gateway.address.relocate(gateway.upstream.url(), response.headers_mut());
    gateway.used.note(response.extensions().get::<Details>().and_then(|it| it.key.as_ref()));
    add_cache_status(&mut response);
    line.answered(response, gateway.size_limit).await
}

fn start_up_line(gateway: &Gateway, has_a_mode: bool) -> String {
    let doing = match gateway.cache.mode() {
        Mode::Normal if gateway.conversations.is_none() => "Answers are cached.",
        Mode::Normal if gateway.has_backend => "First turns are cached.",
        Mode::Normal => {
            "First turns are cached. Conversations are known only to this process; with --url, to replicas and after a restart."
        }
        Mode::Record => "Answers are recorded.",
        Mode::Replay => "Answers are replayed from their recordings.",
        Mode::DryRun if gateway.retries.is_some() && !has_a_mode => {
            "No answer is cached; the report at the end says what would hit."
        }
        Mode::DryRun if has_a_mode => "This is a dry run, as A2A_CACHE_MODE asks.",
        _ => {
            "This is a dry run, which changes no answer. Its report, at the end and at /report on --admin, names the flags to add."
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
    format!("{doing}{retries} The gateway to {upstream}")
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
