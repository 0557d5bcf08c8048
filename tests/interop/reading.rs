//! What a caller read, in a form that is equal for two runs that said the same.

use std::collections::BTreeSet;

use serde_json::Value;

const MARKER: &str = "a2a-cache";
const USAGE: &str = "adk_usage_metadata";
/// Stands for an object that held nothing but the marker of a hit.
const ONLY_MARKER: &str = "<marker>";
const CONVERSATION_IDS: [&str; 4] = ["taskId", "task_id", "contextId", "context_id"];

/// All that a framework handed its user for one question.
#[derive(Debug)]
pub(crate) struct Reading {
    /// The answer.
    pub(crate) text: String,
    /// The ids of its task and context.
    pub(crate) conversation: BTreeSet<String>,
    content: Value,
}

impl Reading {
    /// Masks times, ids, the marker of a hit, and the number of the `run` that should have answered.
    pub(crate) fn new(mut content: Value, run: usize) -> Self {
        let text = content["text"].as_str().unwrap().to_owned();
        let mut mask = Mask { run, ids: Vec::new(), conversation: BTreeSet::new() };
        mask.apply("", &mut content);
        Self { text, conversation: mask.conversation, content }
    }

    /// A line for each place where this is not as `direct` is.
    pub(crate) fn differences(&self, direct: &Self) -> Vec<String> {
        differences("", Some(&self.content), Some(&direct.content))
    }
}

struct Mask {
    run: usize,
    /// An id becomes its index here, so fields that named the same thing still must.
    ids: Vec<String>,
    conversation: BTreeSet<String>,
}

impl Mask {
    fn apply(&mut self, name: &str, value: &mut Value) {
        match value {
            Value::String(_) | Value::Number(_) if name == "timestamp" => *value = "<time>".into(),
            Value::String(text) => *text = self.masked(name, text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply(name, item)),
            Value::Object(fields) => {
                let mut marker = fields.remove(MARKER);
                let had_marker = marker.is_some();
                // A hit has the run's usage under its marker, so that no meter counts it twice.
                let usage = marker.as_mut().and_then(|it| it.as_object_mut()?.remove(USAGE));
                fields.extend(usage.map(|usage| (USAGE.to_owned(), usage)));
                // Python's protobuf gives the fields of a map in any order.
                fields.sort_keys();
                for (name, field) in &mut *fields {
                    self.apply(name, field);
                }
                let has_only_markers = fields.values().all(|field| field == ONLY_MARKER);
                if has_only_markers && (had_marker || !fields.is_empty()) {
                    *value = ONLY_MARKER.into();
                }
            }
            _ => {}
        }
    }

    fn masked(&mut self, name: &str, text: &str) -> String {
        if !(name == "id" || name.ends_with("Id") || name.ends_with("_id")) {
            return text.replace(&format!("run {}.", self.run), "run <number>.");
        }
        // ADK's own ids are metadata, which a hit repeats as the agent wrote it.
        if name.starts_with("adk_") {
            return "<id>".to_owned();
        }
        if CONVERSATION_IDS.contains(&name) {
            self.conversation.insert(text.to_owned());
        }
        let index = self.ids.iter().position(|id| id == text).unwrap_or_else(|| {
            self.ids.push(text.to_owned());
            self.ids.len() - 1
        });
        format!("<id {index}>")
    }
}

fn differences(path: &str, read: Option<&Value>, direct: Option<&Value>) -> Vec<String> {
    let is_empty = |value: &Value| value.as_object().is_some_and(serde_json::Map::is_empty);
    match (read, direct) {
        (Some(Value::Object(read)), Some(Value::Object(direct))) => {
            let names: BTreeSet<_> = read.keys().chain(direct.keys()).collect();
            let at =
                |name| differences(&format!("{path}.{name}"), read.get(name), direct.get(name));
            names.into_iter().flat_map(at).collect()
        }
        (Some(Value::Array(read)), Some(Value::Array(direct))) => (0..read.len().max(direct.len()))
            .flat_map(|at| differences(&format!("{path}[{at}]"), read.get(at), direct.get(at)))
            .collect(),
        (Some(read), _) if read == ONLY_MARKER && direct.is_none_or(is_empty) => Vec::new(),
        // The marker on a stream's last status repeats the latest usage.
        (Some(_), None) if path.ends_with(USAGE) => Vec::new(),
        _ if read == direct => Vec::new(),
        _ => {
            let [read, direct] =
                [read, direct].map(|value| value.map_or("absent".to_owned(), Value::to_string));
            vec![format!("{path} is {read:.200}, and directly {direct:.200}")]
        }
    }
}

#[test]
fn readings_may_differ_only_in_ids_times_and_the_marker() {
    let read = |run, id: &str, task_id: &str, metadata: Value| {
        let task = serde_json::json!({"id": id, "taskId": task_id, "timestamp": run, "metadata": metadata});
        Reading::new(serde_json::json!({"text": format!("run {run}."), "task": task}), run)
    };
    let json = |text: &str| serde_json::from_str(text).unwrap();
    let direct = read(1, "a", "a", json("{}"));
    let count = |other: Reading| other.differences(&direct).len();
    assert_eq!(count(read(2, "b", "b", json(r#"{"a2a-cache": {"hit": true}}"#))), 0);
    assert_eq!(count(read(2, "b", "c", json("{}"))), 1);
    assert_eq!(count(read(2, "b", "b", json(r#"{"a2a-cache": {}, "more": 1}"#))), 1);
}
