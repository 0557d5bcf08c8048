//! Listing tasks: newest status first, by a cursor that names the last one seen.

use a2a::{A2AError, Task, TaskState};
use chrono::{DateTime, Utc};

use super::owner::Owner;

pub(super) type Result<T> = std::result::Result<T, A2AError>;

/// A task's place in the order of listing, which runs from the greatest to the least.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::server) struct Position {
    /// The status's time, in microseconds since 1970.
    pub micros: u64,
    pub id: String,
}

pub(super) fn micros(time: DateTime<Utc>) -> u64 {
    time.timestamp_micros().try_into().unwrap_or(0)
}

impl Position {
    /// The first `limit` of `positions`, in the order of listing.
    pub(super) fn newest(mut positions: Vec<Self>, limit: usize) -> Vec<Self> {
        positions.sort_unstable_by(|a, b| b.cmp(a));
        positions.truncate(limit);
        positions
    }

    /// Text that sorts as positions do.
    pub(super) fn text(&self) -> String {
        format!("{:020}|{}", self.micros, self.id)
    }

    pub(super) fn from_text(text: &str) -> Option<Self> {
        let is_padded = |micros: &str| micros.len() == 20 && !micros.starts_with('+');
        let (micros, id) = text.split_once('|').filter(|(micros, _)| is_padded(micros))?;
        Some(Self { micros: micros.parse().ok()?, id: id.to_owned() })
    }

    pub(super) fn from_token(token: &str) -> Result<Self> {
        let text = hex::decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.as_deref()
            .and_then(Self::from_text)
            .ok_or_else(|| A2AError::invalid_params("invalid page token"))
    }
}

pub(in crate::server) struct Query<'a> {
    pub owner: &'a Owner,
    pub context_id: Option<&'a str>,
    pub state: Option<&'a TaskState>,
    /// The earliest status time, in microseconds.
    pub since: u64,
    /// The last position of the page before.
    pub cursor: Option<Position>,
}

impl Query<'_> {
    pub(super) fn matches(&self, owner: &str, task: &Task) -> bool {
        self.owner.has_label(owner)
            && self.context_id.is_none_or(|context_id| context_id == task.context_id)
            && self.state.is_none_or(|state| *state == task.status.state)
    }
}
