//! A stream that joins a run as it goes: it gets the events so far, and then the rest.
//!
//! It joins once the run has said something. Until then it waits as any send does, so another run can take the
//! place of one that fails. Afterwards it can only be told that the run broke off. So that this is rare, no
//! stream joins the runs of an agent that has been seen to answer with what is not for others.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::recording::{Draft, MessageContent, Recorder, Recording, Unkeyed};
use crate::call::Drafts;
use crate::util::sync::Unpoison;

/// What a stream is told if the run that it has joined gives nothing that it may have.
pub const BROKE_OFF: &str = "the identical request whose answer this one was sharing did not complete; send the message again";

/// How often a stream looks for a run to join, or at one whose draft it could not use.
const LOOK_EVERY: Duration = Duration::from_millis(25);

/// Whether one agent's runs may still be joined.
#[derive(Clone, Default)]
pub struct Joinable(Arc<AtomicBool>);

/// A run's events, and what they are as a recording.
pub(super) struct Offer {
    draft: watch::Receiver<Draft>,
    unkeyed: Unkeyed,
    message: MessageContent,
    headers: Vec<(String, String)>,
    /// The last one that was made, and the time before which it is not made again. All who have joined share it.
    latest: Mutex<Option<(Arc<Recording>, Instant)>>,
}

impl Joinable {
    /// `None` once the agent has asked a question, named a tag or a write, or shown a request's ids.
    pub(super) fn offer(
        &self,
        recorder: &mut Recorder,
        unkeyed: Unkeyed,
        message: MessageContent,
        headers: Vec<(String, String)>,
    ) -> Option<Offer> {
        (!self.0.load(Relaxed)).then(|| Offer {
            draft: recorder.share(self.0.clone()),
            unkeyed,
            message,
            headers,
            latest: Mutex::default(),
        })
    }
}

impl Offer {
    /// `None` while there is nothing to show. Making it takes a tenth of the time at most, however long the run.
    fn recording(&self) -> Option<Arc<Recording>> {
        let (mut latest, began) = (self.latest.lock().unpoison(), Instant::now());
        let is_stale = |(it, until): &(Arc<Recording>, Instant)| {
            it.events.len() < self.draft.borrow().len() && began >= *until
        };
        if latest.as_ref().is_none_or(is_stale) {
            let draft = self.draft.borrow().clone();
            let mut recording = draft.recording(&self.unkeyed, &self.message)?;
            recording.headers.clone_from(&self.headers);
            *latest = Some((recording.into(), began + began.elapsed() * 10));
        }
        latest.as_ref().map(|(recording, _)| recording.clone())
    }
}

/// What one stream has had of a run.
#[derive(Default)]
pub struct Joiner(Mutex<State>);

#[derive(Clone, Default)]
struct State {
    drafts: Option<Drafts>,
    given: Option<(Arc<Offer>, Arc<Recording>)>,
}

/// A run so far, which has events that a stream has not had yet.
pub struct News {
    pub recording: Arc<Recording>,
    pub had: usize,
    /// The send's values for the recording's blanks.
    pub values: BTreeMap<String, String>,
}

impl Joiner {
    pub(super) fn wait_for(&self, drafts: Option<Drafts>) {
        self.0.lock().unpoison().drafts = drafts;
    }

    pub fn has_joined(&self) -> bool {
        self.0.lock().unpoison().given.is_some()
    }

    /// How many of the events of `recording` it has had. `None` if it has had those of another run.
    pub fn place_in(&self, recording: &Recording) -> Option<usize> {
        let Some((_, given)) = &self.0.lock().unpoison().given else { return Some(0) };
        let (count, all) = (given.events.len(), &recording.events);
        (all.len() >= count
            && given.events.iter().zip(all).all(|(own, it)| own.data.get() == it.data.get()))
        .then_some(count)
    }

    /// Waits for more events. `None` if the run has broken off. A run that ends well is found as any hit is.
    pub async fn next(&self, unkeyed: impl Fn() -> Unkeyed) -> Option<News> {
        loop {
            let State { drafts, given } = self.0.lock().unpoison().clone();
            let count = given.as_ref().map_or(0, |(_, it)| it.events.len());
            let offer =
                given.map(|(offer, _)| offer).or_else(|| drafts.as_ref()?.current::<Offer>());
            if let Some(offer) = offer {
                let mut draft = offer.draft.clone();
                // Before it has joined, another run may take this one's place.
                if count > 0 && draft.wait_for(|it| it.len() > count).await.is_err() {
                    let is_whole = draft.borrow().is_whole;
                    return if is_whole { pending().await } else { None };
                }
                let is_going = draft.has_changed().is_ok() || draft.borrow().is_whole;
                let news = offer.recording().filter(|it| is_going && it.events.len() > count);
                if let Some((whole, values)) =
                    news.and_then(|it| it.values_for(&unkeyed).map(|values| (it, values)))
                {
                    let (recording, had) = (whole.clone(), self.place_in(&whole)?);
                    drafts.inspect(Drafts::note_joined);
                    self.0.lock().unpoison().given = Some((offer, whole));
                    return Some(News { recording, had, values });
                } else if count > 0 && !is_going {
                    return None;
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
}
