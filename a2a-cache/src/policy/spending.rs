//! What a run cost, in units of the user's choice.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The most units that one run, and one manager, keep count of.
pub(crate) const MAX_UNITS: usize = 16;
const MAX_UNIT_BYTES: usize = 32;

/// The name of a unit, such as `tokens`. It is inline, so that statistics can be `Copy`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Unit {
    bytes: [u8; MAX_UNIT_BYTES],
    length: u8,
}

/// Why an amount is not counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidSpending {
    #[error("its unit must have from 1 to {MAX_UNIT_BYTES} bytes")]
    Unit,
    #[error("it is negative or not finite")]
    Amount,
    #[error("its unit is not among the first {MAX_UNITS}")]
    TooManyUnits,
}

impl Unit {
    pub(crate) fn new(name: &str) -> Result<Self, InvalidSpending> {
        let mut unit = Self::default();
        let room = unit.bytes.get_mut(..name.len()).filter(|_| !name.is_empty());
        room.ok_or(InvalidSpending::Unit)?.copy_from_slice(name.as_bytes());
        unit.length = name.len().try_into().map_err(|_| InvalidSpending::Unit)?;
        Ok(unit)
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).unwrap_or_default()
    }
}

impl fmt::Debug for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// The sum of two amounts, which stays finite.
#[inline]
pub(crate) fn add_amounts(a: f64, b: f64) -> f64 {
    (a + b).min(f64::MAX)
}

/// Finite amounts above zero, sorted by unit. It serializes as a map.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Spending(Vec<(Unit, f64)>);

impl Spending {
    pub(crate) const NONE: Self = Self(Vec::new());

    pub(crate) fn of(unit: &str, amount: f64) -> Result<Self, InvalidSpending> {
        if !amount.is_finite() || amount < 0.0 {
            return Err(InvalidSpending::Amount);
        }
        Ok(Self::from_iter([(Unit::new(unit)?, amount)]))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn get(&self, unit: &str) -> Option<f64> {
        self.iter().find(|(known, _)| known.as_str() == unit).map(|(_, amount)| amount)
    }

    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = (Unit, f64)> {
        self.0.iter().copied()
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.extend(other.iter());
    }

    /// What this has beyond `earlier`.
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let more = |unit: Unit, amount| amount - earlier.get(unit.as_str()).unwrap_or(0.0);
        self.iter().map(|(unit, amount)| (unit, more(unit, amount))).collect()
    }

    /// One of `parts` equal parts.
    pub(crate) fn part(&self, parts: u32) -> Self {
        self.iter().map(|(unit, amount)| (unit, amount / f64::from(parts))).collect()
    }
}

/// Leaves out amounts that are not above zero, and units past the limit.
impl Extend<(Unit, f64)> for Spending {
    fn extend<I: IntoIterator<Item = (Unit, f64)>>(&mut self, amounts: I) {
        for (unit, amount) in amounts.into_iter().filter(|(_, amount)| *amount > 0.0) {
            match self.0.binary_search_by_key(&unit, |(known, _)| *known) {
                Ok(at) => self.0[at].1 = add_amounts(self.0[at].1, amount),
                Err(at) if self.0.len() < MAX_UNITS => {
                    self.0.insert(at, (unit, add_amounts(0.0, amount)));
                }
                Err(_) => {}
            }
        }
    }
}

impl FromIterator<(Unit, f64)> for Spending {
    fn from_iter<I: IntoIterator<Item = (Unit, f64)>>(amounts: I) -> Self {
        let mut spending = Self::default();
        spending.extend(amounts);
        spending.0.shrink_to_fit();
        spending
    }
}

impl Serialize for Spending {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(unit, amount)| (unit.as_str(), amount)))
    }
}

impl<'de> Deserialize<'de> for Spending {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amounts = BTreeMap::<String, f64>::deserialize(deserializer)?.into_iter();
        Ok(amounts.filter_map(|(unit, amount)| Some((Unit::new(&unit).ok()?, amount))).collect())
    }
}
