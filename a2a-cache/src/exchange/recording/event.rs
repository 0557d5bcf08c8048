//! Finds the protocol's objects in the JSON of an event, whichever version spelled it.
//!
//! 1.0 wraps an event in a field of its kind, and 0.3 tags it with `kind`. Some agents mix the two.

use crate::exchange::json::Json;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Task,
    Message,
    StatusUpdate,
    ArtifactUpdate,
}

/// Which of the protocol's objects this is.
#[derive(Clone, Copy, PartialEq)]
pub enum Object {
    Event(Kind),
    Status,
    Message,
    Artifact,
    Part,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Task, Self::StatusUpdate, Self::ArtifactUpdate, Self::Message];

    pub fn wrapper(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Message => "message",
            Self::StatusUpdate => "statusUpdate",
            Self::ArtifactUpdate => "artifactUpdate",
        }
    }

    fn tag(self) -> &'static str {
        match self {
            Self::StatusUpdate => "status-update",
            Self::ArtifactUpdate => "artifact-update",
            Self::Task | Self::Message => self.wrapper(),
        }
    }

    /// `None` if the event is wrapped.
    pub fn of_bare(event: &mut Json) -> Option<Self> {
        if event.has("status") {
            Some(if event.has("id") { Self::Task } else { Self::StatusUpdate })
        } else if event.has("artifact") {
            Some(Self::ArtifactUpdate)
        } else {
            (event.has("parts") || event.has("content")).then_some(Self::Message)
        }
    }
}

/// The event's kind, and its object without any wrapper.
pub fn open(event: &mut Json) -> Option<(Kind, &mut Json)> {
    if let Some(kind) = Kind::of_bare(event) {
        return Some((kind, event));
    }
    let kind = Kind::ALL.into_iter().find(|kind| event.has(kind.wrapper()))?;
    Some((kind, event.get(kind.wrapper())?))
}

/// As [`open`], but it takes the object.
pub fn unwrap(mut event: Json) -> Option<(Kind, Json)> {
    let (kind, object) = open(&mut event)?;
    Some((kind, std::mem::replace(object, Json::List(Vec::new()))))
}

/// HTTP+JSON 0.3 calls a message's parts its `content`.
pub fn parts_field(holder: &mut Json) -> &'static str {
    if holder.has("content") && !holder.has("parts") { "content" } else { "parts" }
}

pub fn is_from_user(message: &mut Json) -> bool {
    let role = message.get("role").and_then(|role| role.text());
    role.is_some_and(|role| role.to_ascii_lowercase().ends_with("user"))
}

/// Calls `visit` on each of the event's objects, before those that it holds.
pub fn visit(event: &mut Json, visit: &mut dyn FnMut(Object, &mut Json)) {
    match open(event) {
        Some((Kind::Message, message)) => descend(Object::Message, message, visit),
        Some((kind, object)) => descend(Object::Event(kind), object, visit),
        None => {}
    }
}

fn descend(object: Object, json: &mut Json, visit: &mut dyn FnMut(Object, &mut Json)) {
    visit(object, json);
    let children: &[_] = match object {
        Object::Event(_) => &[
            ("history", Object::Message),
            ("artifacts", Object::Artifact),
            ("artifact", Object::Artifact),
            ("status", Object::Status),
        ],
        Object::Status => &[("message", Object::Message), ("update", Object::Message)],
        Object::Message | Object::Artifact => &[(parts_field(json), Object::Part)],
        Object::Part => &[],
    };
    for (name, child) in children {
        let Some(value) = json.get(name) else { continue };
        if value.fields().is_some() {
            descend(*child, value, visit);
        }
        value.items().iter_mut().for_each(|item| descend(*child, item, visit));
    }
}

/// How an agent writes its events, so that those we make for it look the same.
#[derive(Clone, Copy)]
pub struct Style {
    pub is_wrapped: bool,
    pub is_tagged: bool,
    /// Whether it writes `completed`, and not `TASK_STATE_COMPLETED`.
    is_lowercase: bool,
}

impl Style {
    pub fn of(event: &mut Json) -> Self {
        let is_wrapped = Kind::of_bare(event).is_none();
        let (mut is_tagged, mut is_lowercase) = (false, false);
        if let Some((_, object)) = open(event) {
            is_tagged = object.has("kind");
            let word = match object.get("status") {
                Some(status) => status.get("state").and_then(|it| it.text()),
                None => object.get("role").and_then(|it| it.text()),
            };
            is_lowercase = word.is_some_and(|word| word.starts_with(char::is_lowercase));
        }
        Self { is_wrapped, is_tagged, is_lowercase }
    }

    /// The value of an enum, from its prefix in 1.0 and its word in 0.3.
    pub fn word(self, prefix: &str, word: &str) -> Json {
        if self.is_lowercase {
            Json::of(word)
        } else {
            Json::of(&format!("{prefix}{}", word.to_ascii_uppercase()))
        }
    }

    pub fn tagged(self, kind: Kind, mut object: Json) -> Json {
        if self.is_tagged {
            object.set("kind", Json::of(kind.tag()));
        }
        object
    }

    /// An event with neither a tag nor a wrapper could not be told from the other kinds.
    pub fn event(self, kind: Kind, object: Json) -> Json {
        let object = self.tagged(kind, object);
        if self.is_wrapped || !self.is_tagged {
            Json::object([(kind.wrapper(), object)])
        } else {
            object
        }
    }
}
