//! The agent that the official compatibility kit expects, on the bare SDK or on `Replica`.
//! It listens on a free port of loopback, and prints its URL.
//!
//! `kit_agent sdk` or `kit_agent replica [--redis URL]`

use std::sync::Arc;
use std::time::Duration;

use a2a::{A2AError, AgentCard, Message, Part, Role, StreamResponse};
use a2a_cache::server::{Callers, RedisTaskStore, Replica, ReplicaBuilder};
use a2a_server::agent_card::agent_card_router;
use a2a_server::jsonrpc::jsonrpc_router;
use a2a_server::rest::rest_router;
use a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore, StaticAgentCard,
};
use axum::Router;
use axum::serve::ListenerExt;
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};

/// Twice the time for which the kit waits on a stream.
const LONG_WORK: Duration = Duration::from_secs(4);

#[derive(Clone)]
enum Step {
    Status(&'static str, Option<&'static str>),
    Chunk { part: Value, append: bool, last: bool },
    Reply(&'static str),
    Pause,
}

const WORKING: Step = Step::Status("WORKING", None);
const COMPLETED: Step = Step::Status("COMPLETED", None);

/// The kit names the scenario that it wants at the start of a message's id.
fn scenario(message_id: &str) -> Vec<Step> {
    let text = |text| json!({"text": text});
    let file =
        |key: &str, value| json!({key: value, "filename": "output.txt", "mediaType": "text/plain"});
    let artifact = |part| vec![WORKING, Step::Chunk { part, append: false, last: true }, COMPLETED];
    let chunk = |words, last| Step::Chunk { part: text(words), append: last, last };
    let scenarios = [
        ("tck-artifact-text", artifact(text("Generated text content"))),
        ("tck-artifact-file-url", artifact(file("url", "https://example.com/output.txt"))),
        ("tck-artifact-file", artifact(file("raw", "aGVsbG8="))),
        ("tck-artifact-data", artifact(json!({"data": {"key": "value", "count": 42}}))),
        ("tck-message-response", vec![Step::Reply("Direct message response")]),
        ("tck-input-required", vec![Step::Status("INPUT_REQUIRED", None)]),
        ("tck-reject-task", vec![Step::Status("REJECTED", Some("rejected"))]),
        ("tck-stream-001", artifact(text("Stream hello from TCK"))),
        ("tck-stream-002", vec![COMPLETED]),
        ("tck-stream-003", artifact(text("Stream task lifecycle"))),
        ("tck-stream-ordering-001", artifact(text("Ordered output"))),
        ("tck-stream-artifact-text", artifact(text("Streamed text content"))),
        ("tck-stream-artifact-file", artifact(file("raw", "aGVsbG8="))),
        (
            "tck-stream-artifact-chunked",
            vec![WORKING, chunk("chunk-1 ", false), chunk("chunk-2", true), COMPLETED],
        ),
        ("test-resubscribe-message-id", vec![WORKING, Step::Pause, COMPLETED]),
    ];
    let named = scenarios.into_iter().find(|(prefix, _)| message_id.starts_with(prefix));
    named
        .map_or_else(|| vec![Step::Status("COMPLETED", Some("Hello from TCK"))], |(_, steps)| steps)
}

impl Step {
    async fn take(self, (task_id, context_id): (String, String)) -> Option<StreamResponse> {
        let message = |text| Message {
            context_id: Some(context_id.clone()),
            ..Message::new(Role::Agent, vec![Part::text(text)])
        };
        let event = match self {
            Self::Status(state, text) => json!({"statusUpdate": {
                "taskId": task_id,
                "contextId": context_id,
                "status": {"state": format!("TASK_STATE_{state}"), "message": text.map(message)},
            }}),
            Self::Chunk { part, append, last } => json!({"artifactUpdate": {
                "taskId": task_id,
                "contextId": context_id,
                "artifact": {"artifactId": "output", "parts": [part]},
                "append": append,
                "lastChunk": last,
            }}),
            Self::Reply(text) => json!({"message": message(text)}),
            Self::Pause => {
                tokio::time::sleep(LONG_WORK).await;
                return None;
            }
        };
        Some(serde_json::from_value(event).unwrap())
    }
}

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

fn play(steps: Vec<Step>, context: &ExecutorContext) -> Events {
    let ids = context.task_info();
    stream::iter(steps).filter_map(move |step| step.take(ids.clone())).map(Ok).boxed()
}

struct Scenarios;

impl AgentExecutor for Scenarios {
    fn execute(&self, context: ExecutorContext) -> Events {
        play(scenario(context.message.as_ref().map_or("", |message| &message.message_id)), &context)
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        play(vec![Step::Status("CANCELED", None)], &context)
    }
}

fn card(url: &str) -> serde_json::Result<AgentCard> {
    let interface = |path, binding| json!({"url": format!("{url}/{path}"), "protocolBinding": binding, "protocolVersion": "1.0"});
    serde_json::from_value(json!({
        "name": "kit agent",
        "description": "Plays the scenarios of the compatibility kit.",
        "version": "1.0.0",
        // The kit's push tests name an outside host.
        "capabilities": {"streaming": true, "pushNotifications": false},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "supportedInterfaces": [interface("rpc", "JSONRPC"), interface("rest", "HTTP+JSON")],
        "skills": [{"id": "play", "name": "Play", "description": "Plays a scenario.", "tags": ["test"]}],
    }))
}

/// Input modes are not enforced: the kit's `CORE-SEND-003` fails an agent that refuses a media type.
fn configured(handler: DefaultRequestHandler, card: &AgentCard) -> DefaultRequestHandler {
    handler.with_capabilities(card.capabilities.clone())
}

fn on_sdk(card: AgentCard) -> Router {
    let handler = DefaultRequestHandler::new(Scenarios, InMemoryTaskStore::new());
    let handler = Arc::new(configured(handler, &card));
    agent_card_router(Arc::new(StaticAgentCard::new(card)))
        .nest_service("/rpc", jsonrpc_router(handler.clone()))
        .nest_service("/rest", rest_router(handler))
}

fn replica(card: &AgentCard) -> ReplicaBuilder {
    Replica::builder(Scenarios, Callers::anonymous()).configure(|sdk| configured(sdk, card))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let card = card(&url)?;
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let router = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["sdk"] => on_sdk(card),
        ["replica"] => replica(&card).build().router(card),
        ["replica", "--redis", redis] => {
            replica(&card).store("kit", RedisTaskStore::new(redis)?).build().router(card)
        }
        _ => anyhow::bail!("usage: kit_agent sdk | kit_agent replica [--redis URL]"),
    };
    println!("listening on {url}");
    Ok(axum::serve(listener.tap_io(|tcp| _ = tcp.set_nodelay(true)), router).await?)
}
