//! What an agent has spent and saved, by unit: the live sums, and a copy of them.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::{Serialize, Serializer};

use super::stripes::Stripes;
use super::{Meter, Series};
use crate::policy::{InvalidSpending, MAX_UNITS, Spending, Unit, add_amounts};

/// Gives each of a manager's units a column. `tokens` and `usd` always have one.
pub(super) struct Units([OnceLock<Unit>; MAX_UNITS]);

impl Default for Units {
    fn default() -> Self {
        let units = Self(Default::default());
        for unit in ["tokens", "usd"].into_iter().flat_map(Unit::new) {
            units.column(unit);
        }
        units
    }
}

impl Units {
    fn column(&self, unit: Unit) -> Option<usize> {
        self.0.iter().position(|known| *known.get_or_init(|| unit) == unit)
    }
}

/// A [`Spending`] by column, so that a hit need not look its units up.
#[derive(Default)]
pub(crate) struct Columns(Box<[(usize, f64)]>);

/// One agent's sums of one kind, such as all that it has saved.
pub(super) struct Sums {
    units: Arc<Units>,
    series: Series,
    agent: Arc<str>,
    /// Most agents report no spending, and need no room for it.
    columns: OnceLock<Box<(Stripes<MAX_UNITS>, [OnceLock<Meter>; MAX_UNITS])>>,
}

impl Sums {
    pub(super) fn new(units: &Arc<Units>, series: Series, agent: &str) -> Self {
        Self { units: units.clone(), series, agent: agent.into(), columns: OnceLock::new() }
    }

    /// The amounts whose units have a column, and an error if there are others.
    pub(super) fn columns(&self, spending: &Spending) -> (Columns, Result<(), InvalidSpending>) {
        let by_column = |(unit, amount)| Some((self.units.column(unit)?, amount));
        let columns: Box<[_]> = spending.iter().filter_map(by_column).collect();
        let has_all = columns.len() == spending.iter().len();
        (Columns(columns), has_all.then_some(()).ok_or(InvalidSpending::TooManyUnits))
    }

    #[inline]
    pub(super) fn add(&self, amounts: &Columns) {
        for &(column, amount) in &amounts.0 {
            let (sums, meters) =
                &**self.columns.get_or_init(|| Box::new((Stripes::new(), Default::default())));
            sums.add_float(column, amount);
            if cfg!(feature = "metrics") {
                meters[column].get_or_init(|| self.meter(column)).add_float(amount);
            }
        }
    }

    #[cold]
    fn meter(&self, column: usize) -> Meter {
        let unit = self.units.0[column].get().map_or("", Unit::as_str);
        Meter::new(self.series, &[("agent", &self.agent), ("unit", unit)])
    }

    pub(super) fn snapshot(&self) -> Amounts {
        let Some((sums, _)) = self.columns.get().map(|columns| &**columns) else {
            return Amounts::default();
        };
        let units = self.units.0.iter().map_while(OnceLock::get).enumerate();
        Amounts::from(&units.map(|(column, unit)| (*unit, sums.sum_floats(column))).collect())
    }
}

/// A [`Spending`] that is `Copy`.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Amounts([(Unit, f64); MAX_UNITS]);

/// No amount is NaN.
impl Eq for Amounts {}

impl From<&Spending> for Amounts {
    fn from(spending: &Spending) -> Self {
        let mut amounts = Self::default();
        amounts.0.iter_mut().zip(spending.iter()).for_each(|(place, amount)| *place = amount);
        amounts
    }
}

impl Amounts {
    pub(crate) fn to_spending(self) -> Spending {
        self.0.into_iter().collect()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.units().next().is_none()
    }

    pub(super) fn units(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, amount)| *amount > 0.0).map(|(unit, _)| unit.as_str())
    }

    pub(super) fn get(&self, unit: &str) -> f64 {
        let amounts = self.0.iter().filter(|(known, _)| known.as_str() == unit);
        amounts.map(|(_, amount)| *amount).fold(0.0, add_amounts)
    }

    pub(super) fn plus(&self, other: &Self) -> Self {
        Self::from(&self.0.into_iter().chain(other.0).collect())
    }
}

impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_spending().serialize(serializer)
    }
}

impl fmt::Debug for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.to_spending().iter()).finish()
    }
}

/// An amount for a table: whole from 1,000, and to four significant digits below that.
#[must_use]
pub fn format_amount(amount: f64) -> String {
    if amount >= 1000.0 {
        return format!("{amount:.0}");
    }
    format!("{amount:.3e}").parse::<f64>().unwrap_or(amount).to_string()
}
