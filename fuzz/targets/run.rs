//! A replayed run gives a request what the executor would have. The lines are the executor's events,
//! in which `$task`, `$context` and `$message` stand for the request's ids, or else a stored run.

#![no_main]

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use a2a_cache::a2a::{A2AError, Message, Part, Role, StreamResponse, Task};
use a2a_cache::a2a_server::{AgentExecutor, ExecutorContext};
use a2a_cache::server::CachedExecutor;
use a2a_cache::{CacheManager, HIT_MARKER};
use a2a_cache_client::Assembler;
use a2a_cache_fuzz::{Shelf, block_on, each, fuzz, golden, json};
use futures::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};

static SHELF: LazyLock<Shelf> = LazyLock::new(Shelf::default);
static CACHE: LazyLock<CacheManager> = LazyLock::new(|| {
    CacheManager::builder().backend(SHELF.clone()).without_memory().build().unwrap()
});

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

struct Script(String);

impl AgentExecutor for Script {
    fn execute(&self, context: ExecutorContext) -> Events {
        let script = self.0.replace("$task", &context.task_id);
        let script = script.replace("$context", &context.context_id);
        let script = script.replace("$message", &context.message.unwrap().message_id);
        stream::iter(each(script.as_bytes()).map(Ok).collect::<Vec<_>>()).boxed()
    }

    fn cancel(&self, _: ExecutorContext) -> Events {
        stream::empty().boxed()
    }
}

fn cached(script: &str) -> CachedExecutor {
    CachedExecutor::stateless("agent", Script(script.into())).cache(&CACHE)
}

/// What a new request gets, less what differs by design: ids, times and the mark of a hit.
async fn answer(executor: impl AgentExecutor, request: &str) -> Value {
    let message = Message::new(Role::User, vec![Part::text("hi")]);
    let context = ExecutorContext {
        message: Some(Message { message_id: format!("message-{request}"), ..message }),
        task_id: format!("task-{request}"),
        context_id: format!("context-{request}"),
        stored_task: None,
        metadata: None,
        user: None,
        service_params: HashMap::new(),
        tenant: None,
    };
    let blank = json!({"id": "", "contextId": "", "status": {"state": ""}});
    let mut task: Task = serde_json::from_value(blank).unwrap();
    let mut assembler = Assembler::default();
    for event in executor.execute(context).collect::<Vec<_>>().await {
        let event = event.unwrap();
        if let StreamResponse::StatusUpdate(update) = &event {
            task.metadata
                .get_or_insert_default()
                .extend(update.metadata.clone().unwrap_or_default());
        }
        match event {
            StreamResponse::Message(message) => {
                task.status.message = Some(message);
                break;
            }
            event => assembler.apply(&mut task, event),
        }
        if task.status.state.is_terminal() {
            break;
        }
    }
    let unmarked = |metadata: Option<HashMap<String, Value>>| -> BTreeMap<_, _> {
        metadata.into_iter().flatten().filter(|(name, _)| name != HIT_MARKER).collect()
    };
    let said = |m: Message| json(&(m.role, m.parts, m.extensions, unmarked(m.metadata)));
    let history = task.history.into_iter().flatten().filter(|message| message.role == Role::Agent);
    let mut artifacts = task.artifacts.unwrap_or_default();
    for artifact in &mut artifacts {
        artifact.artifact_id.clear();
    }
    json!({
        "message": task.status.message.map(said),
        "history": history.map(said).collect::<Vec<_>>(),
        "artifacts": artifacts,
        "metadata": unmarked(task.metadata),
    })
}

fn seeds() -> Vec<String> {
    let message = json!({"messageId": "m", "taskId": "$task", "role": "ROLE_AGENT", "parts": [{"text": "Done.", "metadata": {"for": "$message"}}], "metadata": {"in": ["$context"]}});
    let artifact = json!({"artifactId": "a", "parts": [{"text": "a"}, {"data": {"n": 0.5}}, {"raw": "AP8="}], "metadata": {"of": "$task"}});
    let chunk = json!({"artifactUpdate": {"taskId": "$task", "contextId": "$context", "artifact": artifact, "append": true, "metadata": {"n": 1}}});
    let end = json!({"statusUpdate": {"taskId": "$task", "contextId": "$context", "status": {"state": "TASK_STATE_COMPLETED", "message": message}}});
    let whole = json!({"task": golden::<Value>("server", "js-1.x.expected.json")});
    let chunked = format!("{chunk}\n{chunk}\n{end}");
    block_on(async { answer(cached(&chunked), "first").await });
    let stored: BTreeMap<String, String> = golden("server", "run-1.json");
    let entries = stored.values().filter_map(|text| serde_json::from_str::<Value>(text).ok());
    let scripts = [chunked, whole.to_string(), json!({"message": message}).to_string()];
    entries.map(|stored| stored["entry"].to_string()).chain(SHELF.take()).chain(scripts).collect()
}

async fn check(input: &[u8]) {
    if each::<StreamResponse>(input).next().is_none() {
        SHELF.put(input);
        answer(cached(""), "first").await;
    } else if let Ok(script) = str::from_utf8(input) {
        SHELF.take();
        answer(cached(script), "first").await;
        let live = answer(Script(script.into()), "second").await;
        assert_eq!(answer(cached(script), "second").await, live);
    }
}

fuzz!(seeds, check);
