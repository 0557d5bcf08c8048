//! Whether the agent still accepts a caller. A hit never reaches the agent, so the gateway has to ask.
//!
//! It asks for a task that does not exist, which runs nothing.
//!
//! | The agent | The caller is |
//! |---|---|
//! | refuses the request, or the caller's last send | [`Refused`](Standing::Refused) |
//! | says that the task is missing | [`Accepted`](Standing::Accepted) |
//! | says so to anyone, though it wants credentials | [`Unproven`](Standing::Unproven), but for a minute after each send that it answers |

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use a2a::error_code::TASK_NOT_FOUND;
use a2a_cache_client::Binding;
use axum::body::Body;
use hashlink::LruCache;
use http::{Request, StatusCode};

use super::Gateway;
use super::caching::Owner;
use super::dialect::{AnswerReader, Unread};
use super::route::Incoming;
use crate::util::sync::Unpoison;

/// How long the agent's word on a caller holds, and so how often it is asked.
pub(super) const VALIDITY: Duration = Duration::from_mins(1);
/// How soon it is asked again if it gave no clear answer.
const PAUSE_IF_UNCLEAR: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CALLERS: usize = 100_000;
const MAX_REPLY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Accepted,
    /// The agent may check credentials on sends alone, and has answered none of this caller's lately.
    Unproven,
    /// The agent refuses the caller, or gives no clear answer.
    Refused,
}

pub(super) struct Credentials {
    callers: Mutex<LruCache<Arc<str>, Arc<Caller>>>,
    /// Whether a caller may get an answer that another paid for.
    are_answers_public: bool,
    /// Set once a send gets a 401, which shows that the agent wants credentials whatever its card says.
    has_refused_a_send: AtomicBool,
    warning: Once,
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
    last_send: Option<LastSend>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Accepted,
    /// A request with no credential is accepted too.
    AcceptsAnyone,
    Refused,
    Unclear,
}

#[derive(Clone, Copy, PartialEq)]
enum LastSend {
    Answered(Instant),
    Refused,
}

impl Caller {
    fn state(&self) -> State {
        *self.state.lock().unpoison()
    }

    fn valid_verdict(&self) -> Option<Verdict> {
        let (verdict, asked) = self.state().latest?;
        let validity = if verdict == Verdict::Unclear { PAUSE_IF_UNCLEAR } else { VALIDITY };
        (asked.elapsed() < validity).then_some(verdict)
    }

    /// The verdict that still holds, or else a new one from `ask`.
    async fn verdict<F: Future<Output = Verdict>>(&self, ask: impl FnOnce() -> F) -> Verdict {
        if let Some(verdict) = self.valid_verdict() {
            return verdict;
        }
        let _asking = self.asking.lock().await;
        if self.valid_verdict().is_none() {
            let asked = Instant::now();
            let verdict = Box::pin(ask()).await;
            self.note(
                verdict,
                if verdict == Verdict::Unclear { Instant::now() } else { asked },
                None,
            );
        }
        self.valid_verdict().unwrap_or(Verdict::Unclear)
    }

    fn note(&self, verdict: Verdict, asked: Instant, send: Option<LastSend>) {
        let mut state = self.state.lock().unpoison();
        if state.latest.is_none_or(|(_, latest)| latest <= asked) {
            state.latest = Some((verdict, asked));
        }
        state.last_send = send.or(state.last_send);
    }
}

impl Credentials {
    pub(super) fn new(are_answers_public: bool) -> Self {
        Self {
            callers: Mutex::new(LruCache::new(MAX_CALLERS)),
            are_answers_public,
            has_refused_a_send: AtomicBool::new(false),
            warning: Once::new(),
        }
    }

    fn caller(&self, id: &Arc<str>) -> Arc<Caller> {
        let mut callers = self.callers.lock().unpoison();
        callers.get(id).cloned().unwrap_or_else(|| {
            let caller = Arc::<Caller>::default();
            callers.insert(id.clone(), caller.clone());
            caller
        })
    }

    /// Notes that the agent has answered a send that went to it at the time `asked`.
    pub(super) fn note_answer(&self, owner: &Owner, asked: Instant) {
        let send = LastSend::Answered(Instant::now());
        self.caller(&owner.id).note(Verdict::Accepted, asked, Some(send));
    }

    /// Notes the status of a send that failed. A 403 may be for what was sent, and not for who sent it.
    pub(super) fn note_failure(&self, owner: &Owner, asked: Instant, status: StatusCode) {
        if status == StatusCode::UNAUTHORIZED {
            self.has_refused_a_send.store(true, Relaxed);
            self.caller(&owner.id).note(Verdict::Refused, asked, Some(LastSend::Refused));
        } else if status == StatusCode::FORBIDDEN {
            *self.caller(&owner.id).state.lock().unpoison() = State::default();
        }
    }

    pub(super) async fn standing(
        &self,
        gateway: &Gateway,
        incoming: &Incoming,
        owner: &Owner,
    ) -> Standing {
        let caller = self.caller(&owner.id);
        if caller.state().last_send == Some(LastSend::Refused) {
            return Standing::Refused;
        }
        let verdict = caller.verdict(|| self.ask_about(gateway, incoming, owner, &caller)).await;
        match (verdict, caller.state().last_send) {
            (Verdict::Accepted, _) => Standing::Accepted,
            (Verdict::AcceptsAnyone, Some(LastSend::Answered(at))) if at.elapsed() < VALIDITY => {
                Standing::Accepted
            }
            (Verdict::AcceptsAnyone, _) => Standing::Unproven,
            (Verdict::Refused | Verdict::Unclear, _) => Standing::Refused,
        }
    }

    async fn ask_about(
        &self,
        gateway: &Gateway,
        Incoming { parts, a2a, .. }: &Incoming,
        owner: &Owner,
        caller: &Caller,
    ) -> Verdict {
        let verdict = ask(gateway, a2a.binding, a2a.get_task(parts, &a2a::new_task_id())).await;
        let may_be_revoked = !owner.is_anonymous
            && (gateway.cards.wants_credentials() || self.has_refused_a_send.load(Relaxed));
        let is_stranger = self.are_answers_public && caller.state().last_send.is_none();
        if verdict != Verdict::Accepted || !(may_be_revoked || is_stranger) {
            return verdict;
        }
        let anyone = self.caller(&format!("{:?} {}", a2a.binding, a2a.path()).into());
        let ask_as_anyone =
            || ask(gateway, a2a.binding, a2a.get_task_as_anyone(&a2a::new_task_id()));
        if anyone.verdict(ask_as_anyone).await == Verdict::Refused {
            return verdict;
        }
        if may_be_revoked {
            self.warning.call_once(|| {
                tracing::warn!(
                    "the agent wants credentials, but lets anyone ask for a task; so that a revoked \
                     one stops hitting, each caller hits only for a minute after a run of its own. \
                     If a proxy in front of the gateway checks credentials, add --behind-auth"
                );
            });
        }
        Verdict::AcceptsAnyone
    }
}

/// Sends a request for a task that does not exist.
async fn ask(gateway: &Gateway, binding: Binding, request: Request<Body>) -> Verdict {
    let asking = async {
        let response = gateway.upstream.send(request).await.ok()?;
        if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Some(Verdict::Refused);
        }
        let body = axum::body::to_bytes(response.into_body(), MAX_REPLY_BYTES).await.ok()?;
        let reply = AnswerReader::new(binding).read(&body);
        matches!(reply, Err(Unread::Error(Some(TASK_NOT_FOUND)))).then_some(Verdict::Accepted)
    };
    tokio::time::timeout(TIMEOUT, asking).await.ok().flatten().unwrap_or(Verdict::Unclear)
}
