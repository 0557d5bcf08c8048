//! Part of step 3: a call waits for an identical call's run. `flight` has the table of what comes of it.

use std::any::Any;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::Call;
use super::answer::Answer;
use super::flight::{CallFlight, FlightOutcome, WaitRecord};
use super::outcome::{Attempt, Outcome};
use super::stall::STALL;
use super::stream::{FirstItem, Joiner, LiveRun};
use crate::policy::MissCause;
use crate::stats::Source;
use crate::util::single_flight::Ending;
use crate::util::sync::within;

/// What ends one spell of a follower's wait.
enum News {
    Ended(Ending<FlightOutcome>),
    FirstItem(FirstItem),
    /// The leader offers a stale answer or a live run.
    Offer,
}

impl Call {
    pub(super) fn time_left(&self, attempt: &Attempt) -> Duration {
        self.times.max_wait.saturating_sub(attempt.since.elapsed())
    }

    pub(super) fn live_run(&self, flight: &CallFlight) -> Option<Arc<dyn LiveRun>> {
        let wanted = self.handler.live_type?;
        let run = flight.work.live()?.upgrade()?;
        (<dyn Any>::type_id(&*run) == wanted).then_some(run)
    }

    /// `None` if the call is to join again. If it is to run, it runs alone, for the cause that is given.
    pub(super) async fn follow(
        &self,
        flight: &Arc<CallFlight>,
        attempt: &mut Attempt,
    ) -> Option<Outcome<MissCause>> {
        let waiter = self.context.inside.as_ref().filter(|_| attempt.waits_if_busy);
        let Some(_waiting) = WaitRecord::new(flight, waiter) else {
            return Some(Outcome::Run(MissCause::Reentered));
        };
        let offers = || (flight.work.stale_entry().is_some(), flight.work.live().is_some());
        // A follower that can read a run can also poll it.
        let is_stalled = |can_read: bool| !can_read && flight.work.stall.is_stalled();
        let mut joiner = None;
        loop {
            if let Some(ending) = flight.ending() {
                return self.after_flight(flight, ending, attempt);
            }
            let known_offers = offers();
            if let Some(answer) =
                self.local_answer(flight, self.times.policy.stale_while_revalidate)
            {
                return Some(Outcome::Answer(answer));
            }
            joiner = joiner.or_else(|| self.live_run(flight)?.subscribe(self.as_reader()));
            let left = self.time_left(attempt);
            let news = match joiner.as_ref().and_then(|joiner| joiner.first_item()) {
                Some(first @ (FirstItem::Ready | FirstItem::Outdated)) => {
                    Some(News::FirstItem(first))
                }
                _ if !attempt.waits_if_busy => {
                    if !left.is_zero() && !is_stalled(joiner.is_some()) {
                        attempt.busy_with = Some(flight.clone());
                        return Some(Outcome::Busy);
                    }
                    None
                }
                _ => {
                    let news = wait_for_news(flight, &mut joiner, || offers() != known_offers);
                    within(left.min(STALL), news).await
                }
            };
            let take_over = match news {
                Some(News::Ended(ending)) => return self.after_flight(flight, ending, attempt),
                Some(News::FirstItem(FirstItem::Ready)) if let Some(joiner) = joiner => {
                    return Some(Outcome::Live(joiner));
                }
                Some(News::FirstItem(_)) => None,
                // This caller has a shorter `max_wait` than the manager, so the run stays open for others to join.
                None if left <= STALL && self.times.max_wait < self.cache.settings.max_wait => {
                    return Some(Outcome::Run(MissCause::WaitedTooLong));
                }
                None if left <= STALL => Some(Outcome::Run(MissCause::WaitedTooLong)),
                None if is_stalled(joiner.is_some()) => None,
                Some(News::Offer) | None => continue,
            };
            // The run may never end, or is out of date. It must not hold up every later caller in turn.
            self.cache.flights.unlist(flight);
            attempt.took_over = true;
            return take_over;
        }
    }

    fn after_flight(
        &self,
        flight: &CallFlight,
        ending: Ending<FlightOutcome>,
        attempt: &mut Attempt,
    ) -> Option<Outcome<MissCause>> {
        attempt.flights += 1;
        match ending {
            // Only the first flight can be older than this call, and so miss an invalidation that
            // came before it.
            Ending::Finished(FlightOutcome::Answered(entry))
                if attempt.flights == 1 && entry.token.is_revoked() =>
            {
                None
            }
            Ending::Finished(FlightOutcome::Answered(entry)) => Some(Outcome::Answer(Answer {
                entry,
                source: Source::Joined,
                stale: false,
                ttl: self.times.max_age.ttl,
            })),
            Ending::Finished(FlightOutcome::Failed) => Some(
                self.local_answer(flight, self.times.policy.stale_if_error)
                    .map_or(Outcome::Run(MissCause::NothingShared), Outcome::Answer),
            ),
            Ending::Cancelled => None,
            Ending::Panicked if attempt.panics == 0 => {
                attempt.panics += 1;
                None
            }
            // Taking turns at a handler that keeps failing would make the last caller wait for all.
            Ending::Finished(FlightOutcome::NotStored) | Ending::Panicked => {
                Some(Outcome::Run(MissCause::NothingShared))
            }
        }
    }
}

/// Waits for the flight, and meanwhile polls the live run that `joiner` has a place in.
async fn wait_for_news(
    flight: &CallFlight,
    joiner: &mut Option<Box<dyn Joiner>>,
    has_new_offer: impl FnMut() -> bool,
) -> News {
    let mut ending = pin!(flight.wait(has_new_offer));
    poll_fn(|cx| {
        match joiner.as_ref().map(|joiner| joiner.poll_first_item(cx)) {
            // Such a run's flight has ended, or is about to.
            Some(Poll::Ready(FirstItem::Never)) => *joiner = None,
            Some(Poll::Ready(first)) => return Poll::Ready(News::FirstItem(first)),
            Some(Poll::Pending) | None => {}
        }
        ending.as_mut().poll(cx).map(|ending| ending.map_or(News::Offer, News::Ended))
    })
    .await
}
