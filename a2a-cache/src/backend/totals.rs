//! Daily totals, as a backend keeps them. `docs/reference/format.md` describes them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use crate::policy::add_amounts;
use crate::util::clock::unix_millis;

pub const DAYS_KEPT: u32 = 90;
pub const SECONDS_PER_DAY: u32 = 86_400;

/// A day in UTC, counted from 1970.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Day(pub u32);

impl Day {
    #[must_use]
    pub fn of(time: SystemTime) -> Self {
        Self((unix_millis(time) / 1000 / u64::from(SECONDS_PER_DAY)).try_into().unwrap_or(u32::MAX))
    }

    /// The first of the `days` days that end with this one.
    #[must_use]
    pub fn first_of_last(self, days: u32) -> Self {
        Self(self.0.saturating_sub(days.saturating_sub(1)))
    }
}

/// Sums by name, such as `misses` or `saved:tokens`. A reader ignores the names that it doesn't know.
#[derive(Default, serde::Serialize, serde::Deserialize)]
pub struct Figures(pub BTreeMap<String, f64>);

impl Figures {
    #[must_use]
    pub fn get(&self, name: &str) -> f64 {
        self.0.get(name).copied().unwrap_or(0.0)
    }

    /// Leaves out an amount that is not above zero.
    pub fn add(&mut self, name: &str, amount: f64) {
        if amount > 0.0 {
            self.0.insert(name.to_owned(), add_amounts(self.get(name), amount));
        }
    }
}

/// One day's figures, by agent.
pub type DayTotals = BTreeMap<String, Figures>;

/// What one manager adds to one day's totals. It may be sent many times, and counts once.
#[cfg_attr(not(any(feature = "disk", feature = "redis")), expect(dead_code))]
pub struct TotalsAddition {
    pub(crate) namespace: Arc<str>,
    pub(crate) writer: String,
    /// Rises with each of the writer's additions. The next is sent only when this one is acknowledged.
    pub(crate) number: u32,
    pub(crate) day: Day,
    pub(crate) agents: DayTotals,
}
