//! Whether the agent still accepts a caller. A hit never reaches the agent, so the gateway has to ask.
//!
//! It asks for a task that does not exist, which runs nothing.
//!
//! | The agent | The caller is |
//! |---|---|
//! | refuses that request, or the caller's last send | [`Refused`](Standing::Refused) |
//! | says that the task is missing, or has just answered a send of the caller's | [`Accepted`](Standing::Accepted) |
//! | says so to anyone, though it wants credentials | [`Unproven`](Standing::Unproven) |
//! | says something else, or nothing | [`Unknown`](Standing::Unknown) |

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use a2a::error_code::{INTERNAL_ERROR, TASK_NOT_FOUND};
use a2a_cache_client::Binding;
use axum::body::Body;
use hashlink::LruCache;
use http::{Request, StatusCode};

use super::Gateway;
use super::caching::Owner;
use super::dialect::{AnswerReader, Unread};
use super::route::Incoming;
use super::upstream::is_refusal;
use crate::policy::Mode;
use crate::util::sync::Unpoison;

/// How long the agent's word on a caller holds, and so how often it is asked.
pub(super) const VALIDITY: Duration = Duration::from_mins(1);
/// How soon it is asked again if it was down or busy.
const PAUSE_IF_DOWN: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CALLERS: usize = 100_000;
const MAX_REPLY_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Accepted,
    /// The agent may check credentials on sends alone, and has answered none of this caller's lately.
    Unproven,
    Unknown,
    Refused,
}

pub(super) struct Credentials {
    callers: Mutex<LruCache<Arc<str>, Arc<Caller>>>,
    /// Whether a caller may get an answer that another paid for.
    are_answers_public: bool,
    /// Whether a proxy in front of the gateway checks credentials.
    is_behind_auth: bool,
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
    /// Whether a send of its has had a 403.
    was_forbidden: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Accepted,
    /// The task is missing, but a request with no credential is not refused either.
    AcceptsAnyone,
    Refused,
    /// The reply is neither a refusal nor that the task is missing.
    Other,
    Down,
}

#[derive(Clone, Copy)]
enum LastSend {
    /// When the answer came.
    Answered(Instant),
    /// When the send went out.
    Refused(Instant),
}

impl Caller {
    fn state(&self) -> State {
        *self.state.lock().unpoison()
    }

    fn valid_verdict(&self) -> Option<Verdict> {
        let (verdict, asked) = self.state().latest?;
        let validity = if verdict == Verdict::Down { PAUSE_IF_DOWN } else { VALIDITY };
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
            self.note(verdict, if verdict == Verdict::Down { Instant::now() } else { asked }, None);
        }
        self.valid_verdict().unwrap_or(Verdict::Down)
    }

    fn note(&self, verdict: Verdict, asked: Instant, send: Option<LastSend>) {
        let mut state = self.state.lock().unpoison();
        if state.latest.is_none_or(|(_, latest)| latest <= asked) {
            state.latest = Some((verdict, asked));
        }
        // A long run may end after a later send has been refused.
        if !matches!(state.last_send, Some(LastSend::Refused(later)) if later > asked) {
            state.last_send = send.or(state.last_send);
        }
    }
}

impl Credentials {
    pub(super) fn new(are_answers_public: bool, is_behind_auth: bool) -> Self {
        Self {
            callers: Mutex::new(LruCache::new(MAX_CALLERS)),
            are_answers_public,
            is_behind_auth,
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
            self.caller(&owner.id).note(Verdict::Refused, asked, Some(LastSend::Refused(asked)));
        } else if status == StatusCode::FORBIDDEN {
            let caller = self.caller(&owner.id);
            let mut state = caller.state.lock().unpoison();
            state.last_send.take_if(|send| matches!(send, LastSend::Answered(_)));
            state.was_forbidden = true;
        }
    }

    pub(super) async fn standing(
        &self,
        gateway: &Gateway,
        incoming: &Incoming,
        owner: &Owner,
    ) -> Standing {
        // A dry run serves nothing, and a replay has no agent to ask.
        if self.is_behind_auth || matches!(gateway.cache.mode(), Mode::DryRun | Mode::Replay) {
            return Standing::Accepted;
        }
        let caller = self.caller(&owner.id);
        if let Some(LastSend::Refused(_)) = caller.state().last_send {
            return Standing::Refused;
        }
        let verdict = caller.verdict(|| self.ask_about(gateway, incoming, owner, &caller)).await;
        let State { last_send, was_forbidden, .. } = caller.state();
        match (verdict, last_send) {
            // Its credential may be for reading tasks alone.
            (Verdict::Accepted, None) if was_forbidden && self.are_answers_public => {
                Standing::Unproven
            }
            (Verdict::Accepted, _) => Standing::Accepted,
            (Verdict::Refused, _) => Standing::Refused,
            (_, Some(LastSend::Answered(at))) if at.elapsed() < VALIDITY => Standing::Accepted,
            (Verdict::AcceptsAnyone, _) => Standing::Unproven,
            (Verdict::Other | Verdict::Down, _) => Standing::Unknown,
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
        let wants_credentials = gateway.cards.facts.wants_credentials()
            || self.has_refused_a_send.load(Relaxed)
            || caller.state().was_forbidden;
        let may_be_revoked = wants_credentials && !owner.is_anonymous;
        let is_stranger = self.are_answers_public && caller.state().last_send.is_none();
        if verdict != Verdict::Accepted || !(may_be_revoked || is_stranger) {
            return verdict;
        }
        let anyone = self.caller(&format!("{:?} {}", a2a.binding, a2a.path()).into());
        let ask_as_anyone =
            || ask(gateway, a2a.binding, a2a.get_task_as_anyone(&a2a::new_task_id()));
        let for_anyone = anyone.verdict(ask_as_anyone).await;
        if for_anyone == Verdict::Refused {
            return verdict;
        }
        if may_be_revoked && for_anyone != Verdict::Down {
            self.warning.call_once(|| {
                tracing::warn!(
                    "the agent wants credentials, but does not refuse a GetTask that has none. To keep \
                     revoked credentials from hitting, a caller hits only for a minute after its own run. \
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
        match response.status().as_u16() {
            _ if is_refusal(response.status()) => return Some(Verdict::Refused),
            408 | 429 | 502..=504 => return None,
            _ => {}
        }
        let is_fault = response.status().is_server_error();
        let body = axum::body::to_bytes(response.into_body(), MAX_REPLY_BYTES).await.ok()?;
        match AnswerReader::new(binding).read(&body) {
            Err(Unread::Error(Some(TASK_NOT_FOUND))) => Some(Verdict::Accepted),
            Err(Unread::Error(Some(INTERNAL_ERROR))) => None,
            _ => (!is_fault).then_some(Verdict::Other),
        }
    };
    tokio::time::timeout(TIMEOUT, asking).await.ok().flatten().unwrap_or(Verdict::Down)
}
