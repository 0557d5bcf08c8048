//! The warning that [`Mode::Record`] gives for each result that it could not record.

use super::Call;
use crate::policy::{MissCause, Mode};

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
        Self((call.cache.settings.mode == Mode::Record).then(|| Unrecorded {
            handler: call.handler.clone(),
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
