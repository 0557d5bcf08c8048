//! An agent with effects, on the bare SDK, and its callers.
//!
//! | The text | The agent | Its marker |
//! |---|---|---|
//! | `read 7` | says how often order 7 has been written | tags it `order:7` |
//! | `write 7` | writes it, and says the same | invalidates `order:7` |
//! | `mark 7 {…}` | the same | is that JSON |
//! | `ask 7` | asks for input | |
//!
//! With ` slowly` at the end, it then waits for its gate.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a::{Part, StreamResponse, TaskState};
use a2a_cache_tests::echo::{Events, chunk, status};
use a2a_cache_tests::{Gate, Gateway, Runs};
use a2a_server::jsonrpc::jsonrpc_router;
use a2a_server::rest::rest_router;
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore};
use axum::routing::get;
use axum::{Json, Router};
use futures::stream::{self, StreamExt};
use serde_json::{Value, json};

use crate::plain::{CARD, card, client, serve};
use crate::scripted::{BLOCKING, Reply};

#[derive(Clone, Default)]
pub(crate) struct Shop {
    pub runs: Runs,
    pub gate: Gate,
    /// How long each run takes after its effect.
    pub pace: Duration,
    /// For each order, the ids of the messages that wrote it.
    pub writes: Arc<Mutex<HashMap<String, Vec<String>>>>,
    /// The ids of all the messages that it has got.
    pub seen: Arc<Mutex<HashSet<String>>>,
}

impl AgentExecutor for Shop {
    fn execute(&self, context: ExecutorContext) -> Events {
        let message = context.message.as_ref().unwrap();
        let text = message.text().unwrap();
        let words: Vec<_> = text.trim_end_matches(" slowly").splitn(3, ' ').collect();
        let (verb, tags) = (words[0], [format!("order:{}", words[1])]);
        let mut writes = self.writes.lock().unwrap();
        let ids = writes.entry(words[1].into()).or_default();
        let (state, marker) = match verb {
            "read" => (TaskState::Completed, json!({"tags": tags})),
            "write" => (TaskState::Completed, json!({"invalidates": tags})),
            "mark" => (TaskState::Completed, serde_json::from_str(words[2]).unwrap()),
            _ => (TaskState::InputRequired, json!({})),
        };
        ids.extend(matches!(verb, "write" | "mark").then(|| message.message_id.clone()));
        self.seen.lock().unwrap().insert(message.message_id.clone());
        self.runs.tick();

        let mut answer = chunk(&context, "answer", vec![Part::text(ids.len().to_string())], false);
        if let StreamResponse::ArtifactUpdate(update) = &mut answer {
            update.artifact.metadata = Some([("a2a-cache".to_owned(), marker)].into());
        }
        let rest = [answer, status(&context, state, "")];
        let (gate, pace) = (text.ends_with(" slowly").then(|| self.gate.clone()), self.pace);
        let later = stream::once(async move {
            tokio::time::sleep(pace).await;
            if let Some(gate) = gate {
                gate.pass().await;
            }
            stream::iter(rest)
        });
        stream::iter([status(&context, TaskState::Working, "")])
            .chain(later.flatten())
            .map(Ok)
            .boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        stream::iter([Ok(status(&context, TaskState::Canceled, ""))]).boxed()
    }
}

impl Shop {
    pub(crate) async fn start() -> (Self, String) {
        let shop = Self::default();
        (shop.clone(), serve_agent(shop).await)
    }
}

/// Over both bindings.
pub(crate) async fn serve_agent(executor: impl AgentExecutor) -> String {
    let handler = Arc::new(DefaultRequestHandler::new(executor, InMemoryTaskStore::new()));
    serve(|url| {
            let mut card = card(&format!("{url}/rpc"), "1");
            let rest = json!({"url": format!("{url}/rest"), "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"});
            card["supportedInterfaces"].as_array_mut().unwrap().push(rest);
            Router::new()
                .nest("/rpc", jsonrpc_router(handler.clone()))
                .nest("/rest", rest_router(handler))
                .route(CARD, get(Json(card)))
        })
        .await
}

/// A send that can be made again.
#[derive(Clone)]
pub(crate) struct Order {
    pub params: Value,
    pub headers: Vec<(&'static str, String)>,
}

pub(crate) fn order(caller: &str, text: &str) -> Order {
    Order {
        params: crate::counting::params(text),
        headers: vec![("authorization", format!("Bearer {caller}"))],
    }
}

impl Order {
    /// With one more field in its message.
    pub(crate) fn with(mut self, field: &str, value: &Value) -> Self {
        self.params["message"][field] = value.clone();
        self
    }

    pub(crate) fn at_once(mut self) -> Self {
        self.params["configuration"] = json!({"returnImmediately": true});
        self
    }

    pub(crate) fn keyed(mut self, key: &str) -> Self {
        self.headers.push(("idempotency-key", key.into()));
        self
    }

    /// A request of the same caller.
    pub(crate) fn post(&self, url: &str, body: &Value) -> reqwest::RequestBuilder {
        let request = client().post(url).header("a2a-version", "1.0").json(body);
        self.headers.iter().fold(request, |it, (name, value)| it.header(*name, value))
    }

    pub(crate) fn call(
        &self,
        origin: &str,
        method: &str,
        params: &Value,
    ) -> reqwest::RequestBuilder {
        self.post(
            &format!("{origin}/rpc"),
            &json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
        )
    }

    pub(crate) fn send_as(
        &self,
        gateway: &Gateway,
        method: &str,
    ) -> impl Future<Output = Reply> + use<> {
        Reply::to(self.call(&gateway.url, method, &self.params))
    }

    pub(crate) fn send(&self, gateway: &Gateway) -> impl Future<Output = Reply> + use<> {
        self.send_as(gateway, BLOCKING)
    }
}

/// Starting a process blocks, and the agent has to answer meanwhile.
pub(crate) fn gateway(upstream: &str, flags: &[&str]) -> Gateway {
    tokio::task::block_in_place(|| Gateway::start(upstream, flags))
}
