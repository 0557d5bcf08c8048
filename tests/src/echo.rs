//! An agent on the official Rust SDK that behaves as those in `tests/interop/` do.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a::{
    A2AError, Artifact, Message, Part, Role, StreamResponse, Task, TaskArtifactUpdateEvent,
    TaskState, TaskStatus, TaskStatusUpdateEvent,
};
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore, RequestHandler,
};
use axum::extract::{ConnectInfo, Request};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::json;
use tokio::net::TcpListener;

use crate::Runs;

/// The bearer token that every test agent accepts.
pub const TOKEN: &str = "interop-token";

/// What an executor returns.
pub type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

/// An event that puts the context's task in `state`, with `text` as its message unless that is empty.
#[must_use]
pub fn status(context: &ExecutorContext, state: TaskState, text: &str) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    let message = Message {
        task_id: Some(task_id.clone()),
        context_id: Some(context_id.clone()),
        ..Message::new(Role::Agent, vec![Part::text(text)])
    };
    let status =
        TaskStatus { state, message: Some(message).filter(|_| !text.is_empty()), timestamp: None };
    StreamResponse::StatusUpdate(TaskStatusUpdateEvent {
        task_id,
        context_id,
        status,
        metadata: None,
    })
}

/// An event that starts the artifact `id`, or appends to it.
#[must_use]
pub fn chunk(
    context: &ExecutorContext,
    id: &str,
    parts: Vec<Part>,
    append: bool,
) -> StreamResponse {
    let (task_id, context_id) = context.task_info();
    let artifact = Artifact {
        artifact_id: id.into(),
        name: None,
        description: None,
        parts,
        metadata: None,
        extensions: None,
    };
    let (append, last_chunk, metadata) = (Some(append), None, None);
    StreamResponse::ArtifactUpdate(TaskArtifactUpdateEvent {
        task_id,
        context_id,
        artifact,
        append,
        last_chunk,
        metadata,
    })
}

/// Echoes a message word by word. `msg`, `ask`, `slow`, `soon` and `boom` do as their names say.
#[derive(Clone, Debug, Default)]
pub struct Echo {
    /// Its runs.
    pub runs: Runs,
}

impl AgentExecutor for Echo {
    fn execute(&self, context: ExecutorContext) -> Events {
        self.runs.tick();
        let message = context.message.clone().unwrap();
        let text = message.text().unwrap_or_default();
        let task = context.stored_task.clone().unwrap_or_else(|| Task {
            id: context.task_id.clone(),
            context_id: context.context_id.clone(),
            status: TaskStatus { state: TaskState::Submitted, message: None, timestamp: None },
            artifacts: None,
            history: Some(vec![message.clone()]),
            metadata: None,
        });
        let start = [StreamResponse::Task(task), status(&context, TaskState::Working, "")];
        let (pause, rest) = match text {
            "msg" => {
                let reply = Message::new(Role::Agent, vec![Part::text("direct reply")]);
                return stream::iter([Ok(StreamResponse::Message(reply))]).boxed();
            }
            "boom" => return stream::iter([Err(A2AError::internal("boom"))]).boxed(),
            "ask" => (0, vec![status(&context, TaskState::InputRequired, "Which colour?")]),
            _ => {
                let words = text.split_whitespace().enumerate();
                let mut rest: Vec<_> = words
                    .map(|(n, word)| chunk(&context, "echo", vec![Part::text(word)], n > 0))
                    .collect();
                let others: Vec<_> =
                    message.parts.iter().filter(|part| part.as_text().is_none()).cloned().collect();
                rest.extend((!others.is_empty()).then(|| chunk(&context, "parts", others, false)));
                rest.push(status(&context, TaskState::Completed, "Done."));
                (
                    [("slow", 60_000), ("soon", 700)]
                        .iter()
                        .find(|(word, _)| *word == text)
                        .map_or(0, |slow| slow.1),
                    rest,
                )
            }
        };
        let later = stream::once(async move {
            if pause > 0 {
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
            stream::iter(rest)
        });
        stream::iter(start).chain(later.flatten()).map(Ok).boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        stream::iter([Ok(status(&context, TaskState::Canceled, ""))]).boxed()
    }
}

/// A server on loopback, which lasts as long as its runtime.
#[derive(Clone, Debug)]
pub struct Served {
    /// Its base URL.
    pub url: String,
    /// The HTTP requests so far.
    pub requests: Runs,
    /// The connections that they came on.
    pub connections: Arc<Mutex<HashSet<SocketAddr>>>,
}

impl Served {
    /// Serves [`Echo`] with the SDK's own handler and store.
    pub async fn echo() -> Self {
        Self::handler(DefaultRequestHandler::new(Echo::default(), InMemoryTaskStore::new())).await
    }

    /// Serves a card, and `handler` at `/rpc` and `/rest` to callers who have [`TOKEN`].
    pub async fn handler(handler: impl RequestHandler) -> Self {
        let handler = Arc::new(handler);
        let guard = from_fn(async |request: Request, next: Next| {
            let is_known = request
                .headers()
                .get("authorization")
                .is_some_and(|value| *value == format!("Bearer {TOKEN}"));
            if is_known { Ok(next.run(request).await) } else { Err(StatusCode::UNAUTHORIZED) }
        });
        Self::start(|url| {
            let interface = |path, binding| json!({"url": format!("{url}/{path}"), "protocolBinding": binding, "protocolVersion": "1.0"});
            let card = json!({
                "name": "echo", "version": "1", "capabilities": {"streaming": true},
                "supportedInterfaces": [interface("rpc", "JSONRPC"), interface("rest", "HTTP+JSON")],
                "skills": [{"id": "echo", "name": "Echo", "description": "Repeats a message.", "tags": []}],
            });
            Router::new()
                .nest("/rpc", a2a_server::jsonrpc::jsonrpc_router(handler.clone()))
                .nest("/rest", a2a_server::rest::rest_router(handler))
                .layer(guard)
                .route("/.well-known/agent-card.json", get(Json(card)))
        })
        .await
    }

    /// Serves the router that `make` makes from the base URL.
    pub async fn start(make: impl FnOnce(&str) -> Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let served = Self { url, requests: Runs::default(), connections: Arc::default() };
        let counters = served.clone();
        let count = from_fn(
            move |ConnectInfo(from): ConnectInfo<SocketAddr>, request: Request, next: Next| {
                counters.requests.tick();
                counters.connections.lock().unwrap().insert(from);
                next.run(request)
            },
        );
        let service =
            make(&served.url).layer(count).into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(
            axum::serve(listener.tap_io(|tcp| _ = tcp.set_nodelay(true)), service).into_future(),
        );
        served
    }
}
