//! Runs that a seed generates, and the ways in which the official SDKs add up their events.

use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};

/// JSON that changes if it is parsed and written again. A run holds `{"exact": n}` in its place.
const EXACT: [&str; 3] = [
    r#"{"pier":4,"leaves":"9:00","arrives":"9:40"}"#,
    r#"{"z":12345678901234567.89,"y":1.50,"x":1e3}"#,
    r#"{"b":[{"d":null,"c":-0.0}],"a":"\u00e9\/"}"#,
];
const WORDS: [&str; 6] = ["At ", "nine.", "a \"quote\"\n", "données ⛴", "data: x\n\n", "task"];

/// A version of the protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    /// 1.0.
    Current,
    /// 0.3, over JSON-RPC.
    Legacy,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Legacy { "0.3" } else { "1.0" })
    }
}

impl Version {
    /// 0.3, or else 1.0.
    #[must_use]
    pub fn of(is_0_3: bool) -> Self {
        if is_0_3 { Self::Legacy } else { Self::Current }
    }

    /// Respells a message or an artifact that is written in 1.0.
    pub fn spell_message(self, message: &mut Value) {
        if self == Self::Current {
            return;
        }
        if let Some(role) = message["role"].as_str() {
            message["role"] = role.trim_start_matches("ROLE_").to_lowercase().into();
            message["kind"] = "message".into();
        }
        for part in message["parts"].as_array_mut().unwrap() {
            let fields = part.as_object_mut().unwrap();
            for (old, new) in [("url", "uri"), ("raw", "bytes")] {
                let file = fields.remove(old).map(|it| json!({new: it}));
                fields.extend(file.map(|file| ("file".to_owned(), file)));
            }
            let kind = ["text", "data", "file"].into_iter().find(|it| fields.contains_key(*it));
            fields.insert("kind".into(), kind.into());
        }
    }

    fn status(self, state: &str) -> Value {
        match self {
            Self::Current => json!({"state": format!("TASK_STATE_{}", state.to_uppercase())}),
            Self::Legacy => json!({"state": state}),
        }
    }

    fn event(self, kind: &str, mut object: Value) -> Value {
        if self == Self::Current {
            return json!({kind: object});
        }
        object["kind"] = kind.replace("Update", "-update").into();
        if kind == "statusUpdate" {
            object["final"] = (object["status"]["state"] == "completed").into();
        }
        object
    }
}

/// Whose rules add up a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    /// A status's message joins the history when the next status comes.
    Python,
    /// It joins the history at once.
    JavaScript,
}

fn push(object: &mut Value, name: &str, items: impl IntoIterator<Item = Value>) {
    for item in items {
        match object[name].as_array_mut() {
            Some(list) => list.push(item),
            None => object[name] = json!([item]),
        }
    }
}

fn merge_metadata(object: &mut Value, from: &Value) {
    for (name, value) in from["metadata"].as_object().into_iter().flatten() {
        object["metadata"][name] = value.clone();
    }
}

impl Fold {
    /// The result of a blocking send, from the results in a stream.
    #[must_use]
    pub fn fold(self, events: &[Value]) -> Value {
        let version = Version::of(events[0].get("kind").is_some());
        let mut task = Value::Null;
        for whole in events {
            let inner = whole.as_object().and_then(|fields| fields.values().next());
            let event = inner.filter(|_| version == Version::Current).unwrap_or(whole);
            if event.get("role").is_some() {
                return whole.clone();
            } else if event.get("id").is_some() {
                task = event.clone();
            } else if let Some(status) = event.get("status") {
                let said = if self == Self::Python { &task["status"] } else { status };
                let said = said.get("message").cloned();
                push(&mut task, "history", said);
                task["status"] = status.clone();
                merge_metadata(&mut task, event);
            } else {
                add_chunk(&mut task, &event["artifact"], event["append"] == true);
            }
        }
        version.event("task", task)
    }
}

fn add_chunk(task: &mut Value, chunk: &Value, appends: bool) {
    let mut held = task.get_mut("artifacts").and_then(Value::as_array_mut).into_iter().flatten();
    match held.find(|artifact| artifact["artifactId"] == chunk["artifactId"]) {
        Some(artifact) if appends => {
            push(artifact, "parts", chunk["parts"].as_array().unwrap().clone());
            merge_metadata(artifact, chunk);
            for name in ["name", "description"].into_iter().filter(|it| chunk.get(it).is_some()) {
                artifact[name] = chunk[name].clone();
            }
        }
        Some(artifact) => *artifact = chunk.clone(),
        None => push(task, "artifacts", [chunk.clone()]),
    }
}

/// A run that gives an answer.
#[derive(Debug)]
pub struct RandomRun {
    seed: u64,
    /// How its agent answers a blocking send.
    pub server: Fold,
    /// Whether its agent serves `GetTask`.
    pub serves_tasks: bool,
}

struct Generator<'a> {
    random: Rng,
    version: Version,
    task: &'a str,
    context: &'a str,
}

impl Generator<'_> {
    fn exact(&mut self) -> Value {
        json!({"exact": self.random.usize(..EXACT.len())})
    }

    fn maybe_metadata(&mut self, mut object: Value) -> Value {
        for name in ["model", "step"] {
            match self.random.u8(..8) {
                0 => object["metadata"][name] = self.exact(),
                1 => object["metadata"][name] = self.random.u8(..).to_string().into(),
                2 => object["metadata"][name] = json!([self.task]),
                _ => {}
            }
        }
        object
    }

    /// Gives a message or an artifact its parts.
    fn filled(&mut self, mut holder: Value) -> Value {
        for _ in 0..self.random.u8(1..3) {
            let part = match self.random.u8(..6) {
                0 => json!({"data": self.exact()}),
                1 => json!({"url": "https://files.test/chart.png"}),
                2 => json!({"raw": "aGn//g=="}),
                _ => json!({"text": self.random.choice(WORDS)}),
            };
            push(&mut holder, "parts", [self.maybe_metadata(part)]);
        }
        self.version.spell_message(&mut holder);
        self.maybe_metadata(holder)
    }

    fn message(&mut self) -> Value {
        let id = a2a::new_message_id();
        self.filled(json!({"messageId": id, "contextId": self.context, "role": "ROLE_AGENT"}))
    }

    fn update(&mut self, kind: &str, mut fields: Value) -> Value {
        (fields["taskId"], fields["contextId"]) = (self.task.into(), self.context.into());
        let fields = self.maybe_metadata(fields);
        self.version.event(kind, fields)
    }

    fn status(&mut self, state: &str, speaks: bool) -> Value {
        let mut status = self.version.status(state);
        if speaks {
            status["message"] = self.message();
            status["message"]["taskId"] = self.task.into();
        }
        self.update("statusUpdate", json!({"status": status}))
    }

    fn chunk(&mut self, begun: &mut Vec<&str>) -> Value {
        let id = self.random.choice(["chart", "report"]).unwrap();
        let mut artifact = self.filled(json!({"artifactId": id}));
        for name in ["name", "description"] {
            if self.random.u8(..3) == 0 {
                artifact[name] = self.random.choice(WORDS).into();
            }
        }
        let append = begun.contains(&id) && self.random.u8(..4) > 0;
        begun.push(id);
        let is_last = self.random.bool();
        self.update(
            "artifactUpdate",
            json!({"artifact": artifact, "append": append, "lastChunk": is_last}),
        )
    }
}

impl RandomRun {
    /// The same seed gives the same run, apart from its ids.
    #[must_use]
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        let server = if random.bool() { Fold::Python } else { Fold::JavaScript };
        Self { seed, server, serves_tasks: random.bool() }
    }

    /// The results in its stream.
    #[must_use]
    pub fn events(&self, version: Version, task: &str, context: &str, asked: &Value) -> Vec<Value> {
        let mut generator = Generator { random: Rng::with_seed(self.seed), version, task, context };
        if generator.random.u8(..10) == 0 {
            // A direct message has no task to mention.
            generator.task = context;
            return vec![version.event("message", generator.message())];
        }
        let status = version.status("submitted");
        let first = json!({"id": task, "contextId": context, "status": status, "history": [asked]});
        let mut events = vec![version.event("task", generator.maybe_metadata(first))];
        let (mut begun, steps) = (Vec::new(), generator.random.u8(..12));
        for step in 0..steps {
            events.push(match generator.random.u8(..5) {
                0 | 1 => generator.status("working", true),
                2 if step > 0 => generator.status("working", false),
                _ => generator.chunk(&mut begun),
            });
        }
        let speaks = steps == 0 || generator.random.bool();
        events.push(generator.status("completed", speaks));
        events
    }

    /// The text of `json`, with the exact values in it.
    #[must_use]
    pub fn written(json: &Value) -> String {
        let put =
            |text: String, (at, exact)| text.replace(&json!({"exact": at}).to_string(), exact);
        EXACT.into_iter().enumerate().fold(json.to_string(), put)
    }

    /// The reverse of [`written`](Self::written). A value that has changed on its way stays.
    #[must_use]
    pub fn read(text: &str) -> String {
        let take =
            |text: String, (at, exact)| text.replace(exact, &json!({"exact": at}).to_string());
        EXACT.into_iter().enumerate().fold(text.to_owned(), take)
    }
}

/// Events or a result without what differs by design: times, the mark of a hit, and the text of ids.
/// Each id becomes its number in order of appearance, so that equal ids stay equal.
#[must_use]
pub fn comparable(mut json: Value) -> Value {
    fn visit(json: &mut Value, is_id: bool, ids: &mut Vec<String>, may_rename: bool) {
        match json {
            Value::String(text) => match ids.iter().position(|id| id == text) {
                Some(at) if may_rename => *text = format!("id {at}"),
                None if is_id => ids.push(text.clone()),
                _ => {}
            },
            Value::Array(items) => {
                for item in items {
                    visit(item, false, ids, may_rename);
                }
            }
            Value::Object(fields) => {
                fields.retain(|name, _| name != "timestamp" && name != "a2a-cache");
                fields.sort_keys();
                for (name, value) in &mut *fields {
                    let is_id = ["id", "taskId", "contextId", "messageId"].contains(&&**name);
                    visit(value, is_id, ids, may_rename);
                }
                fields.retain(|name, value| name != "metadata" || *value != json!({}));
            }
            _ => {}
        }
    }
    let mut ids = Vec::new();
    visit(&mut json, false, &mut ids, false);
    visit(&mut json, false, &mut ids, true);
    json
}
