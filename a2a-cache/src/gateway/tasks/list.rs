//! Listing our tasks among the agent's, newest first.
//!
//! A page token of ours holds the last of our tasks that was listed, and the agent's own token. If
//! only some of the agent's page fits, the agent is asked again for just those, to get that token.

use std::cmp::Reverse;

use a2a::{ListTasksRequest, TaskState};
use a2a_cache_client::non_empty;
use a2a_server::pagination::resolve_page_size;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::request::Parts;
use axum::http::{Request, Response, header, response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::DateTime;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::task::{self, Position, Summary};
use super::{HitTasks, ID_PREFIX};
use crate::gateway::Gateway;
use crate::gateway::dialect::{self, A2aRequest, Operation};

const MAX_PAGE_BYTES: usize = 64 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    last: Option<Position>,
    agent_token: Option<String>,
    /// How many tasks the agent has, once all of them have been listed.
    agent_total: Option<u64>,
}

impl Cursor {
    fn from_token(token: &str) -> Option<Self> {
        serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token.strip_prefix(ID_PREFIX)?).ok()?).ok()
    }

    fn token(&self) -> String {
        [ID_PREFIX, &URL_SAFE_NO_PAD.encode(json!(self).to_string())].concat()
    }
}

/// A page of the agent's, as it came.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Page {
    tasks: Vec<Value>,
    next_page_token: String,
    total_size: u64,
    #[serde(flatten)]
    rest: Map<String, Value>,
    #[serde(skip)]
    head: Option<response::Parts>,
}

/// What the caller gets if the agent gives no page.
type Failure = Box<Response<Body>>;

struct Listing<'a> {
    gateway: &'a Gateway,
    request: &'a A2aRequest,
    parts: &'a Parts,
    list: &'a ListTasksRequest,
}

/// A task without a time counts as the oldest.
fn status_ms(task: &Value) -> u64 {
    let time = task["status"]["timestamp"].as_str().map(DateTime::parse_from_rfc3339);
    time.and_then(|time| time.ok()?.timestamp_millis().try_into().ok()).unwrap_or(0)
}

fn matching(mut tasks: Vec<Summary>, list: &ListTasksRequest) -> Vec<Position> {
    let context = non_empty(list.context_id.as_ref()).map(task::context_digest);
    let since = list.status_timestamp_after.map_or(0, |time| time.timestamp_millis());
    tasks.retain(|task| {
        matches!(list.status, None | Some(TaskState::Unspecified | TaskState::Completed))
            && context.as_ref().is_none_or(|context| *context == task.context_digest)
            && task.position.created_ms.cast_signed() >= since
    });
    tasks.into_iter().map(|task| task.position).collect()
}

/// How many of our tasks and of the agent's make up the next `size`.
fn shares(ours: &[Position], page: &Page, size: usize) -> (usize, usize) {
    let (mut own, mut agents) = (0, 0);
    while own + agents < size {
        match (ours.get(own), page.tasks.get(agents)) {
            (Some(next), Some(task)) if next.created_ms >= status_ms(task) => own += 1,
            (_, Some(_)) => agents += 1,
            (Some(_), None) if page.next_page_token.is_empty() => own += 1,
            _ => break,
        }
    }
    (own, agents)
}

impl HitTasks {
    /// The agent's own reply if `owner` has no task of ours that matches.
    pub(crate) async fn list(
        &self,
        gateway: &Gateway,
        owner: &str,
        request: &A2aRequest,
        parts: Parts,
        body: Bytes,
    ) -> Response<Body> {
        let Operation::List(list) = &request.operation else { unreachable!("it is a list") };
        let listing = Listing { gateway, request, parts: &parts, list };
        let token = non_empty(list.page_token.as_ref());
        let cursor = token.map_or_else(|| Some(Cursor::default()), Cursor::from_token);
        if let Some(cursor) = cursor {
            let ours = matching(self.summaries(owner).await, list);
            if token.is_some() || !ours.is_empty() {
                let merged = Box::pin(self.merged(&listing, owner, &ours, cursor)).await;
                return merged.unwrap_or_else(|failure| *failure);
            }
        }
        let response = listing.send(Request::from_parts(parts.clone(), body.into())).await;
        response.unwrap_or_else(|failure| *failure)
    }

    async fn merged(
        &self,
        listing: &Listing<'_>,
        owner: &str,
        all: &[Position],
        mut cursor: Cursor,
    ) -> Result<Response<Body>, Failure> {
        let size = resolve_page_size(listing.list.page_size);
        let listed = cursor.last.as_ref().map_or(0, |last| all.partition_point(|it| it >= last));
        let ours = &all[listed..];
        let mut page = listing.page(&cursor, size).await?;
        let (own, agents) = shares(ours, &page, size);
        if agents == 0 && !page.tasks.is_empty() {
            page.tasks.clear();
        } else {
            if agents < page.tasks.len() {
                page = listing.page(&cursor, agents).await?;
            }
            cursor.agent_total = page.next_page_token.is_empty().then_some(page.total_size);
            cursor.agent_token = Some(std::mem::take(&mut page.next_page_token));
        }
        cursor.last = ours[..own].last().cloned().or(cursor.last);

        let mut tasks = self.open_all(owner, &ours[..own], listing.list).await;
        tasks.append(&mut page.tasks);
        tasks.sort_by_cached_key(|task| Reverse(status_ms(task)));
        let has_more = own < ours.len() || cursor.agent_total.is_none();
        let mut result = Value::Object(page.rest);
        result["tasks"] = tasks.into();
        result["nextPageToken"] = if has_more { cursor.token() } else { String::new() }.into();
        result["pageSize"] = size.into();
        result["totalSize"] = page.total_size.saturating_add(all.len() as u64).into();
        let response = listing.request.respond_with_json([result.to_string()]);
        let Some(mut head) = page.head else { return Ok(response) };
        for name in [header::CONTENT_LENGTH, header::ETAG, header::LAST_MODIFIED] {
            head.headers.remove(name);
        }
        Ok(Response::from_parts(head, response.into_body()))
    }

    async fn open_all(&self, owner: &str, at: &[Position], list: &ListTasksRequest) -> Vec<Value> {
        let ids: Vec<_> = at.iter().map(|position| position.id.as_str()).collect();
        let mut tasks = self.load(owner, &ids).await;
        tasks.sort_unstable_by(|a, b| b.record.id.cmp(&a.record.id));
        let opened = tasks.iter().filter_map(|task| task.open(list.history_length));
        opened
            .map(|mut task| {
                task.artifacts.take_if(|_| list.include_artifacts != Some(true));
                json!(task)
            })
            .collect()
    }
}

impl Listing<'_> {
    #[expect(clippy::unnecessary_box_returns, reason = "an error this large is boxed")]
    fn failure(&self, message: &str) -> Failure {
        Box::new(dialect::bad_gateway(self.parts, Some(self.request), message))
    }

    #[expect(clippy::unnecessary_box_returns, reason = "an error this large is boxed")]
    fn unreadable(&self) -> Failure {
        self.failure("the agent's list of tasks can't be read")
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Failure> {
        self.gateway.upstream.send(request).await.map_err(|error| self.failure(&error.to_string()))
    }

    /// The agent's next tasks. Any other reply of the agent's goes to the caller as it is.
    async fn page(&self, cursor: &Cursor, size: usize) -> Result<Page, Failure> {
        if let Some(total_size) = cursor.agent_total {
            return Ok(Page { total_size, ..Page::default() });
        }
        let (page_size, page_token) = (size.try_into().ok(), cursor.agent_token.clone());
        let list = ListTasksRequest { page_size, page_token, ..self.list.clone() };
        let (head, body) =
            self.send(self.request.list_tasks(self.parts, &list)).await?.into_parts();
        let body = to_bytes(body, MAX_PAGE_BYTES).await.map_err(|_| self.unreadable())?;
        let mut json: Value = serde_json::from_slice(&body).unwrap_or_default();
        if self.request.binding.is_json_rpc() {
            json = json.get_mut("result").map(Value::take).unwrap_or_default();
        }
        match serde_json::from_value(json) {
            Ok(page) if head.status.is_success() => Ok(Page { head: Some(head), ..page }),
            _ => Err(Box::new(Response::from_parts(head, body.into()))),
        }
    }
}
