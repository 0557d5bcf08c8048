//! Marks an answer as a hit, and moves its usage under the marker, where no meter takes it for new spending.

use super::blanks::{AGE, blank};
use super::event::{self, Object};
use crate::exchange::json::Json;
use crate::exchange::marker::{HIT_MARKER, USAGE_KEYS};

/// Marks the events of one answer, in their order.
#[derive(Default)]
pub(super) struct Marking {
    /// The latest report of each kind in an event's own metadata.
    usage: [Option<Json>; USAGE_KEYS.len()],
}

impl Marking {
    /// If `says_hit`, the event gets a marker even if it has no usage.
    pub(super) fn mark(&mut self, event: &mut Json, says_hit: bool) {
        let mut is_outermost = true;
        event::visit(event, &mut |object, json| {
            let is_event = std::mem::take(&mut is_outermost);
            if object == Object::Message && event::is_from_user(json) {
                return;
            }
            let says_hit = says_hit && is_event;
            let Some(mut marker) = marker_for(json, says_hit) else { return };
            for (key, latest) in USAGE_KEYS.into_iter().zip(&mut self.usage).filter(|_| is_event) {
                // A store that merges each event's metadata into the task's keeps only the last marker.
                match (marker.get(key), &latest) {
                    (Some(usage), _) => *latest = Some(usage.clone()),
                    (None, Some(usage)) if says_hit => marker.set(key, usage.clone()),
                    (None, _) => {}
                }
            }
            if !json.has("metadata") {
                json.take("metadata");
            }
            json.append_to("metadata", Json::object([(HIT_MARKER, marker)]));
        });
    }
}

/// Takes the marker and the usage out of an object's metadata, and makes the marker that a hit has there.
fn marker_for(object: &mut Json, says_hit: bool) -> Option<Json> {
    let mut take = |name| object.get("metadata")?.take(name);
    let moved: Vec<_> = USAGE_KEYS.into_iter().filter_map(|key| Some((key, take(key)?))).collect();
    let own = take(HIT_MARKER);
    if own.is_none() && moved.is_empty() && !says_hit {
        return None;
    }
    let mut marker = own.and_then(|mut own| own.fields().is_some().then_some(own));
    let marker = marker.get_or_insert(Json::object([]));
    marker.take("spent");
    marker.set("hit", Json::of(&true));
    if says_hit || marker.has(AGE) {
        marker.set(AGE, blank(AGE));
    }
    for (key, usage) in moved {
        marker.set(key, usage);
    }
    Some(marker.clone())
}
