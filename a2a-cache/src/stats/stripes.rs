//! Counters that many threads add to without contending.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::policy::add_amounts;
use crate::util::sync::Padded;

/// The stripes that a thread can have to itself. Further threads share one more.
const PRIVATE: usize = 32;

static TAKEN: [AtomicBool; PRIVATE] = [const { AtomicBool::new(false) }; PRIVATE];

/// A thread's sole right to write one stripe of every [`Stripes`].
struct Claim(usize);

impl Drop for Claim {
    fn drop(&mut self) {
        TAKEN[self.0].store(false, Release);
    }
}

thread_local! {
    static CLAIM: Option<Claim> = TAKEN.iter().position(|taken| !taken.swap(true, Acquire)).map(Claim);
}

/// `N` counters.
pub(super) struct Stripes<const N: usize>([Padded<[AtomicU64; N]>; PRIVATE + 1]);

impl<const N: usize> Stripes<N> {
    pub(super) fn new() -> Self {
        Self([const { Padded([const { AtomicU64::new(0) }; N]) }; PRIVATE + 1])
    }

    #[inline]
    pub(super) fn add(&self, counter: usize, amount: u64) {
        self.update(counter, |sum| sum.saturating_add(amount));
    }

    /// For a counter that holds the bits of a float.
    #[inline]
    pub(super) fn add_float(&self, counter: usize, amount: f64) {
        self.update(counter, |sum| add_amounts(f64::from_bits(sum), amount).to_bits());
    }

    /// A sole writer needs no atomic addition, which would be a tenth of a hit's time.
    #[inline]
    fn update(&self, counter: usize, change: impl Fn(u64) -> u64) {
        if let Ok(Some(stripe)) = CLAIM.try_with(|claim| claim.as_ref().map(|claim| claim.0)) {
            let counter = &self.0[stripe].0[counter];
            counter.store(change(counter.load(Relaxed)), Relaxed);
        } else {
            _ = self.0[PRIVATE].0[counter].fetch_update(Relaxed, Relaxed, |sum| Some(change(sum)));
        }
    }

    pub(super) fn sum(&self, counter: usize) -> u64 {
        self.parts(counter).fold(0, u64::saturating_add)
    }

    pub(super) fn sum_floats(&self, counter: usize) -> f64 {
        self.parts(counter).map(f64::from_bits).fold(0.0, add_amounts)
    }

    fn parts(&self, counter: usize) -> impl Iterator<Item = u64> {
        self.0.iter().map(move |stripe| stripe.0[counter].load(Relaxed))
    }
}
