//! A page token is refused, or the pages from it on hold exactly the tasks after it. The first line
//! is the token, both as it is and in hex, the second is a request, and the others are tasks.

#![no_main]

use a2a_cache::a2a::{ListTasksRequest, Task, TaskState, error_code};
use a2a_cache::a2a_server::TaskStore;
use a2a_cache_fuzz::{each, empty_store, fuzz, lines};
use serde_json::json;

fn seeds() -> Vec<String> {
    let task = |id, context, second| {
        let status = json!({"state": "TASK_STATE_WORKING", "timestamp": format!("2026-01-01T00:00:0{second}Z")});
        json!({"id": id, "contextId": context, "status": status})
    };
    let tasks = format!("{}\n{}\n{}", task("a", "c", 0), task("b|é", "d", 1), task("c", "c", 1));
    let filtered = json!({"contextId": "c", "status": "TASK_STATE_WORKING", "statusTimestampAfter": "2026-01-01T00:00:00Z"});
    vec![
        format!("00001767225601000000|c\n{}\n{tasks}", json!({"pageSize": 1})),
        format!("\n{filtered}\n{tasks}"),
    ]
}

/// The text within the token that would follow `task`, if the request matches it.
fn position(task: &Task, request: &ListTasksRequest) -> Option<String> {
    let micros = task.status.timestamp?.timestamp_micros().max(0);
    let matches = request.status_timestamp_after.is_none_or(|at| micros >= at.timestamp_micros())
        && request.context_id.iter().all(|id| id.is_empty() || *id == task.context_id)
        && request.status.iter().all(|s| *s == TaskState::Unspecified || *s == task.status.state);
    matches.then(|| format!("{micros:020}|{}", task.id))
}

async fn check(input: &[u8]) {
    let mut lines = lines(input);
    let cursor = lines.next().unwrap_or_default();
    let request = serde_json::from_slice(lines.next().unwrap_or_default());
    let mut request: ListTasksRequest = request.or_else(|_| serde_json::from_str("{}")).unwrap();

    let (store, mut expected) = (empty_store(), Vec::new());
    for task in each::<Task>(input).filter(|task| task.status.timestamp.is_some()).take(6) {
        let position = position(&task, &request);
        expected.extend(store.create(task).await.ok().and(position));
    }
    expected.retain(|position| cursor.is_empty() || position.as_bytes() < cursor);
    expected.sort_by(|a, b| b.cmp(a));

    request.page_token = Some(String::from_utf8_lossy(cursor).into());
    assert!(store.list(&request).await.err().is_none_or(|e| e.code == error_code::INVALID_PARAMS));

    request.page_token = Some(hex::encode(cursor));
    let mut found = Vec::new();
    while request.page_token.is_some() {
        let page = match store.list(&request).await {
            Err(error) if error.code == error_code::INVALID_PARAMS && found.is_empty() => return,
            page => page.unwrap(),
        };
        found.extend(page.tasks.iter().map(|task| position(task, &request).unwrap()));
        request.page_token = Some(page.next_page_token).filter(|token| !token.is_empty());
    }
    assert_eq!(found, expected);
}

fuzz!(seeds, check);
