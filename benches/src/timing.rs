//! Timing rivals against each other.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

const ROUNDS: usize = 15;
const ROUND: Duration = Duration::from_millis(4);

/// Makes the given number of calls, on the thread with the given index.
pub type Contender<'a> = Box<dyn Fn(usize, usize) + Sync + 'a>;

/// The nanoseconds that one call takes for each contender, with `threads` calling at once.
///
/// Contenders take turns, so that noise falls on all alike, and each gets the median of its rounds.
#[must_use]
pub fn race(threads: usize, contenders: &[Contender<'_>]) -> Vec<f64> {
    let calibrate = |contender| {
        let mut calls = 1;
        time(1, contender, crate::ROTATION);
        while time(threads, contender, calls) < ROUND {
            calls *= 2;
        }
        (calls, Vec::new())
    };
    let mut results: Vec<_> = contenders.iter().map(calibrate).collect();
    for _ in 0..ROUNDS {
        for (contender, (calls, times)) in contenders.iter().zip(&mut results) {
            // Untimed, so that none gains or loses by what the last one left in the processor's caches.
            time(threads, contender, crate::ROTATION.min(*calls));
            times.push(time(threads, contender, *calls));
        }
    }
    let median = |(calls, mut times): (usize, Vec<Duration>)| {
        times.sort();
        times[ROUNDS / 2].as_secs_f64() * 1e9 / f64::from(u32::try_from(calls).unwrap())
    };
    results.into_iter().map(median).collect()
}

/// [`race`] for calls that take milliseconds or more: each round times one call of each contender.
#[must_use]
pub fn race_slow<const N: usize>(rounds: usize, contenders: [&dyn Fn(); N]) -> [Duration; N] {
    let mut times = contenders.map(|contender| {
        contender();
        Vec::new()
    });
    for _ in 0..rounds {
        for (contender, times) in contenders.iter().zip(&mut times) {
            let start = Instant::now();
            contender();
            times.push(start.elapsed());
        }
    }
    times.map(|mut times| *times.select_nth_unstable(rounds / 2).1)
}

fn time(threads: usize, contender: &Contender<'_>, calls: usize) -> Duration {
    let start_line = &Barrier::new(threads);
    let lap = |thread| {
        start_line.wait();
        let start = Instant::now();
        contender(thread, calls);
        start.elapsed()
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|thread| scope.spawn(move || lap(thread))).collect();
        others.into_iter().fold(lap(0), |slowest, other| slowest.max(other.join().unwrap()))
    })
}
