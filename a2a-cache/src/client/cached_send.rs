//! Sends that go through the [`CacheManager`], for peers with a `cache_ttl`.

use std::any::Any;
use std::time::Duration;

use a2a::{Message, SendMessageRequest, SendMessageResponse, TaskState};
use a2a_cache_client::{Access, Error, ErrorKind, Session};
use serde_json::json;

use super::{Reply, identity};
use crate::adapter::A2aCacheAdapter;
use crate::call::{Context, Lookup, NotRecorded, Resolved};
use crate::manager::CacheManager;
use crate::policy::{MissCause, Mode, Ttl};
use crate::protocol::content::Content;
use crate::protocol::ids::{HasMetadata, Metadata, RequestIds};
use crate::protocol::marker::move_under_marker;

/// Answers from the cache, or else by `deliver`. Waits for an identical send for `max_wait` at most.
pub(super) async fn send<F: Future<Output = Result<SendMessageResponse, Error>>>(
    cache: &CacheManager,
    ttl: Ttl,
    tags: &[String],
    Session { access, endpoint, .. }: &Session<'_>,
    mut request: SendMessageRequest,
    max_wait: Duration,
    deliver: impl FnOnce(SendMessageRequest) -> F,
) -> Result<Reply, Error> {
    request.tenant.clone_from(&endpoint.tenant);
    let content = Content::of_request_within(&request, cache.limits());
    let named = request.message.extensions.as_deref().unwrap_or_default();
    // No URL has a space, so this is unambiguous. Without extensions it is the URL alone.
    let target =
        [vec![endpoint.url.to_string()], endpoint.extensions.besides(named)].concat().join(" ");
    let key = (&content, target.as_str(), identity::of(access, &endpoint.url));
    let message_id = request.message.message_id.clone();
    let agent = format!("peer:{}", access.peer);
    let not_recorded = |failure: Box<NotRecorded>| {
        Error::new(&access.peer, ErrorKind::NotRecorded(failure.to_string()))
    };
    let adapter = A2aCacheAdapter::new(cache, &agent);
    let adapter = adapter.named("send").ttl(ttl).tags(tags).max_wait(max_wait);

    let mut scope = Context::current();
    loop {
        let mut lookup = scope.enter(|| adapter.lookup::<(), _, Option<SendMessageResponse>>(&key));
        if let Lookup::Miss(miss) = &mut lookup {
            miss.compare_only(parts);
        }
        let hit = match lookup {
            Lookup::Hit(hit) => hit,
            Lookup::Miss(miss) => match miss.resolve().await.map_err(not_recorded)? {
                Resolved::Hit(hit) => hit,
                Resolved::Run(guard) => {
                    // This caller gets the answer whole, and the cache a copy without its ids.
                    let response = guard.drive(deliver(request)).await;
                    let copy = response
                        .as_ref()
                        .ok()
                        .and_then(|it| shareable(it.clone(), &message_id, &content))
                        .filter(|copy| !repeats_a_secret(copy, access));
                    guard.store(Ok(copy)).await;
                    return response.map(|response| Reply { response, cached: None });
                }
            },
        };
        if let Some(mut response) = hit.value()
            && (take_mark(&mut response) || !may_show_ids(&response, &content))
        {
            RequestIds { message: &message_id, ..RequestIds::default() }.fill_in(&mut response);
            response.all_metadata().for_each(move_under_marker);
            return Ok(Reply { response, cached: Some(hit.age(&cache.components)) });
        }
        // An earlier release stored this answer, perhaps with the first caller's ids, so send again.
        if cache.mode() == Mode::Replay {
            return Err(not_recorded(
                NotRecorded::new("send", &agent, MissCause::Unreadable).into(),
            ));
        }
        scope.refresh = true;
    }
}

/// What a stored answer says, without its ids, times and metadata.
fn parts(stored: &dyn Any) -> serde_json::Value {
    match stored.downcast_ref() {
        Some(Some(SendMessageResponse::Message(message))) => json!(message.parts),
        Some(Some(SendMessageResponse::Task(task))) => {
            let artifacts: Vec<_> = task.artifacts.iter().flatten().map(|it| &it.parts).collect();
            json!([task.status.message.as_ref().map(|it| &it.parts), artifacts])
        }
        _ => json!(null),
    }
}

impl HasMetadata for SendMessageResponse {
    fn all_metadata(&mut self) -> impl Iterator<Item = &mut Metadata> {
        let (message, artifacts, own) = match self {
            Self::Message(message) => (Some(message), None, None),
            Self::Task(task) => {
                (task.status.message.as_mut(), task.artifacts.as_mut(), Some(&mut task.metadata))
            }
        };
        let artifacts = artifacts.into_iter().flatten().flat_map(HasMetadata::all_metadata);
        message.into_iter().flat_map(HasMetadata::all_metadata).chain(artifacts).chain(own)
    }
}

/// A completed answer, without anything that leads to the first caller's task or conversation.
/// An empty history, or list of references, marks it as checked for ids.
fn shareable(
    mut response: SendMessageResponse,
    message_id: &str,
    request: &Content,
) -> Option<SendMessageResponse> {
    let detach = |message: &mut Message| {
        message.reference_task_ids = None;
        [message.task_id.take(), message.context_id.take()].map(Option::unwrap_or_default)
    };
    let [task, context] = match &mut response {
        SendMessageResponse::Message(message) => {
            let ids = detach(message);
            message.reference_task_ids = Some(Vec::new());
            ids
        }
        SendMessageResponse::Task(task) if task.status.state == TaskState::Completed => {
            task.history = Some(Vec::new());
            task.status.message.as_mut().map(detach);
            [&mut task.id, &mut task.context_id].map(std::mem::take)
        }
        SendMessageResponse::Task(_) => return None,
    };
    let ids = RequestIds { task: &task, context: &context, message: message_id };
    let json = ids.remove_from(&mut response, &request.clone().canonical()).ok()?;
    // The cache stores only values that survive JSON unchanged, and JSON drops a part's empty metadata.
    // So the copy goes through JSON first.
    serde_json::from_str(&json).ok()
}

/// Later, or in another process, nothing may know to mask it.
fn repeats_a_secret(response: &SendMessageResponse, access: &Access) -> bool {
    let json = json!(response).to_string();
    access.redact(&json) != json
}

/// Removes the mark of [`shareable`], and returns whether it was there.
fn take_mark(response: &mut SendMessageResponse) -> bool {
    match response {
        SendMessageResponse::Message(message) => message.reference_task_ids.take().is_some(),
        SendMessageResponse::Task(task) => task.history.take().is_some(),
    }
}

/// Whether an answer that an earlier release stored may hold its first caller's ids. Those ids are no
/// longer known, so this looks for a field that is named like an id, or a UUID that is not in the request.
fn may_show_ids(response: &SendMessageResponse, request: &Content) -> bool {
    const UUID_BYTES: usize = 36;
    let said = |message: &Message| json!([message.parts, message.metadata]);
    let shown = match response {
        SendMessageResponse::Message(message) => said(message),
        SendMessageResponse::Task(task) => {
            let artifacts = task.artifacts.iter().flatten();
            let artifacts = artifacts.map(|a| json!([a.name, a.description, a.parts, a.metadata]));
            let artifacts: Vec<_> = artifacts.collect();
            json!([task.metadata, task.status.message.as_ref().map(said), artifacts])
        }
    };
    let (shown, request) = (shown.to_string(), request.clone().canonical());
    let is_uuid = |text: &&[u8]| {
        let is_dash = |at| matches!(at, 8 | 13 | 18 | 23);
        (0..).zip(*text).all(|(at, c)| if is_dash(at) { *c == b'-' } else { c.is_ascii_hexdigit() })
    };
    let mut uuids = shown.as_bytes().windows(UUID_BYTES).filter(is_uuid);
    let names = shown.to_ascii_lowercase().replace(['_', '-'], "");
    ["taskid\":", "contextid\":", "sessionid\":"].iter().any(|name| names.contains(name))
        || uuids.any(|uuid| !request.contains(&*String::from_utf8_lossy(uuid)))
}
