//! Part of step 3: a call waits for an identical call's run. `flight` has the table of what comes of it.

use std::any::Any;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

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
    /// How much longer a call with a shorter `max_wait` than its manager's waits. Any other waits for each run in turn.
    pub(super) fn time_left(&self, attempt: &Attempt) -> Duration {
        if self.times.max_wait < self.cache.settings.max_wait || self.times.max_wait.is_zero() {
            self.times.max_wait.saturating_sub(attempt.since.elapsed())
        } else {
            Duration::MAX
        }
    }

    /// How far past its TTL an answer may be, to spare the call a wait that began at `since`.
    pub(super) fn grace_while_waiting(&self, since: Instant) -> Duration {
        let policy = &self.times.policy;
        if since.elapsed() >= policy.soft_timeout.unwrap_or(Duration::MAX) {
            policy.grace()
        } else {
            policy.stale_while_revalidate
        }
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
            if let Some(answer) = self.local_answer(flight, self.grace_while_waiting(attempt.since))
            {
                return Some(Outcome::Answer(answer));
            }
            joiner = joiner.or_else(|| self.live_run(flight)?.subscribe(self.as_reader()));
            let has_joined = || self.has_joined.as_ref().is_some_and(|it| it.load(Relaxed));
            let age = || {
                flight
                    .work
                    .started
                    .get()
                    .filter(|_| !has_joined())
                    .map_or(Duration::ZERO, Instant::elapsed)
            };
            let left =
                self.time_left(attempt).min(self.cache.settings.max_wait.saturating_sub(age()));
            let until_soft = self
                .times
                .policy
                .soft_timeout
                .and_then(|it| it.checked_sub(attempt.since.elapsed()));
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
                    within(left.min(until_soft.unwrap_or(STALL)).min(STALL), news).await
                }
            };
            match news {
                Some(News::Ended(ending)) => return self.after_flight(flight, ending, attempt),
                Some(News::FirstItem(FirstItem::Ready)) if let Some(joiner) = joiner => {
                    return Some(Outcome::Live(joiner));
                }
                // The run stays open for others to join.
                None if self.time_left(attempt).is_zero() => {
                    return Some(Outcome::Run(MissCause::WaitedTooLong));
                }
                // Such a run gives up its lease by itself.
                None if age() >= self.cache.settings.max_wait => {
                    attempt.cause = Some(MissCause::WaitedTooLong);
                }
                None if !is_stalled(joiner.is_some()) => continue,
                Some(News::Offer) => continue,
                None | Some(News::FirstItem(_)) => attempt.took_over = true,
            }
            // The run may never end, or is out of date. It must not hold up every later caller in turn.
            self.cache.flights.unlist(flight);
            return None;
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
            Ending::Finished(FlightOutcome::Failed | FlightOutcome::FailedTwice)
                if let Some(stale) =
                    self.local_answer(flight, self.times.policy.stale_if_error) =>
            {
                Some(Outcome::Answer(stale))
            }
            Ending::Cancelled => None,
            _ => {
                attempt.failures +=
                    if matches!(ending, Ending::Finished(FlightOutcome::FailedTwice)) {
                        2
                    } else {
                        1
                    };
                attempt.cause = Some(MissCause::NothingShared);
                // Taking turns at a handler that keeps failing would make the last caller wait for all.
                (attempt.failures > 1).then_some(Outcome::Run(MissCause::NothingShared))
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
