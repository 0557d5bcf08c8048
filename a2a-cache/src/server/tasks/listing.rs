//! Answers a request for a list of tasks, a page at a time.

use a2a::{ListTasksRequest, ListTasksResponse, TaskState};
use a2a_server::pagination::resolve_page_size;
use futures_util::future::try_join_all;

use super::error::LedgerError;
use super::ledger::Ledger;
use super::owner::Owner;
use super::paging::{Position, Query, Result, micros};
use super::rows::Detail;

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
