//! Which agent a card describes, and when that last changed.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use url::{Position, Url};

use super::lifetime::Lifetime;
use crate::util::digest::hex_digest;

/// How long the instances of an earlier deploy may go on answering.
pub const ROLLOUT: Duration = Duration::from_mins(10);
/// So that overlapping sends can share a run even in a rollout's first moment.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);

/// The fields of a card that list interfaces, in any version and spelling.
pub const INTERFACE_LISTS: [&str; 4] = [
    "supportedInterfaces",
    "supported_interfaces",
    "additionalInterfaces",
    "additional_interfaces",
];

/// A digest of all that the card says, less what differs among the instances of one deploy: its
/// signatures, and the scheme, IP address and port of each interface.
pub fn identity(mut card: Value) -> Arc<str> {
    let drop_address = |interface: &mut Value| {
        if let Some(url) = interface["url"].as_str().and_then(|url| Url::parse(url).ok()) {
            interface["url"] =
                [url.domain().unwrap_or_default(), &url[Position::BeforePath..]].concat().into();
        }
    };
    drop_address(&mut card);
    if let Value::Object(fields) = &mut card {
        fields.remove("signatures");
        let lists = fields.iter_mut().filter(|(name, _)| INTERFACE_LISTS.contains(&name.as_str()));
        lists.filter_map(|(_, list)| list.as_array_mut()).flatten().for_each(drop_address);
    }
    card.sort_all_objects();
    hex_digest(&[&card.to_string()]).into()
}

#[derive(Clone)]
pub struct Deploy {
    pub identity: Arc<str>,
    /// When it took the place of another, if that is known.
    pub since: Option<SystemTime>,
}

impl Deploy {
    pub fn new(card: Value, before: Option<&Self>) -> Self {
        let identity = identity(card);
        let since = before.and_then(|before| {
            if before.identity == identity { before.since } else { Some(SystemTime::now()) }
        });
        Self { identity, since }
    }

    /// During a rollout an answer may come from an old instance, so it lives no longer than the change is old.
    pub fn lifetime(&self) -> Lifetime {
        let age = self
            .since
            .map(|since| since.elapsed().unwrap_or_default())
            .filter(|age| *age < ROLLOUT);
        Lifetime::at_most(age.map(|age| age.max(SHORTEST_LIFE)))
    }
}
