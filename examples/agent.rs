//! An agent that can run as replicas. It streams a message back word by word, and caches its runs.
//! Prometheus can read `/metrics`. On SIGTERM or Ctrl-C it lets its running tasks finish.
//!
//! `cargo run --example agent --features server -- --listen 127.0.0.1:8080 [--redis URL] [--name NAME]`

use std::net::SocketAddr;
use std::time::Duration;

use a2a_cache::CacheManager;
use a2a_cache::a2a::{
    A2AError, AgentCard, Artifact, Message, Part, Role, StreamResponse, TaskArtifactUpdateEvent,
    TaskState, TaskStatus, TaskStatusUpdateEvent, new_artifact_id,
};
use a2a_cache::a2a_server::{AgentExecutor, ExecutorContext};
use a2a_cache::server::{CachedExecutor, Callers, RedisTaskStore, Replica};
use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use clap::Parser;
use futures::stream::{self, BoxStream, StreamExt};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::json;

/// A stand-in for the time that a model takes to write a word.
const PACE: Duration = Duration::from_millis(50);
/// How long running tasks get at a shutdown. Kubernetes kills a process after 30 s.
const GRACE: Duration = Duration::from_secs(20);

#[derive(Parser)]
struct Options {
    /// The address to serve on.
    #[arg(long)]
    listen: SocketAddr,
    /// Where replicas share their tasks and cached runs. Without it, both are kept in memory.
    #[arg(long)]
    redis: Option<String>,
    /// Replicas with one name are one agent. Other agents on the same Redis share nothing with it.
    #[arg(long, default_value = "reciter")]
    name: String,
}

struct Reciter;

fn status(context: &ExecutorContext, state: TaskState, text: Option<&str>) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    let message = text.map(|text| Message::new(Role::Agent, vec![Part::text(text)]));
    let status = TaskStatus { state, message, timestamp: None };
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id,
        context_id,
        status,
        metadata: None,
    })
}

fn chunks(context: &ExecutorContext, words: &[&str]) -> Vec<StreamResponse> {
    let artifact_id = new_artifact_id();
    let chunk = |(number, word): (usize, &&str)| {
        let parts =
            vec![Part::text(if number == 0 { (*word).to_owned() } else { format!(" {word}") })];
        let (name, description, metadata, extensions) = Default::default();
        StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
            task_id: context.task_id.clone(),
            context_id: context.context_id.clone(),
            artifact: Artifact {
                artifact_id: artifact_id.clone(),
                name,
                description,
                parts,
                metadata,
                extensions,
            },
            append: Some(number > 0),
            last_chunk: Some(number + 1 == words.len()),
            metadata: None,
        })
    };
    words.iter().enumerate().map(chunk).collect()
}

impl AgentExecutor for Reciter {
    fn execute(
        &self,
        context: ExecutorContext,
    ) -> BoxStream<'static, Result<StreamResponse, A2AError>> {
        eprintln!("running {}", context.task_id);
        let parts = context.message.iter().flat_map(|message| &message.parts);
        let words: Vec<_> =
            parts.filter_map(Part::as_text).flat_map(str::split_whitespace).collect();
        if words.is_empty() {
            return stream::iter([Ok(status(
                &context,
                TaskState::InputRequired,
                Some("What shall I say?"),
            ))])
            .boxed();
        }
        // An agent with a model would report its tokens, and a hit counts them as saved.
        a2a_cache::spent("words", u32::try_from(words.len()).map_or(0.0, f64::from));
        let paced = stream::iter(chunks(&context, &words)).then(async |chunk| {
            tokio::time::sleep(PACE).await;
            chunk
        });
        let [start, end] = [TaskState::Working, TaskState::Completed]
            .map(|state| stream::iter([status(&context, state, None)]));
        start.chain(paced).chain(end).map(Ok).boxed()
    }

    fn cancel(
        &self,
        context: ExecutorContext,
    ) -> BoxStream<'static, Result<StreamResponse, A2AError>> {
        eprintln!("stopped {}", context.task_id);
        stream::iter([Ok(status(&context, TaskState::Canceled, None))]).boxed()
    }
}

fn card(name: &str, url: &str) -> serde_json::Result<AgentCard> {
    let interface = |path, binding| json!({"url": format!("{url}/{path}"), "protocolBinding": binding, "protocolVersion": "1.0"});
    serde_json::from_value(json!({
        "name": name,
        "description": "Says a message back, a word at a time.",
        "version": "1.0.0",
        "capabilities": {"streaming": true},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "supportedInterfaces": [interface("rpc", "JSONRPC"), interface("rest", "HTTP+JSON")],
        "skills": [{"id": "recite", "name": "Recite", "description": "Repeats a text.", "tags": ["text"]}],
    }))
}

fn metrics() -> anyhow::Result<Router> {
    let prometheus = PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0, 100.0])?
        .install_recorder()?;
    let upkeep = prometheus.clone();
    a2a_cache::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    Ok(Router::new().route("/metrics", get(async move || prometheus.render())))
}

/// Listens from now on for the signal that asks the process to end.
fn termination() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut signal = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut signal = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = signal.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let metrics = metrics()?;

    let executor = CachedExecutor::stateless(&options.name, Reciter);
    let callers = Callers::by_bearer_token().or_anonymous();
    let mut replica = Replica::builder(executor, callers).name(&options.name);
    if let Some(url) = &options.redis {
        CacheManager::from_url(url)?.install();
        replica = replica.store(&options.name, RedisTaskStore::new(url)?);
    }
    let replica = replica.build();

    let listener = tokio::net::TcpListener::bind(options.listen).await?;
    let url = format!("http://{}", listener.local_addr()?);
    let app = replica.router(card(&options.name, &url)?).merge(metrics);
    let terminated = termination()?;
    println!("listening on {url}");
    let server = axum::serve(listener.tap_io(|tcp| _ = tcp.set_nodelay(true)), app);
    a2a_cache::spawn(server.into_future());
    terminated.await;
    replica.shutdown(GRACE).await;
    // Time to send the last answers. Waiting for every connection would wait for a caller who never reads.
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(())
}
