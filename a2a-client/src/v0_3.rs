//! Between the JSON of A2A 0.3 and that of 1.0. Data parts and metadata pass through untouched.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use crate::json::{children, fill};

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

/// Rewrites the parameters of a send of 1.0 as those of 0.3. `None` if 0.3 can't express them.
#[must_use]
pub fn downgrade_send(mut send: Value) -> Option<Value> {
    let message = send.get_mut("message")?;
    message["kind"] = json!("message");
    respell(message, "role", |role| role.trim_start_matches("ROLE_").to_ascii_lowercase());
    for part in children(message, "parts") {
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
pub fn downgrade_rest_send(send: Value) -> Option<Value> {
    let mut send = downgrade_send(send)?;
    let message = send.get_mut("message")?;
    respell(message, "role", |role| format!("ROLE_{}", role.to_ascii_uppercase()));
    for part in children(message, "parts") {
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
    let message = message.as_object_mut()?;
    message.remove("kind");
    rename(message, "parts", "content");
    if message.remove("referenceTaskIds").is_some_and(|ids| ids != json!([])) {
        return None;
    }
    let configuration = send["configuration"].as_object_mut()?;
    rename(configuration, "pushNotificationConfig", "pushNotification");
    if let Some(Value::Object(push)) = configuration.get_mut("pushNotification") {
        push.retain(|name, _| matches!(name.as_str(), "id" | "url" | "token" | "authentication"));
    }
    Some(send)
}
