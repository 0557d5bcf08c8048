//! What an answer is worth keeping: cost × demand ÷ size. Memory and the disk both evict by it.
//!
//! Every quantity is a logarithm to base 2. Demand fades as answers are stored, and rather than
//! lower every old figure, a clock raises the new ones: a call at time `t` counts `2^t`. An entry's
//! worth therefore changes only when it is asked for, and can be the key of a sorted index.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Spending;

/// Demand halves each time that this many times the bound has been stored.
const HALF_LIFE: f64 = 4.0;
/// The newest answers are kept whatever they are worth, up to one part in this many of the bound.
pub(crate) const RECENT_PART: u64 = 32;
/// Answers that were asked for again give way to no others, up to one part in this many of the bound.
pub(crate) const PROVEN_PART: u64 = 2;
/// The typical cost follows about this many of the latest answers.
const SAMPLES: u32 = 1024;
/// Added to every run time, so that the scheduler's noise does not rank quick handlers.
const LEAST_TIME: Duration = Duration::from_millis(1);
/// The units that count as a cost, best first. Each currency is a unit of its own, so no exchange
/// rate is needed. They are listed because three letters, such as `gpu`, need not be money.
const UNITS: [&str; 21] = [
    "usd", "eur", "gbp", "jpy", "cny", "inr", "krw", "chf", "cad", "aud", "nzd", "sgd", "hkd",
    "brl", "mxn", "sek", "nok", "dkk", "pln", "zar", "tokens",
];

/// What it takes to make an answer again.
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub unit: &'static str,
    pub amount: f64,
}

impl Cost {
    /// Money if the run spent any, else tokens, else its time.
    pub(crate) fn of(spending: &Spending, time: Duration) -> Self {
        let (unit, amount) = UNITS
            .into_iter()
            .find_map(|unit| Some((unit, spending.get(unit)?)))
            .unwrap_or(("seconds", time.saturating_add(LEAST_TIME).as_secs_f64()));
        Self { unit, amount: amount.log2() }
    }

    /// The part of an answer's worth that is not its demand.
    pub(crate) fn per_byte(self, bytes: u64) -> f64 {
        self.amount - float(bytes.max(1)).log2()
    }
}

/// The geometric mean of a unit's costs. Worths in different units compare once it is taken off.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct TypicalCost {
    pub amount: f64,
    pub samples: u32,
}

impl TypicalCost {
    pub(crate) fn add(&mut self, cost: Cost) {
        self.samples = self.samples.saturating_add(1).min(SAMPLES);
        self.amount += (cost.amount - self.amount) / f64::from(self.samples);
    }
}

/// The demand for keys that have left, by their hashes, so that one that returns goes on from there.
/// Each generation has about as many keys as there are entries.
#[derive(Debug, Default)]
pub(crate) struct PastDemand {
    newer: foldhash::HashMap<u64, f64>,
    older: foldhash::HashMap<u64, f64>,
}

impl PastDemand {
    pub(crate) fn put(&mut self, hash: u64, demand: f64, entries: usize) {
        if self.newer.len() > entries {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(hash, demand);
    }

    pub(crate) fn take(&mut self, hash: u64) -> Option<f64> {
        self.newer.remove(&hash).or_else(|| self.older.remove(&hash))
    }
}

/// How far the clock moves when `bytes` are stored.
pub(crate) fn time_to_store(bytes: u64, bound: u64) -> f64 {
    float(bytes) / float(bound) / HALF_LIFE
}

/// The demand for a key that is new at the time `clock`. Its call counts half, since most keys are
/// never asked for again.
pub(crate) fn first_call(clock: f64) -> f64 {
    clock - 1.0
}

/// `demand` after more `calls` at the time `clock`.
pub(crate) fn add_calls(demand: f64, calls: u32, clock: f64) -> f64 {
    clock + ((demand - clock).exp2() + f64::from(calls)).log2()
}

#[expect(clippy::cast_precision_loss, reason = "a ranking needs no more than 52 bits")]
fn float(bytes: u64) -> f64 {
    bytes as f64
}
