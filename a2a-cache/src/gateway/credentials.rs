//! Whether the agent still accepts a caller. A hit never reaches the agent, so the gateway has to ask.
//!
//! It asks for a task that does not exist, which runs nothing. A caller's own sends count too, and
//! for more: an agent may check credentials on sends alone.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use a2a::error_code::TASK_NOT_FOUND;
use hashlink::LruCache;
use http::StatusCode;
use http::request::Parts;

use super::Gateway;
use super::dialect::{A2aRequest, AnswerReader, Unread};
use super::route::Incoming;
use crate::protocol::headers::may_be_secret;
use crate::util::sync::Unpoison;

/// How long the agent's word on a caller holds, and so how often it is asked.
const VALIDITY: Duration = Duration::from_mins(1);
/// How soon it is asked again if it gave no clear answer.
const PAUSE_IF_UNCLEAR: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CALLERS: usize = 100_000;
const MAX_REPLY_BYTES: usize = 64 << 10;

pub(super) struct Credentials {
    callers: Mutex<LruCache<String, Arc<Caller>>>,
    /// Whether a caller may get an answer that another paid for.
    are_answers_public: bool,
}

#[derive(Default)]
struct Caller {
    state: Mutex<State>,
    /// Held while the agent is asked, so that it is asked once for all.
    asking: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// The latest verdict, and when the request that gave it was sent.
    latest: Option<(Verdict, Instant)>,
    /// What the agent made of the caller's last send that showed either.
    may_send: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Accepted,
    Refused,
    Unclear,
}

impl Caller {
    fn state(&self) -> State {
        *self.state.lock().unpoison()
    }

    fn is_accepted(&self) -> Option<bool> {
        let State { latest, may_send } = self.state();
        let is_valid = |(verdict, asked): &(Verdict, Instant)| {
            asked.elapsed() < if *verdict == Verdict::Unclear { PAUSE_IF_UNCLEAR } else { VALIDITY }
        };
        let known = latest.filter(is_valid).map(|(verdict, _)| verdict == Verdict::Accepted);
        if may_send == Some(false) { Some(false) } else { known }
    }

    fn note(&self, verdict: Verdict, asked: Instant, may_send: Option<bool>) {
        let mut state = self.state.lock().unpoison();
        if state.latest.is_none_or(|(_, latest)| latest <= asked) {
            state.latest = Some((verdict, asked));
        }
        state.may_send = may_send.or(state.may_send);
    }
}

impl Credentials {
    pub(super) fn new(are_answers_public: bool) -> Self {
        Self { callers: Mutex::new(LruCache::new(MAX_CALLERS)), are_answers_public }
    }

    fn caller(&self, owner: &str) -> Arc<Caller> {
        let mut callers = self.callers.lock().unpoison();
        callers.get(owner).cloned().unwrap_or_else(|| {
            let caller = Arc::<Caller>::default();
            callers.insert(owner.to_owned(), caller.clone());
            caller
        })
    }

    /// Notes that the agent has answered a send that went to it at the time `asked`.
    pub(super) fn note_answer(&self, owner: &str, asked: Instant) {
        self.caller(owner).note(Verdict::Accepted, asked, Some(true));
    }

    /// Notes the status of a send that failed. A 403 may be for what was sent, and not for who sent it.
    pub(super) fn note_failure(&self, owner: &str, asked: Instant, status: StatusCode) {
        match status {
            StatusCode::UNAUTHORIZED => {
                self.caller(owner).note(Verdict::Refused, asked, Some(false));
            }
            StatusCode::FORBIDDEN => *self.caller(owner).state.lock().unpoison() = State::default(),
            _ => {}
        }
    }

    pub(super) async fn is_accepted(
        &self,
        gateway: &Gateway,
        incoming: &Incoming,
        owner: &str,
    ) -> bool {
        let caller = self.caller(owner);
        if let Some(is_accepted) = caller.is_accepted() {
            return is_accepted;
        }
        let _asking = caller.asking.lock().await;
        if caller.is_accepted().is_none() {
            let (Incoming { parts, a2a, .. }, asked) = (incoming, Instant::now());
            let mut verdict = Box::pin(ask(gateway, a2a, parts)).await;
            // An agent that tells anyone that a task is missing has not shown that this caller may send.
            if verdict == Verdict::Accepted
                && self.are_answers_public
                && caller.state().may_send.is_none()
                && Box::pin(ask(gateway, a2a, &without_secrets(parts))).await != Verdict::Refused
            {
                verdict = Verdict::Unclear;
            }
            let since = if verdict == Verdict::Unclear { Instant::now() } else { asked };
            caller.note(verdict, since, None);
        }
        caller.is_accepted() == Some(true)
    }
}

fn without_secrets(parts: &Parts) -> Parts {
    let mut anonymous = parts.clone();
    for name in parts.headers.keys().filter(|name| may_be_secret(name.as_str())) {
        anonymous.headers.remove(name);
    }
    anonymous
}

async fn ask(gateway: &Gateway, a2a: &A2aRequest, parts: &Parts) -> Verdict {
    let asking = async {
        let response =
            gateway.upstream.send(a2a.get_task(parts, &a2a::new_task_id())).await.ok()?;
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Some(Verdict::Refused);
        }
        let body = axum::body::to_bytes(response.into_body(), MAX_REPLY_BYTES).await.ok()?;
        let reply = AnswerReader::new(a2a.binding).read(&body);
        matches!(reply, Err(Unread::Error(Some(TASK_NOT_FOUND)))).then_some(Verdict::Accepted)
    };
    tokio::time::timeout(TIMEOUT, asking).await.ok().flatten().unwrap_or(Verdict::Unclear)
}
