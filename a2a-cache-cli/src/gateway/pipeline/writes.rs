//! Drops the answers that the agent says it has outdated, before the caller reads that it has.

use std::sync::{Arc, LazyLock};

use a2a::error_code::INTERNAL_ERROR;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::marker::HIT_MARKER;
use a2a_cache::exchange::reply_headers::is_event_stream;
use a2a_cache::exchange::writes::{Reach, Writes};
use axum::body::Body;
use futures_util::{FutureExt, TryStreamExt};
use http::Response;
use memchr::memmem::Finder;

use super::obeyed::Obeyed;
use crate::gateway::Gateway;
use crate::gateway::auth::callers::Caller;
use crate::gateway::dialect::{Stage, result_in, stage_of};
use crate::gateway::http::body::{Reading, read_within};
use crate::gateway::report::findings::Findings;
use crate::gateway::report::outcome::{Outcome, Unanswered};

static MARKER: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(HIT_MARKER));

/// What the request was.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Asked {
    /// A get or a list. A task that is as it was last seen has written nothing since.
    ForTasks,
    ForWork,
}

/// `caller` is `None` if the request could not be read.
pub(crate) fn writes_of(gateway: &Gateway, caller: Option<&Caller>) -> Writes {
    let Gateway { cache, agent, caching, .. } = gateway;
    let reach = caller.map_or_else(
        || Reach::of_agent(agent),
        |it| Reach::of_caller(agent, caching.whose_answers(it)),
    );
    Writes::new(cache, agent, reach)
}

/// `response` with the same bytes, each of which waits until what it names has been dropped.
pub(crate) async fn watch(
    gateway: &Gateway,
    caller: Option<&Caller>,
    asked: Asked,
    response: Response<Body>,
) -> Response<Body> {
    if gateway.cache.mode().uses_recordings() {
        return response;
    }
    // An agent that raises after its write sends no marker.
    let may_have_written =
        asked == Asked::ForWork && caller.is_some() && gateway.obeyed.agent_may_write();
    if !response.status().is_success() {
        // The gateway's own error, and a 503, say that the agent did not begin.
        let has_begun = response.extensions().get::<Unanswered>().is_some()
            || (response.extensions().get::<Outcome>().is_none()
                && matches!(response.status().as_u16(), 500 | 502 | 504));
        if may_have_written && has_begun {
            drop_all(gateway, caller).await;
        }
        return response;
    }
    let (head, body) = response.into_parts();
    let is_stream = is_event_stream(&head.headers);
    let reading = Reading { limit: gateway.size_limit, copies: 2, waits_for_room: false };
    let whole = if is_stream {
        Err(body)
    } else {
        read_within(body, reading).await.map_err(|unread| unread.body)
    };
    let body = match whole {
        Ok(whole) => {
            if MARKER.find(&whole).is_some() {
                Box::pin(obey_reply(gateway, caller, asked, &whole)).await;
            } else if may_have_written && is_an_internal_error(&whole) {
                drop_all(gateway, caller).await;
            }
            whole.into()
        }
        Err(body) => {
            let limit = if is_stream { gateway.size_limit } else { 0 };
            let mut lines = Lines {
                writes: writes_of(gateway, caller),
                findings: Some(gateway.findings.clone()),
                obeyed: gateway.obeyed.clone(),
                limit,
                line: Vec::new(),
                data: Vec::new(),
            };
            Body::from_stream(
                body.into_data_stream()
                    .and_then(move |chunk| lines.read(&chunk).map(|()| Ok(chunk))),
            )
        }
    };
    Response::from_parts(head, body)
}

/// For a run that may have changed anything.
pub(crate) async fn drop_all(gateway: &Gateway, caller: Option<&Caller>) {
    let writes = writes_of(gateway, caller);
    writes.note_unknown();
    writes.drop_answers(true).await;
}

fn is_an_internal_error(reply: &[u8]) -> bool {
    let code = result_in(reply).err().flatten().and_then(|mut error| error.take("code")?.read());
    code == Some(INTERNAL_ERROR)
}

async fn obey_reply(gateway: &Gateway, caller: Option<&Caller>, asked: Asked, reply: &[u8]) {
    let Ok(mut result) = result_in(reply) else { return };
    let (writes, mut obeyed) = (writes_of(gateway, caller), Vec::new());
    for mut result in result.take("tasks").map_or_else(|| vec![result], Json::into_items) {
        let seen = gateway.obeyed.digest(caller.map(|it| &*it.id), &mut result);
        if (asked == Asked::ForWork || !gateway.obeyed.has(seen))
            && writes.note(gateway.obeyed.markers_in(&mut result))
        {
            obeyed.push(seen);
            gateway.findings.note_write();
        }
    }
    writes.drop_answers(true).await;
    gateway.obeyed.add(obeyed);
}

/// Reads the events of a stream from its chunks.
struct Lines {
    writes: Writes,
    /// `None` once the run has been counted as a write.
    findings: Option<Arc<Findings>>,
    obeyed: Arc<Obeyed>,
    /// An event that is longer is not read. If it has a marker, its run may have changed anything.
    limit: usize,
    /// The start of the next line.
    line: Vec<u8>,
    /// The data of the next event.
    data: Vec<u8>,
}

impl Lines {
    /// The future is ready when `chunk` may go to the caller.
    fn read(&mut self, chunk: &[u8]) -> impl Future<Output = ()> + use<> {
        let mut has_settled = false;
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece);
            if self.line.len() + self.data.len() > self.limit {
                self.pass_over();
            } else if let Some(data) =
                self.line.strip_prefix(b"data:").filter(|_| piece.ends_with(b"\n"))
            {
                // Some clients act on a line without waiting for the end of its event.
                let is_first = self.data.is_empty();
                self.data.extend_from_slice(data);
                has_settled |= is_first && self.read_event();
            } else if matches!(&self.line[..], b"\n" | b"\r\n") {
                has_settled |= self.read_event();
                self.data.clear();
            }
            if piece.ends_with(b"\n") {
                self.line.clear();
            }
        }
        self.writes.drop_answers(has_settled)
    }

    /// Takes `data` if it is whole and matters. Returns whether it ends the run.
    fn read_event(&mut self) -> bool {
        let matters = MARKER.find(&self.data).is_some() || self.writes.has_targets();
        let Some(Ok(mut event)) = matters.then(|| result_in(&self.data)) else { return false };
        self.data.clear();
        let has_written = self.writes.note(self.obeyed.markers_in(&mut event));
        self.findings.take_if(|_| has_written).inspect(|it| it.note_write());
        stage_of(&mut event).is_some_and(|stage| stage != Stage::Working)
    }

    fn pass_over(&mut self) {
        if MARKER.find(&self.data).or_else(|| MARKER.find(&self.line)).is_some() {
            self.writes.note_unknown();
        }
        self.data.clear();
        // The marker's name may span two chunks.
        self.line.drain(..self.line.len().saturating_sub(HIT_MARKER.len() - 1));
    }
}
