//! The names that stand for a conversation's ids, such as `⟪task 2.1⟫` for the first new task in its second turn.
//!
//! The caller and the agent each have ids of their own for the same names.

use std::time::SystemTime;

use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::RUN_IDS;
use a2a_cache::exchange::recording::event::{self, Kind, Object};
use foldhash::HashMap;

const OPEN: char = '⟪';
const CLOSE: char = '⟫';
/// Stands for [`OPEN`] itself.
const ESCAPED: &str = "⟪⟫";
/// A shorter id could be in any text by chance, so it is named only in the protocol's id fields.
const UNIQUE_BYTES: usize = 16;
const SECRET_BYTES: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Names {
    ids: HashMap<String, String>,
    /// By the id's kind and the id.
    by_id: HashMap<(String, String), String>,
    /// The last number that each kind has had in each turn.
    counts: HashMap<(&'static str, usize), usize>,
    /// The names that the next new ids of their kinds take.
    pub awaited: Vec<String>,
}

pub(super) fn kind_of(name: &str) -> &str {
    name.split(' ').next().unwrap_or_default()
}

/// The name in a text that is nothing else.
pub(super) fn name_in(text: &str) -> Option<&str> {
    text.strip_prefix(OPEN)?.strip_suffix(CLOSE)
}

/// `text` as it stands between the quotes of a JSON string.
fn escaped(text: &str) -> String {
    let quoted = Json::of(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

impl Names {
    pub(crate) fn id(&self, name: &str) -> Option<&str> {
        self.ids.get(name).map(String::as_str)
    }

    pub(crate) fn task(&self, id: &str) -> Option<&str> {
        self.by_id.get(&("task".into(), id.into())).map(String::as_str)
    }

    pub(crate) fn bind(&mut self, name: &str, id: &str) {
        self.by_id.insert((kind_of(name).into(), id.into()), name.into());
        self.ids.insert(name.into(), id.into());
    }

    /// Forgets the names of a turn that came to nothing.
    pub(crate) fn forget(&mut self, turn: usize) {
        let number = format!(" {turn}.");
        self.ids.retain(|name, _| !name.contains(&number));
        self.by_id.retain(|_, name| !name.contains(&number));
        self.counts.retain(|(_, counted), _| *counted != turn);
    }

    pub(crate) fn name(&mut self, kind: &'static str, turn: usize, id: &str) -> String {
        if let Some(name) = self.by_id.get(&(kind.into(), id.into())) {
            return name.clone();
        }
        let awaited = self.awaited.iter().position(|name| kind_of(name) == kind);
        let name = if let Some(at) = awaited {
            self.awaited.remove(at)
        } else {
            let count = self.counts.entry((kind, turn)).or_default();
            loop {
                *count += 1;
                let name = format!("{kind} {turn}.{count}");
                if !self.ids.contains_key(&name) {
                    break name;
                }
            }
        };
        self.bind(&name, id);
        name
    }

    /// The parameters of a request, or a result, with names for its ids and times, and its fields in order.
    pub(super) fn blank(&mut self, turn: usize, json: &Json) -> Json {
        let mut json =
            Json::parse(&json.to_string().replace(OPEN, ESCAPED)).unwrap_or(Json::of(&()));
        json.sort();
        let mut is_request = false;
        event::visit(&mut json, &mut |object, json| {
            is_request |= object == Object::Message && event::is_from_user(json);
            self.blank_fields(turn, object, json);
        });
        // A stream may have thousands of replies and events, whose ids only a request would repeat.
        let is_sought = |name: &str, id: &str| match kind_of(name) {
            "header" => id.len() >= SECRET_BYTES,
            "reply" | "event" if !is_request => false,
            _ => id.len() >= UNIQUE_BYTES,
        };
        let mut sought: Vec<_> = self.ids.iter().filter(|(name, id)| is_sought(name, id)).collect();
        sought.sort_by_key(|(name, id)| (std::cmp::Reverse(id.len()), *name));
        let replace = |text: String, (name, id): (&String, &String)| {
            text.replace(&escaped(id), &format!("{OPEN}{name}{CLOSE}"))
        };
        Json::parse(&sought.into_iter().fold(json.to_string(), replace)).unwrap_or(json)
    }

    fn blank_fields(&mut self, turn: usize, object: Object, json: &mut Json) {
        let mut blank = |kind, id: &mut Json| {
            if let Some(text) = id.text().filter(|text| !text.is_empty()) {
                let name = if kind == "time" {
                    format!("time {turn}")
                } else {
                    self.name(kind, turn, &text.replace(ESCAPED, "⟪"))
                };
                *id = Json::of(&format!("{OPEN}{name}{CLOSE}"));
            }
        };
        let own = match object {
            Object::Event(Kind::Task) => ("id", "task"),
            Object::Message => {
                ("messageId", if event::is_from_user(json) { "message" } else { "reply" })
            }
            Object::Artifact => ("artifactId", "artifact"),
            Object::Event(_) | Object::Status => ("timestamp", "time"),
            Object::Part => {
                // ADK gives each function call a random id, which its response repeats.
                let kind = json.get("metadata").and_then(|it| it.get("adk_type")?.text());
                if matches!(kind.as_deref(), Some("function_call" | "function_response")) {
                    json.get("data")
                        .and_then(|it| it.get("id"))
                        .into_iter()
                        .for_each(|id| blank("call", id));
                }
                return;
            }
        };
        for (field, kind) in [own, ("taskId", "task"), ("contextId", "context")] {
            json.get(field).into_iter().for_each(|id| blank(kind, id));
        }
        json.list("referenceTaskIds").iter_mut().for_each(|id| blank("task", id));
        for field in RUN_IDS {
            json.get("metadata")
                .and_then(|it| it.get(field))
                .into_iter()
                .for_each(|id| blank("event", id));
        }
    }

    /// `json` with ids for its names. A name that has none takes what `known` gives, or else a new one.
    pub(super) fn fill(
        &mut self,
        json: &str,
        mut known: impl FnMut(&str) -> Option<String>,
    ) -> String {
        let mut pieces = json.split(OPEN);
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for (name, rest) in pieces.map(|piece| piece.split_once(CLOSE).unwrap_or(("", piece))) {
            if !name.is_empty() && self.id(name).is_none() {
                let new = || match kind_of(name) {
                    "time" => humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
                    _ => a2a::new_task_id(),
                };
                self.bind(name, &known(name).unwrap_or_else(new));
            }
            filled += &self.id(name).map_or_else(|| OPEN.into(), escaped);
            filled += rest;
        }
        filled
    }
}
