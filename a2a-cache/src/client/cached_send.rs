//! Sends that go through the [`CacheManager`], for peers with a `cache_ttl`.

use std::time::Duration;

use a2a::{Message, SendMessageRequest, SendMessageResponse, TaskState};
use a2a_cache_client::{Error, Session};
use sha2::{Digest, Sha256};

use super::Reply;
use crate::protocol::content::Content;
use crate::{A2aCacheAdapter, CacheManager, Ttl, aobserve};

/// Answers from the cache, or else by `deliver`. Waits for an identical send for `patience` at most.
pub(super) async fn send<F: Future<Output = Result<SendMessageResponse, Error>>>(
    cache: &CacheManager,
    ttl: Ttl,
    Session { access, endpoint, .. }: &Session<'_>,
    mut request: SendMessageRequest,
    patience: Duration,
    deliver: impl FnOnce(SendMessageRequest) -> F,
) -> Result<Reply, Error> {
    request.tenant.clone_from(&endpoint.tenant);
    let credential = access
        .credential
        .as_ref()
        .map(|(name, value)| (name.as_str(), hex::encode(Sha256::digest(value))));
    let key = (Content::of_request(&request), endpoint.url.as_str(), credential);

    // The caller whose send it was gets the answer whole, and the cache a copy without its ids.
    let mut live = None;
    let call =
        async |_| live.insert(deliver(request).await).as_ref().ok().cloned().and_then(shareable);
    let adapter = A2aCacheAdapter::new(cache, format!("peer:{}", access.peer));
    let adapter = adapter.named("send").ttl(ttl).max_wait(patience);
    let (stored, report) = aobserve(adapter.aprocess(call, key)).await;
    match (live, stored) {
        (Some(live), _) => live.map(|response| Reply { response, cached: None }),
        (None, Some(response)) => Ok(Reply {
            response,
            cached: Some(report.map(|report| report.age).unwrap_or_default()),
        }),
        (None, None) => unreachable!("only a run gives `None`, and a run sets `live`"),
    }
}

/// A completed answer, without anything that leads to the first caller's task or conversation.
fn shareable(mut response: SendMessageResponse) -> Option<SendMessageResponse> {
    let detach = |message: &mut Message| {
        (message.task_id, message.context_id, message.reference_task_ids) = (None, None, None);
    };
    match &mut response {
        SendMessageResponse::Message(message) => detach(message),
        SendMessageResponse::Task(task) if task.status.state == TaskState::Completed => {
            (task.id, task.context_id, task.history) = Default::default();
            task.status.message.iter_mut().for_each(detach);
        }
        SendMessageResponse::Task(_) => return None,
    }
    // JSON drops a part's empty metadata, and only what comes back from JSON as it is gets shared.
    serde_json::to_value(response).and_then(serde_json::from_value).ok()
}
