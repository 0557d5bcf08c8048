//! How long an answer may be kept, given what it was made from.

use std::time::Duration;

use crate::policy::{NotStorable, Ttl};

#[derive(Clone, Copy, Default)]
pub struct Lifetime {
    /// How long inner caches have held the answer already.
    pub age: Duration,
    /// The most time that it has left, if anything limits that.
    pub left: Option<Duration>,
}

impl Lifetime {
    /// Keeps within `other` as well.
    pub fn restrict(&mut self, other: Self) {
        self.age = self.age.max(other.age);
        self.left = self.left.into_iter().chain(other.left).min();
    }

    pub fn at_most(left: Option<Duration>) -> Self {
        Self { age: Duration::ZERO, left }
    }

    /// What is left of the `usual` TTL.
    pub fn ttl(self, usual: Ttl) -> Result<Ttl, NotStorable> {
        let own = match usual {
            Ttl::After(usual) => Some(usual.saturating_sub(self.age)),
            Ttl::Never => None,
        };
        match own.into_iter().chain(self.left).min() {
            Some(Duration::ZERO) => Err(NotStorable::Stale),
            left => Ok(left.map_or(Ttl::Never, Ttl::After)),
        }
    }
}
