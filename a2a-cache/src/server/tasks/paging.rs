//! Listing tasks: newest status first, by a cursor that names the last one seen.

use a2a::{A2AError, ListTasksRequest, ListTasksResponse, Task, TaskState};
use a2a_server::pagination::resolve_page_size;
use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;

use super::error::LedgerError;
use super::ledger::Ledger;
use super::owner::Owner;
use super::rows::Detail;

type Result<T> = std::result::Result<T, A2AError>;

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

    fn from_token(token: &str) -> Result<Self> {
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
    fn matches(&self, owner: &str, task: &Task) -> bool {
        self.owner.has_label(owner)
            && self.context_id.is_none_or(|context_id| context_id == task.context_id)
            && self.state.is_none_or(|state| *state == task.status.state)
    }
}

/// The page of a caller who may list nothing.
pub(in crate::server) fn empty_page(request: &ListTasksRequest) -> ListTasksResponse {
    let page_size = resolve_page_size(request.page_size).try_into().unwrap_or(i32::MAX);
    ListTasksResponse {
        tasks: Vec::new(),
        next_page_token: String::new(),
        page_size,
        total_size: 0,
    }
}

pub(in crate::server) async fn list(
    ledger: &dyn Ledger,
    owner: &Owner,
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

    let artifacts = request.include_artifacts == Some(true);
    let detail = Detail { artifacts, ..Detail::with_history(request.history_length) };
    let load = async |id: &str| match ledger.load(id, detail).await {
        Err(error @ LedgerError::NewerFormat(_)) => {
            tracing::warn!(task_id = id, %error, "a task was left out of a list");
            Ok(None)
        }
        loaded => loaded,
    };
    let records = try_join_all(found.iter().map(|position| load(&position.id))).await?;
    // A task may have changed or gone since it was found.
    let records =
        records.into_iter().flatten().filter(|record| query.matches(&record.owner, &record.task));
    Ok(ListTasksResponse {
        tasks: records.map(|record| record.task).collect(),
        next_page_token: found
            .last()
            .filter(|_| has_more)
            .map(|last| hex::encode(last.text()))
            .unwrap_or_default(),
        total_size: total.try_into().unwrap_or(i32::MAX),
        ..empty_page(request)
    })
}
