//! Listing our tasks among the agent's, newest first.
//!
//! A page token of ours holds the last of our tasks that was listed, and the agent's own token. If
//! only some of the agent's page fits, the agent is asked again for just those, to get that token.

use std::cmp::Reverse;

use a2a::{ListTasksRequest, TaskState};
use a2a_cache::exchange::json::Json;
use a2a_cache_client::non_empty;
use a2a_server::pagination::resolve_page_size;
use axum::body::{Body, to_bytes};
use axum::http::{Response, response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::DateTime;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::task::{self, Position, Summary};
use super::{HitTasks, ID_PREFIX};
use crate::gateway::Gateway;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::dialect::{self, Operation};
use crate::gateway::http::request_headers;
use crate::gateway::http::response_headers::OF_THE_BODY;
use crate::gateway::pipeline::aliases::Aliases;
use crate::gateway::pipeline::forward::pass_on;
use crate::gateway::pipeline::writes::{self, Asked};
use crate::gateway::report::outcome::{Outcome, Pass, with_outcome};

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
#[derive(Default)]
struct Page {
    /// Each with the time of its status.
    tasks: Vec<(u64, Json)>,
    next_page_token: String,
    total_size: u64,
    /// Its head, and the other fields of its result.
    rest: Option<(response::Parts, Json)>,
}

/// What the caller gets if the agent gives no page.
type Failure = Box<Response<Body>>;

struct Listing<'a> {
    gateway: &'a Gateway,
    incoming: &'a Incoming,
    aliases: &'a Aliases,
    list: &'a ListTasksRequest,
}

/// A task with the time of its status. One without a time counts as the oldest.
fn timed(mut task: Json) -> (u64, Json) {
    let time = task.get("status").and_then(|status| status.get("timestamp")?.text());
    let time = time.and_then(|time| DateTime::parse_from_rfc3339(&time).ok());
    (time.and_then(|time| time.timestamp_millis().try_into().ok()).unwrap_or(0), task)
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
            (Some(next), Some((time, _))) if next.created_ms >= *time => own += 1,
            (_, Some(_)) => agents += 1,
            (Some(_), None) if page.next_page_token.is_empty() => own += 1,
            _ => break,
        }
    }
    (own, agents)
}

impl HitTasks {
    /// The agent's own reply if the caller has no task of ours that matches.
    pub(in crate::gateway) async fn list(
        &self,
        gateway: &Gateway,
        incoming: Incoming,
        aliases: &Aliases,
    ) -> Response<Body> {
        let Operation::List(list) = &incoming.a2a.operation else { unreachable!("it is a list") };
        let (owner, token) = (&incoming.caller.id, non_empty(list.page_token.as_ref()));
        let cursor = token.map_or_else(|| Some(Cursor::default()), Cursor::from_token);
        if let Some(cursor) = cursor {
            let ours = matching(self.summaries(owner).await, list);
            // A caller that has tasks here has sent its headers before, so they can be sent again.
            if (token.is_some() || !ours.is_empty())
                && gateway.caching.credentials.admits_to_tasks(gateway, &incoming).await
            {
                let listing = Listing { gateway, incoming: &incoming, aliases, list };
                return self
                    .merged(&listing, owner, &ours, cursor)
                    .await
                    .unwrap_or_else(|failure| *failure);
            }
        }
        pass_on(gateway, incoming, Pass::AgentsTask).await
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

        let mut tasks = self.open_all(listing, owner, &ours[..own]).await;
        // Those that were purged, or that the agent lists under its own id.
        let gone = own - tasks.len();
        tasks.append(&mut page.tasks);
        tasks.sort_by_key(|(time, _)| Reverse(*time));
        let has_more = own < ours.len() || cursor.agent_total.is_none();
        let (head, result) = page.rest.unzip();
        let mut result = result.unwrap_or(Json::object([]));
        result.set("tasks", Json::List(tasks.into_iter().map(|(_, task)| task).collect()));
        result
            .set("nextPageToken", Json::of(&if has_more { cursor.token() } else { String::new() }));
        result.set("pageSize", Json::of(&size));
        result
            .set("totalSize", Json::of(&page.total_size.saturating_add((all.len() - gone) as u64)));
        let request = &listing.incoming.a2a;
        let response = request.respond(request.body_with(&result.to_string()));
        let Some(mut head) = head else { return Ok(with_outcome(response, Outcome::Task)) };
        for name in OF_THE_BODY {
            head.headers.remove(name);
        }
        Ok(Response::from_parts(head, response.into_body()))
    }

    async fn open_all(
        &self,
        listing: &Listing<'_>,
        owner: &str,
        at: &[Position],
    ) -> Vec<(u64, Json)> {
        let (Listing { incoming, list, .. }, ids) =
            (listing, at.iter().map(|position| position.id.as_str()));
        let mut tasks = self.load(owner, &ids.collect::<Vec<_>>()).await;
        let wants_completed = list.status == Some(TaskState::Completed);
        tasks.retain(|task| {
            task.at_agent().is_none() && (task.answer.is_some() || !wants_completed)
        });
        let opened = tasks.iter().rev().filter_map(|task| {
            let mut json = Json::parse(&task.result(&incoming.a2a, list.history_length)?)?;
            if list.include_artifacts != Some(true) {
                json.take("artifacts");
            }
            Some((task.record.created_ms, json))
        });
        opened.collect()
    }
}

impl Listing<'_> {
    #[expect(clippy::unnecessary_box_returns, reason = "an error this large is boxed")]
    fn failure(&self, message: &str) -> Failure {
        let response =
            dialect::bad_gateway(&self.incoming.parts, Some(&self.incoming.a2a), message);
        Box::new(with_outcome(response, Outcome::Failed))
    }

    /// The agent's next tasks. Any other reply of the agent's goes to the caller as it is.
    async fn page(&self, cursor: &Cursor, size: usize) -> Result<Page, Failure> {
        if let Some(total_size) = cursor.agent_total {
            return Ok(Page { total_size, ..Page::default() });
        }
        let (page_size, page_token) = (size.try_into().ok(), cursor.agent_token.clone());
        let context_id =
            self.list.context_id.as_deref().map(|id| self.aliases.at_agent(id).to_owned());
        let list = ListTasksRequest { context_id, page_size, page_token, ..self.list.clone() };
        let request = self
            .incoming
            .a2a
            .list_tasks(request_headers::as_caller(&self.gateway.caching, self.incoming), &list);
        let response = self.gateway.upstream.send(request).await;
        let response = response.map_err(|error| self.failure(&error.to_string()))?;
        let (head, body) =
            writes::watch(self.gateway, Some(&self.incoming.caller), Asked::ForTasks, response)
                .await
                .into_parts();
        let body = to_bytes(body, MAX_PAGE_BYTES).await;
        let body = body.map_err(|_| self.failure("the agent's list of tasks can't be read"))?;
        let mut result = str::from_utf8(&body).ok().and_then(Json::parse);
        if self.incoming.a2a.binding.is_json_rpc() {
            result = result.and_then(|mut envelope| envelope.take("result"));
        }
        let Some(mut result) = result.filter(|_| head.status.is_success()) else {
            return Err(Box::new(Response::from_parts(head, body.into())));
        };
        Ok(Page {
            tasks: result.take("tasks").into_iter().flat_map(Json::into_items).map(timed).collect(),
            next_page_token: result
                .take("nextPageToken")
                .and_then(|it| it.text())
                .unwrap_or_default(),
            total_size: result.take("totalSize").and_then(|it| it.read()).unwrap_or_default(),
            rest: Some((head, result)),
        })
    }
}
