//! From a card's JSON, of any version, to a card of 1.0.
//!
//! Only the interfaces are needed to call an agent. Any other field that can't be read is left out.

use a2a::{
    AgentCapabilities, AgentCard, AgentExtension, AgentProvider, AgentSkill, SecurityScheme,
};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Error};
use serde_json::{Value, json};

const MAX_INTERFACES: usize = 1000;
const MAX_SKILLS: usize = 10_000;

pub(crate) fn parse(body: &[u8]) -> serde_json::Result<AgentCard> {
    let mut card: Value = serde_json::from_slice(body)?;
    if !card.is_object() {
        return Err(Error::custom("it must be a JSON object"));
    }
    if items(&card["skills"]).len() > MAX_SKILLS {
        return Err(Error::custom(format!("it may list {MAX_SKILLS} skills at most")));
    }
    card["supportedInterfaces"] = interfaces(&card)?.into();

    let blank = json!({"id": "", "name": "", "description": "", "tags": []});
    card["skills"] = each_readable::<AgentSkill>(&card["skills"], &blank);
    if card["provider"].is_object() {
        let blank = json!({"organization": "", "url": ""});
        card["provider"] = readable::<AgentProvider>(&card["provider"], &blank);
    }
    if let Some(extensions) = card.pointer_mut("/capabilities/extensions") {
        *extensions = each_readable::<AgentExtension>(extensions, &json!({"uri": ""}));
    }
    card["capabilities"] = readable::<AgentCapabilities>(&card["capabilities"], &json!({}));
    if let Some(Value::Object(schemes)) = card.get_mut("securitySchemes") {
        schemes.retain(|_, scheme| SecurityScheme::deserialize(&*scheme).is_ok());
    }
    let blank = json!({"name": "", "version": "", "capabilities": {}, "supportedInterfaces": []});
    serde_json::from_value(readable::<AgentCard>(&card, &blank))
}

/// `blank`, which is a valid `T`, with each field of `object` that a `T` can have.
fn readable<T: DeserializeOwned>(object: &Value, blank: &Value) -> Value {
    let mut kept = blank.clone();
    for (name, field) in object.as_object().into_iter().flatten() {
        let mut trial = blank.clone();
        trial[name] = field.clone();
        if T::deserialize(&trial).is_ok() {
            kept[name] = trial[name].take();
        }
    }
    kept
}

fn each_readable<T: DeserializeOwned>(list: &Value, blank: &Value) -> Value {
    let objects = items(list).iter().filter(|item| item.is_object());
    objects.map(|object| readable::<T>(object, blank)).collect()
}

/// The items of a list. A lone object counts as a list of one.
fn items(list: &Value) -> &[Value] {
    match list {
        Value::Array(items) => items,
        Value::Object(_) => std::slice::from_ref(list),
        _ => &[],
    }
}

/// The first of these fields that is not null.
fn field<'a>(object: &'a Value, names: &[&str]) -> &'a Value {
    names.iter().map(|name| &object[name]).find(|value| !value.is_null()).unwrap_or(&Value::Null)
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn version(object: &Value) -> Option<String> {
    text(field(object, &["protocolVersion", "protocol_version"]))
        .filter(|version| version.contains(|c: char| c.is_ascii_digit()))
}

/// The readable interfaces of 1.0 or, if there are none, those of 0.3.
fn interfaces(card: &Value) -> serde_json::Result<Vec<Value>> {
    let listed = |names: [&'static str; 2]| {
        let entries = items(field(card, &names)).iter().enumerate();
        entries.map(move |(index, entry)| (format!("{}[{index}].", names[0]), entry))
    };
    let current: Vec<_> = listed(["supportedInterfaces", "supported_interfaces"]).collect();
    let main = card.get("url").map(|_| (String::new(), card));
    let additional = listed(["additionalInterfaces", "additional_interfaces"]);
    let legacy = main.into_iter().chain(additional).collect();

    let mut first_fault = None;
    for (entries, usual_version) in [(current, "1.0"), (legacy, "0.3")] {
        if entries.len() > MAX_INTERFACES {
            return Err(Error::custom(format!("it may list {MAX_INTERFACES} interfaces at most")));
        }
        let card_version = version(card).unwrap_or_else(|| usual_version.to_owned());
        let mut found = Vec::new();
        for (path, entry) in entries {
            match interface(entry, &card_version) {
                Ok(interface) => found.push(interface),
                Err(name) => {
                    first_fault.get_or_insert_with(|| format!("`{path}{name}` must be a string"));
                }
            }
        }
        if !found.is_empty() {
            return Ok(found);
        }
    }
    let fault = first_fault.as_deref();
    Err(Error::custom(fault.unwrap_or("it must list `supportedInterfaces`, or have a `url`")))
}

/// An interface of 1.0, or the name of the field that can't be read.
fn interface(entry: &Value, card_version: &str) -> Result<Value, &'static str> {
    const BINDING: [&str; 5] = [
        "protocolBinding",
        "protocol_binding",
        "transport",
        "preferredTransport",
        "preferred_transport",
    ];
    let url = entry["url"].as_str().ok_or("url")?;
    let binding = field(entry, &BINDING).as_str().filter(|name| !name.is_empty());
    // Without its tenant, a call would go to another agent.
    let tenant = match &entry["tenant"] {
        Value::Null => None,
        tenant => Some(text(tenant).ok_or("tenant")?),
    };
    Ok(json!({
        "url": url,
        "protocolBinding": binding.unwrap_or("JSONRPC"),
        "protocolVersion": version(entry).as_deref().unwrap_or(card_version),
        "tenant": tenant,
    }))
}
