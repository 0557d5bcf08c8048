//! What the operator's command needs of a backend, beyond what calls do.

use super::totals::{Day, DayTotals};
use super::{Backend, BackendError};
use crate::policy::CacheKey;

pub trait Inventory: Backend {
    /// Visits the namespace and key of each entry, at least once. Some may no longer be valid.
    fn scan(
        &self,
        namespace: Option<&str>,
        visit: &mut dyn FnMut(String, CacheKey),
    ) -> Result<(), BackendError>;

    fn totals(&self, namespace: &str, day: Day) -> Result<DayTotals, BackendError>;

    /// The ways in which the store can lose data. Damage is an error.
    fn risks(&self) -> Result<Vec<Risk>, BackendError>;
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    HiddenSettings,
    NoPersistence,
    Eviction,
    Full,
}
