//! Whether the agent still accepts a caller. A hit never reaches the agent, so the gateway has to know.
//!
//! A credential counts as accepted for `--recheck-after` after one of these:
//!
//! - the agent answers a send that has it;
//! - the agent says that a made-up task is missing, and refuses the same request without the credential.

use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a::error_code::{INTERNAL_ERROR, TASK_NOT_FOUND};
use a2a_cache::Mode;
use a2a_cache::command::util::Unpoison;
use a2a_cache_client::Binding;
use axum::body::Body;
use http::Request;

use super::callers::{Credentials, Probe, Verdict, Word};
use super::incoming::Incoming;
use crate::gateway::Gateway;
use crate::gateway::dialect::{AnswerReader, Unread};
use crate::gateway::http::request_headers;
use crate::gateway::http::upstream::is_refusal;

/// How long an agent that refuses nobody is taken to stay so. That only costs runs if it is wrong.
const OPEN_FOR: Duration = Duration::from_mins(10);
/// How soon the agent is asked again if it was down or busy.
const PAUSE_IF_DOWN: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 << 10;

/// What is known of a caller without asking the agent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Standing {
    Accepted,
    /// The agent refused its last request.
    Refused,
    /// Only a send can show that it is accepted, as the agent refuses no get.
    NeedsASend,
    Unknown,
}

impl Probe {
    fn verdict_within(&self, age: Duration) -> Option<Verdict> {
        let (verdict, asked) = (*self.verdict.lock().unpoison())?;
        (asked.elapsed() < age).then_some(verdict)
    }

    /// The verdict that still holds, or else a new one. `None` if the agent is down.
    async fn verdict(
        &self,
        gateway: &Gateway,
        binding: Binding,
        request: impl FnOnce(&str) -> Request<Body>,
    ) -> Option<Verdict> {
        let validity = gateway.caching.credentials.validity;
        if let Some(verdict) = self.verdict_within(validity) {
            return Some(verdict);
        }
        let mut down = self.down.lock().await;
        if self.verdict_within(validity).is_none()
            && down.is_none_or(|at| at.elapsed() >= PAUSE_IF_DOWN)
        {
            let asked = Instant::now();
            match Box::pin(ask(gateway, binding, request(&a2a::new_task_id()))).await {
                Some(verdict) => *self.verdict.lock().unpoison() = Some((verdict, asked)),
                None => *down = Some(Instant::now()),
            }
        }
        self.verdict_within(validity)
    }
}

impl Credentials {
    /// A dry run serves nothing, and recordings are for tests.
    fn trusts_everyone(&self, gateway: &Gateway) -> bool {
        self.trusts_everyone || gateway.cache.mode() != Mode::Normal
    }

    fn anyone(&self, Incoming { a2a, .. }: &Incoming) -> Arc<Probe> {
        let (key, mut probes) =
            ((a2a.binding, a2a.path().to_owned()), self.anyone.lock().unpoison());
        let probe = probes.get(&key).cloned().unwrap_or_default();
        probes.insert(key, probe.clone());
        probe
    }

    pub(crate) fn standing(&self, gateway: &Gateway, incoming: &Incoming) -> Standing {
        let caller = &incoming.caller;
        let last_word = *caller.last_word.lock().unpoison();
        let is_open = || {
            self.anyone(incoming).verdict_within(OPEN_FOR).is_some_and(|it| it != Verdict::Refused)
        };
        match last_word {
            _ if self.trusts_everyone(gateway) => Standing::Accepted,
            Some(Word::Refused(_)) => Standing::Refused,
            Some(Word::Accepted(at)) if at.elapsed() < self.validity => Standing::Accepted,
            _ if !caller.is_anonymous && is_open() => Standing::NeedsASend,
            _ => Standing::Unknown,
        }
    }

    /// Whether the agent was last found to refuse a get with no credential. It asks nothing.
    pub(crate) fn was_guarded(&self, incoming: &Incoming) -> bool {
        self.anyone(incoming).verdict_within(Duration::MAX) == Some(Verdict::Refused)
    }

    /// Whether the agent refuses a get with no credential.
    async fn is_guarded(&self, gateway: &Gateway, incoming: &Incoming) -> bool {
        let a2a = &incoming.a2a;
        let request =
            |id: &str| a2a.get_task_without_query(request_headers::as_anyone(incoming), id);
        let verdict = self.anyone(incoming).verdict(gateway, a2a.binding, request).await;
        if verdict.is_some_and(|it| it != Verdict::Refused) && !incoming.caller.is_anonymous {
            self.warning.call_once(|| {
                tracing::warn!(
                    "the agent does not refuse a GetTask that has no credential, so only a run shows \
                     that a caller's headers are still good. Such a caller hits for --recheck-after \
                     after each of its runs, and shares nothing under --public. If the agent checks no \
                     credentials, or a proxy in front of the gateway does, add --behind-auth"
                );
            });
        }
        self.was_guarded(incoming)
    }

    /// Whether the agent lets the caller get tasks. The caller's headers go to the agent, so they must be reusable.
    pub(crate) async fn may_get_tasks(&self, gateway: &Gateway, incoming: &Incoming) -> bool {
        let Incoming { a2a, caller, .. } = incoming;
        if caller.is_anonymous {
            return !self.is_guarded(gateway, incoming).await;
        }
        let request =
            |id: &str| a2a.get_task(request_headers::as_caller(&gateway.caching, incoming), id);
        caller.probe.verdict(gateway, a2a.binding, request).await == Some(Verdict::TaskIsMissing)
    }

    /// Whether the agent lets the caller get tasks, and not one without a credential. An answered send
    /// does not show this, as the answer may be "please log in".
    pub(crate) async fn is_member(&self, gateway: &Gateway, incoming: &Incoming) -> bool {
        let Incoming { a2a, caller, .. } = incoming;
        let by_credential = async {
            let headers = request_headers::reusable_credential(incoming)?;
            let request = |id: &str| a2a.get_task_without_query(headers, id);
            caller.credential_probe.verdict(gateway, a2a.binding, request).await
        };
        self.trusts_everyone(gateway)
            || (self.is_guarded(gateway, incoming).await
                && (by_credential.await == Some(Verdict::TaskIsMissing)
                    || (caller.repeats_its_headers()
                        && self.may_get_tasks(gateway, incoming).await)))
    }

    /// Whether a caller whose standing is [`Unknown`](Standing::Unknown) may get an answer. As for `may_get_tasks`.
    pub(crate) async fn confirm(&self, gateway: &Gateway, incoming: &Incoming) -> bool {
        (incoming.caller.is_anonymous || self.is_guarded(gateway, incoming).await)
            && self.may_get_tasks(gateway, incoming).await
    }

    /// Whether a caller may get the tasks of its own hits, as it could get the agent's.
    pub(crate) async fn admits_to_tasks(&self, gateway: &Gateway, incoming: &Incoming) -> bool {
        self.standing(gateway, incoming) == Standing::Accepted
            || self.may_get_tasks(gateway, incoming).await
    }
}

/// `None` if the agent is down or busy.
async fn ask(gateway: &Gateway, binding: Binding, request: Request<Body>) -> Option<Verdict> {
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
            Err(Unread::Error(Some(TASK_NOT_FOUND))) => Some(Verdict::TaskIsMissing),
            Err(Unread::Error(Some(INTERNAL_ERROR))) => None,
            _ => (!is_fault).then_some(Verdict::Other),
        }
    };
    tokio::time::timeout(TIMEOUT, asking).await.ok().flatten()
}
