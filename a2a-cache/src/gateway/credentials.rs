//! Whether the agent still accepts a caller. A hit never reaches the agent, so the gateway has to ask.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use a2a::error_code::{METHOD_NOT_FOUND, TASK_NOT_FOUND, UNSUPPORTED_OPERATION};
use hashlink::LruCache;
use http::StatusCode;

use super::Gateway;
use super::dialect::{AnswerReader, Unread};
use super::route::Incoming;
use crate::util::sync::Unpoison;

/// How long the agent's word on a caller holds, and so how often it is asked.
const VALIDITY: Duration = Duration::from_mins(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CALLERS: usize = 100_000;
const MAX_REPLY_BYTES: usize = 64 << 10;

pub(super) struct Credentials(Mutex<LruCache<String, Arc<Caller>>>);

#[derive(Default)]
struct Caller {
    verdict: Mutex<Option<Verdict>>,
    /// Held while the agent is asked, so that it is asked once for all.
    asking: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy)]
struct Verdict {
    /// When the request that showed it was sent.
    asked: Instant,
    is_accepted: bool,
}

impl Default for Credentials {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_CALLERS)))
    }
}

impl Caller {
    fn known(&self) -> Option<bool> {
        let verdict = (*self.verdict.lock().unpoison())?;
        (verdict.asked.elapsed() < VALIDITY).then_some(verdict.is_accepted)
    }

    fn note(&self, new: Verdict) {
        let mut verdict = self.verdict.lock().unpoison();
        *verdict = verdict.filter(|known| known.asked > new.asked).or(Some(new));
    }
}

pub(super) fn is_refusal(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

impl Credentials {
    fn caller(&self, owner: &str) -> Arc<Caller> {
        let mut callers = self.0.lock().unpoison();
        callers.get(owner).cloned().unwrap_or_else(|| {
            let caller = Arc::<Caller>::default();
            callers.insert(owner.to_owned(), caller.clone());
            caller
        })
    }

    /// Notes what the agent made of a send that went to it at the time `asked`.
    pub(super) fn note(&self, owner: &str, asked: Instant, is_accepted: bool) {
        self.caller(owner).note(Verdict { asked, is_accepted });
    }

    /// If the agent gives no clear answer, the caller is not accepted until one of its sends succeeds.
    pub(super) async fn is_accepted(
        &self,
        gateway: &Gateway,
        incoming: &Incoming,
        owner: &str,
    ) -> bool {
        let caller = self.caller(owner);
        if let Some(is_accepted) = caller.known() {
            return is_accepted;
        }
        let _asking = caller.asking.lock().await;
        if caller.known().is_none() {
            let asked = Instant::now();
            let answer = tokio::time::timeout(TIMEOUT, Box::pin(ask(gateway, incoming))).await;
            caller.note(Verdict { asked, is_accepted: answer == Ok(Some(true)) });
        }
        caller.known() == Some(true)
    }
}

/// Gets a task that does not exist, which runs nothing. An agent that says so has let the caller in.
async fn ask(gateway: &Gateway, Incoming { parts, a2a, .. }: &Incoming) -> Option<bool> {
    let response = gateway.upstream.send(a2a.get_task(parts, &a2a::new_task_id())).await.ok()?;
    if is_refusal(response.status()) {
        return Some(false);
    }
    let body = axum::body::to_bytes(response.into_body(), MAX_REPLY_BYTES).await.ok()?;
    Some(matches!(
        AnswerReader::new(a2a.binding).read(&body),
        Err(Unread::Error(Some(TASK_NOT_FOUND | METHOD_NOT_FOUND | UNSUPPORTED_OPERATION)))
    ))
}
