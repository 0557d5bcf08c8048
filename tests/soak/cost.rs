//! Counts runs ÷ distinct requests, by the rules in `docs/testing.md`.

use std::collections::HashMap;
use std::fmt;

use crate::history::{History, Question, Span, TTL};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Cost {
    runs: u32,
    distinct: u32,
    /// The repeated runs that began during an outage, when processes can't share.
    repeats_in_outages: u32,
}

/// The spans within which the answer to `question` was dropped, in the order of their ends.
fn drops(history: &History, question: Question) -> Vec<Span> {
    let invalidations = history.invalidations.iter().chain(&history.unacknowledged);
    let invalidations = invalidations.filter(|it| it.scope.covers(question)).map(|it| it.span);
    let refreshes = history.calls.iter().filter(|it| it.is_refresh && it.question == question);
    let refreshes = refreshes.map(|it| Span { began: it.span.began, ended: it.answer.run.began });
    let mut drops: Vec<_> = invalidations.chain(refreshes).collect();
    drops.sort_by_key(|span| span.ended);
    drops
}

impl Cost {
    pub(crate) fn of(history: &History) -> Self {
        let mut by_question = HashMap::<_, Vec<_>>::new();
        for answer in history.runs.iter().filter(|it| it.question.once.is_none()) {
            by_question.entry(answer.question).or_default().push(answer.run.began);
        }
        let mut cost = Self::default();
        for (question, mut starts) in by_question {
            starts.sort();
            let (mut drops, mut last_needed) = (drops(history, question), None);
            for start in starts {
                let is_needed = last_needed.is_none_or(|last| {
                    let is_between = |span: &Span| span.ended > last && span.began < start;
                    // A drop happens once, so it accounts for one run however long it took.
                    start >= last + TTL
                        || drops.iter().position(is_between).map(|at| drops.remove(at)).is_some()
                });
                cost.runs += 1;
                if is_needed {
                    cost.distinct += 1;
                    last_needed = Some(start);
                } else if history.outages.iter().any(|it| (it.began..it.ended).contains(&start)) {
                    cost.repeats_in_outages += 1;
                }
            }
        }
        cost
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { runs, distinct, repeats_in_outages } = *self;
        let [all, outside] =
            [runs, runs - repeats_in_outages].map(|runs| f64::from(runs) / f64::from(distinct));
        write!(f, "{runs} runs ÷ {distinct} distinct requests = {all:.3}, ")?;
        write!(f, "or {outside:.3} without the repeats during outages")
    }
}

mod tests {
    use std::time::Duration;

    use super::{Cost, History, Question, Span};
    use crate::history::{Answer, Call, Handler, Invalidation, Scope};

    const QUESTION: Question =
        Question { handler: Handler::Sync, caller: 0, doc: 0, item: 0, once: None };

    fn span(began: u64, ended: u64) -> Span {
        Span { began: Duration::from_millis(began), ended: Duration::from_millis(ended) }
    }

    fn runs_at(starts: &[u64]) -> History {
        let run = |&at| Answer { question: QUESTION, worker: 0, run: span(at, at + 15) };
        History { runs: starts.iter().map(run).collect(), ..History::default() }
    }

    fn invalidation(scope: Scope, began: u64, ended: u64) -> Invalidation {
        Invalidation { worker: 0, span: span(began, ended), scope }
    }

    #[test]
    fn a_run_after_an_expiry_an_invalidation_or_a_refresh_is_a_distinct_request() {
        let mut history = runs_at(&[0, 4000, 4100, 4200, 4300]);
        history.invalidations.push(invalidation(Scope::Doc(0), 4005, 4006));
        history.unacknowledged.push(invalidation(Scope::All, 4150, 4160));
        let (span, answer) = (span(4299, 4316), history.runs[4]);
        history.calls.push(Call { worker: 0, span, question: QUESTION, is_refresh: true, answer });
        assert_eq!(Cost::of(&history), Cost { runs: 5, distinct: 5, repeats_in_outages: 0 });
    }

    #[test]
    fn any_other_run_is_a_repeat() {
        let mut history = runs_at(&[0, 5, 1000, 2100, 2200, 3000]);
        history.invalidations =
            vec![invalidation(Scope::Doc(1), 500, 501), invalidation(Scope::All, 2000, 2500)];
        history.outages.push(span(2900, 3100));
        assert_eq!(Cost::of(&history), Cost { runs: 6, distinct: 2, repeats_in_outages: 1 });
    }
}
