//! Finds what a history must not hold.

use std::time::Duration;

use crate::history::{
    Batch, Call, Ending, Health, History, Invalidation, PIECES, Piece, Reading, TTL,
};

/// For a busy machine to get round to a thread.
const SLACK: Duration = Duration::from_millis(500);
/// How long another process may take to hear of an invalidation, while Redis is up.
const NEWS: Duration = Duration::from_secs(1).saturating_add(SLACK);
/// A dead holder's lease is taken over within 10 s, and its successor may die too.
const HANG: Duration = Duration::from_secs(30);
const MEMORY_SLACK_KIB: usize = 8 << 10;
/// The pool may keep this many idle connections.
const FILE_SLACK: usize = 32;

#[derive(Debug)]
#[expect(dead_code, reason = "the fields are for the failure's message")]
pub(crate) enum Violation {
    WrongAnswer(Call),
    Expired(Call),
    NotRefreshed(Call),
    Invalidated(Call, Invalidation),
    WrongStream(Reading),
    Splice(Reading),
    EarlyEnd(Reading),
    NeedlessError(Reading),
    WrongIndex(Batch),
    Hang(Health),
    MemoryGrowth([usize; 2]),
    FileGrowth([usize; 2]),
}

/// The time after which no new call in `worker` may get what `invalidation` named.
fn deadline(history: &History, invalidation: &Invalidation, worker: u32) -> Duration {
    if worker == invalidation.worker {
        return invalidation.span.ended;
    }
    let from = history.outages.iter().fold(invalidation.span.ended, |from, outage| {
        if outage.began < from + NEWS { from.max(outage.ended) } else { from }
    });
    from + NEWS
}

fn judge(history: &History, by_start: &[Invalidation], call: Call) -> Option<Violation> {
    if call.answer.question != call.question {
        return Some(Violation::WrongAnswer(call));
    }
    if call.span.began > call.answer.run.ended + TTL + SLACK {
        return Some(Violation::Expired(call));
    }
    if call.is_refresh && call.answer.run.began < call.span.began {
        return Some(Violation::NotRefreshed(call));
    }
    let later = &by_start[by_start.partition_point(|it| it.span.began <= call.answer.run.began)..];
    later
        .iter()
        .take_while(|it| it.span.began < call.span.began)
        .find(|it| {
            it.scope.covers(call.question) && call.span.began > deadline(history, it, call.worker)
        })
        .map(|invalidation| Violation::Invalidated(call, *invalidation))
}

fn judge_reading(reading: &Reading) -> Option<Violation> {
    let Reading { question, pieces, ending, .. } = reading;
    let run = |piece: &Piece| (piece.answer.worker, piece.answer.run.began);
    let is_in_place =
        |(at, piece): (usize, &Piece)| piece.index == at && run(piece) == run(&pieces[0]);
    let violation = if pieces.iter().any(|piece| piece.answer.question != *question) {
        Violation::WrongStream
    } else if !pieces.iter().enumerate().all(is_in_place) {
        Violation::Splice
    } else if *ending == Ending::Finished && pieces.len() < PIECES {
        Violation::EarlyEnd
    } else if *ending == Ending::Failed && pieces.iter().any(|piece| !piece.run_will_fail) {
        Violation::NeedlessError
    } else {
        return None;
    };
    Some(violation(reading.clone()))
}

fn judge_batch(batch: &Batch) -> Option<Violation> {
    let is_lined_up = batch.answers.iter().map(|answer| &answer.question).eq(&batch.questions);
    (!is_lined_up).then(|| Violation::WrongIndex(batch.clone()))
}

/// The peaks of the first and second half of the run, in the worker that is never killed.
pub(crate) fn peaks(history: &History, worker: u32, measure: fn(&Health) -> usize) -> [usize; 2] {
    let samples: Vec<_> =
        history.health.iter().filter(|it| it.worker == worker).map(measure).collect();
    let (early, late) = samples.split_at(samples.len() / 2);
    [early, late].map(|half| half.iter().copied().max().unwrap())
}

pub(crate) fn violations(history: &History, survivor: u32) -> Vec<Violation> {
    let mut by_start = history.invalidations.clone();
    by_start.sort_by_key(|it| it.span.began);
    let answers = history.calls.iter().filter_map(|call| judge(history, &by_start, *call));
    let readings = history.readings.iter().filter_map(judge_reading);
    let batches = history.batches.iter().filter_map(judge_batch);
    // In a short run no call can wait that long, so there it is enough to wait for most of it.
    let hang = HANG.min(history.length * 4 / 5);
    let hangs = history.health.iter().filter(|it| it.waiting > hang).map(|it| Violation::Hang(*it));
    let growth = |measure, slack: usize| {
        Some(peaks(history, survivor, measure)).filter(|[early, late]| *late > early + slack)
    };
    let memory = growth(|it| it.resident_kib, MEMORY_SLACK_KIB).map(Violation::MemoryGrowth);
    let files = growth(|it| it.open_files, FILE_SLACK).map(Violation::FileGrowth);
    answers.chain(readings).chain(batches).chain(hangs).chain(memory).chain(files).collect()
}
