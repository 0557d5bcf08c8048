//! Between the JSON of A2A 0.3 and that of 1.0. Data parts and metadata pass through untouched.

use a2a::StreamResponse;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json, to_value};

use super::json::{children, fill};
use crate::is_settled;

fn rename(fields: &mut Map<String, Value>, from: &str, to: &str) {
    if let Some(value) = fields.remove(from) {
        fields.insert(to.to_owned(), value);
    }
}

fn respell(value: &mut Value, field: &str, spelling: impl Fn(&str) -> String) {
    if let Some(Value::String(text)) = value.get_mut(field) {
        *text = spelling(text);
    }
}

/// Rewrites a task, message or event of 0.3 as one of 1.0.
pub fn upgrade(value: &mut Value) {
    respell(value, "role", |role| format!("ROLE_{}", role.to_ascii_uppercase()));
    respell(value, "state", |state| match state {
        "unknown" => "TASK_STATE_UNSPECIFIED".to_owned(),
        state => format!("TASK_STATE_{}", state.to_ascii_uppercase().replace('-', "_")),
    });
    // 0.3 lets a time go without its zone, which is then UTC.
    respell(value, "timestamp", |time| {
        let has_zone =
            time.split_once('T').is_none_or(|(_, clock)| clock.contains(['Z', 'z', '+', '-']));
        if has_zone { time.to_owned() } else { format!("{time}Z") }
    });
    for part in children(value, "parts").iter_mut().filter_map(Value::as_object_mut) {
        if let Some(Value::Object(mut file)) = part.remove("file") {
            for (old, new) in
                [("bytes", "raw"), ("uri", "url"), ("name", "filename"), ("mimeType", "mediaType")]
            {
                rename(&mut file, old, new);
            }
            part.extend(file);
        }
    }
    for field in ["status", "message", "history", "artifact", "artifacts"] {
        children(value, field).iter_mut().for_each(upgrade);
    }
}

fn downgrade_parts(holder: &mut Value) -> Option<()> {
    for part in children(holder, "parts") {
        let fields = part.as_object_mut()?;
        let mut file = Map::new();
        for (new, old) in
            [("raw", "bytes"), ("url", "uri"), ("filename", "name"), ("mediaType", "mimeType")]
        {
            file.extend(fields.remove(new).map(|value| (old.to_owned(), value)));
        }
        part["kind"] = match (fields.contains_key("text"), fields.get("data")) {
            (true, _) => json!("text"),
            (_, Some(data)) => data.is_object().then(|| json!("data"))?,
            _ => {
                part["file"] = file.into();
                json!("file")
            }
        };
    }
    Some(())
}

fn downgrade_message(message: &mut Value) -> Option<()> {
    message["kind"] = json!("message");
    respell(message, "role", |role| role.trim_start_matches("ROLE_").to_ascii_lowercase());
    downgrade_parts(message)
}

fn downgrade_rest_parts(holder: &mut Value) -> Option<()> {
    downgrade_parts(holder)?;
    for part in children(holder, "parts") {
        part.as_object_mut()?.remove("kind");
        if let Some(data) = part.get_mut("data") {
            *data = json!({"data": data.take()});
        }
        if let Some(file) = part.get_mut("file") {
            // The SDKs take the bytes of this field for base64 text.
            respell(file, "bytes", |base64| STANDARD.encode(base64));
            rename(file.as_object_mut()?, "bytes", "fileWithBytes");
            rename(file.as_object_mut()?, "uri", "fileWithUri");
        }
    }
    Some(())
}

fn downgrade_rest_message(message: &mut Value) -> Option<()> {
    downgrade_rest_parts(message)?;
    let message = message.as_object_mut()?;
    rename(message, "parts", "content");
    message.remove("referenceTaskIds").is_none_or(|ids| ids == json!([])).then_some(())
}

type Rewrite = fn(&mut Value) -> Option<()>;

/// Rewrites each message and artifact of a task or an update.
fn rewrite_content(event: &mut Value, message: Rewrite, artifact: Rewrite) -> Option<()> {
    for status in children(event, "status") {
        children(status, "message").iter_mut().try_for_each(message)?;
    }
    children(event, "history").iter_mut().try_for_each(message)?;
    children(event, "artifact").iter_mut().try_for_each(artifact)?;
    children(event, "artifacts").iter_mut().try_for_each(artifact)
}

fn is_final(event: &StreamResponse) -> bool {
    matches!(event, StreamResponse::StatusUpdate(update) if is_settled(&update.status.state))
}

/// An event or a send's result as JSON-RPC 0.3 has it. `None` if 0.3 can't express it.
#[must_use]
pub fn downgrade_event(event: &StreamResponse) -> Option<Value> {
    let (kind, json) = match event {
        StreamResponse::Task(task) => ("task", to_value(task)),
        StreamResponse::Message(message) => ("message", to_value(message)),
        StreamResponse::StatusUpdate(update) => ("status-update", to_value(update)),
        StreamResponse::ArtifactUpdate(update) => ("artifact-update", to_value(update)),
    };
    let mut json = json.ok()?;
    json["kind"] = kind.into();
    match event {
        StreamResponse::Message(_) => downgrade_message(&mut json)?,
        StreamResponse::StatusUpdate(_) => json["final"] = is_final(event).into(),
        _ => {}
    }
    for status in children(&mut json, "status") {
        respell(status, "state", |state| match state.trim_start_matches("TASK_STATE_") {
            "UNSPECIFIED" => "unknown".to_owned(),
            state => state.to_ascii_lowercase().replace('_', "-"),
        });
    }
    rewrite_content(&mut json, downgrade_message, downgrade_parts)?;
    Some(json)
}

/// As [`downgrade_event`], for HTTP+JSON, which wraps it in a field of its kind.
#[must_use]
pub fn downgrade_rest_event(event: &StreamResponse) -> Option<Value> {
    let mut wrapped = to_value(event).ok()?;
    let json = wrapped.as_object_mut()?.values_mut().next()?;
    if let StreamResponse::Message(_) = event {
        downgrade_rest_message(json)?;
    }
    if is_final(event) {
        json["final"] = true.into();
    }
    for status in children(json, "status") {
        respell(status, "state", |state| state.replace("CANCELED", "CANCELLED"));
    }
    rewrite_content(json, downgrade_rest_message, downgrade_rest_parts)?;
    Some(wrapped)
}

/// Rewrites the parameters of a send of 1.0 as those of 0.3. `None` if 0.3 can't express them.
#[must_use]
pub fn downgrade_send(mut send: Value) -> Option<Value> {
    downgrade_message(send.get_mut("message")?)?;
    downgrade_configuration(send)
}

fn downgrade_configuration(mut send: Value) -> Option<Value> {
    fill(&mut send, &json!({"configuration": {}}));
    // Some peers require the list. An empty one accepts anything.
    fill(&mut send["configuration"], &json!({"acceptedOutputModes": []}));
    let configuration = send["configuration"].as_object_mut()?;
    let blocking = configuration.remove("returnImmediately") != Some(Value::Bool(true));
    configuration.insert("blocking".to_owned(), blocking.into());
    rename(configuration, "taskPushNotificationConfig", "pushNotificationConfig");
    if let Some(Value::Object(auth)) =
        send.pointer_mut("/configuration/pushNotificationConfig/authentication")
    {
        let schemes = Vec::from_iter(auth.remove("scheme"));
        auth.insert("schemes".to_owned(), schemes.into());
    }
    Some(send)
}

/// As [`downgrade_send`], for HTTP+JSON, whose bodies are the JSON of 0.3's protobuf messages.
/// Servers refuse a field that those don't have.
#[must_use]
pub fn downgrade_rest_send(mut send: Value) -> Option<Value> {
    downgrade_rest_message(send.get_mut("message")?)?;
    let mut send = downgrade_configuration(send)?;
    let configuration = send["configuration"].as_object_mut()?;
    rename(configuration, "pushNotificationConfig", "pushNotification");
    if let Some(Value::Object(push)) = configuration.get_mut("pushNotification") {
        push.retain(|name, _| matches!(name.as_str(), "id" | "url" | "token" | "authentication"));
    }
    Some(send)
}
