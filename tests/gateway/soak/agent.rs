//! An agent on the bare SDK, whose answers tell which caller, question and run they are of.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use a2a::{Part, TaskState};
use a2a_cache_tests::echo::{Events, chunk, status};
use a2a_cache_tests::{Process, child, eventually};
use a2a_server::jsonrpc::jsonrpc_router;
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore};
use axum::routing::get;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::stream::{self, StreamExt};
use serde_json::json;

const ADDRESS: &str = "SOAK_AGENT_ADDRESS";
const CHUNKS: usize = 4;

/// The time since 1970, on the clock that the processes share. A run is named by its start.
pub(super) fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

/// The chunks of an answer, which are 4 KB together.
pub(super) fn answer(run: u64, authorization: &str, question: &str) -> [String; CHUNKS] {
    std::array::from_fn(|index| format!("{run} {authorization} {question} {index:.<1000}"))
}

struct Answers;

impl AgentExecutor for Answers {
    fn execute(&self, context: ExecutorContext) -> Events {
        let run = u64::try_from(now().as_nanos()).unwrap();
        let question = context.message.as_ref().and_then(|message| message.text()).unwrap();
        let chunks = answer(run, &context.service_params["authorization"][0], question);
        let mut events = vec![status(&context, TaskState::Working, "")];
        for (index, text) in chunks.into_iter().enumerate() {
            events.push(chunk(&context, "answer", vec![Part::text(text)], index > 0));
        }
        events.push(status(&context, TaskState::Completed, ""));
        let paced = async |event| {
            tokio::time::sleep(Duration::from_millis(10)).await;
            Ok(event)
        };
        stream::iter(events).then(paced).boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        stream::iter([Ok(status(&context, TaskState::Canceled, ""))]).boxed()
    }
}

/// Runs the calling test in a new process, where it must call [`serve`].
pub(super) fn start(address: &str) -> Process {
    let process = Process(child().env(ADDRESS, address).stdout(Stdio::null()).spawn().unwrap());
    eventually(|| std::net::TcpStream::connect(address).is_ok());
    process
}

#[tokio::main]
pub(super) async fn serve() {
    let address = std::env::var(ADDRESS).unwrap();
    let card = json!({
        "name": "soak", "description": "Answers.", "version": "1", "capabilities": {"streaming": true},
        "supportedInterfaces": [{"url": format!("http://{address}/rpc"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "defaultInputModes": ["text/plain"], "defaultOutputModes": ["text/plain"], "skills": [],
    });
    let handler = DefaultRequestHandler::new(Answers, InMemoryTaskStore::new());
    let router = Router::new()
        .nest("/rpc", jsonrpc_router(Arc::new(handler)))
        .route("/.well-known/agent-card.json", get(Json(card)));
    let listener = tokio::net::TcpListener::bind(address).await.unwrap();
    axum::serve(listener.tap_io(|tcp| _ = tcp.set_nodelay(true)), router).await.unwrap();
}
