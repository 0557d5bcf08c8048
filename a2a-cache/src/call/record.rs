//! What [`Mode::Record`](crate::Mode::Record) changes in a call: what counts as a recording, and a warning for each
//! result that could not be recorded.

use std::time::{Duration, UNIX_EPOCH};

use super::Call;
use crate::policy::MissCause;
use crate::shared::record::Loaded;

impl Call {
    /// A stored answer as this mode sees it. `None` if it has no use for it.
    pub(super) fn as_recording(&self, mut loaded: Loaded) -> Option<Loaded> {
        let (mode, freshness) = (self.cache.settings.mode, &mut loaded.freshness);
        if !mode.uses_recordings() {
            return Some(loaded);
        }
        if freshness.created == UNIX_EPOCH {
            // A recording in a folder has no time, and is not to look decades old.
            freshness.created = freshness.received;
        }
        // The backend will drop an answer that has a TTL, so it is recorded anew.
        let expires = std::mem::replace(&mut freshness.ttl, Duration::MAX) != Duration::MAX;
        (!(expires && mode.must_store())).then_some(loaded)
    }
}

pub(crate) fn warn_not_recorded(handler: &str, agent: &str, cause: MissCause) {
    let reason = match cause {
        MissCause::NotStorable(why) => why.to_string(),
        MissCause::NotShareable(why) => why.to_string(),
        MissCause::NoKey(why) => format!("the call has no key, as {why}"),
        MissCause::Bypassed => "the call bypasses the cache".to_owned(),
        MissCause::Disabled => "the cache is disabled".to_owned(),
        MissCause::Invalidated => "it was invalidated during its run".to_owned(),
        MissCause::BackendDown => "the backend is down, too slow or closed".to_owned(),
        _ => "its run did not end, as when a stream is not read to its end".to_owned(),
    };
    tracing::warn!(agent, handler, %reason, "a result was not recorded, so its replay will fail");
}

/// Warns when it is dropped, unless the run was recorded. So a run that is abandoned warns too.
pub(super) struct RecordWatch(Option<Unrecorded>);

struct Unrecorded {
    handler: String,
    agent: String,
    cause: MissCause,
}

impl RecordWatch {
    pub(super) fn new(call: &Call) -> Self {
        Self((call.cache.settings.mode.must_store()).then(|| Unrecorded {
            handler: call.handler.name.clone(),
            agent: call.key.name.agent().to_owned(),
            cause: MissCause::NothingShared,
        }))
    }

    /// `failure` is `None` if the run was recorded.
    pub(super) fn end(mut self, failure: Option<MissCause>) {
        self.0 = self.0.take().zip(failure).map(|(run, cause)| Unrecorded { cause, ..run });
    }
}

impl Drop for RecordWatch {
    fn drop(&mut self) {
        if let Some(Unrecorded { handler, agent, cause }) = &self.0 {
            warn_not_recorded(handler, agent, *cause);
        }
    }
}
