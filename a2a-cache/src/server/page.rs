//! Listing tasks: newest status first, by a cursor that names the last one seen.

use a2a::{A2AError, ListTasksRequest, ListTasksResponse, Task, TaskState};
use a2a_server::pagination::resolve_page_size;
use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;

use super::ledger::{Ledger, Result};

/// A task's place in the order of listing, which runs from the greatest to the least.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    /// The status's time, in microseconds since 1970.
    pub micros: u64,
    pub id: String,
}

pub(super) fn micros(time: DateTime<Utc>) -> u64 {
    time.timestamp_micros().try_into().unwrap_or(0)
}

impl Position {
    /// Text that sorts as positions do.
    pub(super) fn text(&self) -> String {
        format!("{:020}|{}", self.micros, self.id)
    }

    pub(super) fn from_text(text: &str) -> Option<Self> {
        let is_padded = |micros: &str| micros.len() == 20 && !micros.starts_with('+');
        let (micros, id) = text.split_once('|').filter(|(micros, _)| is_padded(micros))?;
        Some(Self { micros: micros.parse().ok()?, id: id.to_owned() })
    }

    fn from_token(token: &str) -> Result<Self> {
        let text = hex::decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        text.as_deref()
            .and_then(Self::from_text)
            .ok_or_else(|| A2AError::invalid_params("invalid page token"))
    }
}

pub(super) struct Query<'a> {
    pub owner: &'a str,
    pub context_id: Option<&'a str>,
    pub state: Option<&'a TaskState>,
    /// The earliest status time, in microseconds.
    pub since: u64,
    /// The last position of the page before.
    pub cursor: Option<Position>,
}

impl Query<'_> {
    pub(super) fn matches(&self, owner: &str, task: &Task) -> bool {
        owner == self.owner
            && self.context_id.is_none_or(|context_id| context_id == task.context_id)
            && self.state.is_none_or(|state| *state == task.status.state)
    }
}

/// Keeps the last `length` messages of the history, if a length is given.
pub(super) fn with_history(mut task: Task, length: Option<i32>) -> Task {
    if let (Some(history), Some(length)) = (&mut task.history, length) {
        history.drain(..history.len().saturating_sub(length.try_into().unwrap_or(0)));
    }
    task
}

pub(super) async fn list(
    ledger: &dyn Ledger,
    owner: &str,
    request: &ListTasksRequest,
) -> Result<ListTasksResponse> {
    let token = request.page_token.as_deref().filter(|token| !token.is_empty());
    let query = Query {
        owner,
        context_id: request.context_id.as_deref().filter(|context_id| !context_id.is_empty()),
        state: request.status.as_ref().filter(|state| **state != TaskState::Unspecified),
        since: request.status_timestamp_after.map_or(0, micros),
        cursor: token.map(Position::from_token).transpose()?,
    };
    let size = resolve_page_size(request.page_size);
    let (mut found, total) = ledger.find(&query, size + 1).await?;
    let has_more = found.len() > size;
    found.truncate(size);

    // A task may have changed or gone since it was found.
    let records = try_join_all(found.iter().map(|position| ledger.load(&position.id))).await?;
    let records =
        records.into_iter().flatten().filter(|record| query.matches(&record.owner, &record.task));
    let shown = |task: Task| Task {
        artifacts: task.artifacts.filter(|_| request.include_artifacts == Some(true)),
        ..task
    };
    Ok(ListTasksResponse {
        tasks: records
            .map(|record| shown(with_history(record.task, request.history_length)))
            .collect(),
        next_page_token: found
            .last()
            .filter(|_| has_more)
            .map(|last| hex::encode(last.text()))
            .unwrap_or_default(),
        page_size: size.try_into().unwrap_or(i32::MAX),
        total_size: total.try_into().unwrap_or(i32::MAX),
    })
}
