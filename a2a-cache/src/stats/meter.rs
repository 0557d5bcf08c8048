//! One series of the `metrics` facade. Without that feature it is empty, and its methods do nothing.

#![cfg_attr(not(feature = "metrics"), expect(unused_variables, clippy::unused_self))]

use std::time::Duration;

#[cfg(feature = "metrics")]
use metrics::{Key, Label, Level, Metadata, with_recorder};

#[cfg(feature = "metrics")]
static SOURCE: Metadata<'static> = Metadata::new("a2a_cache", Level::INFO, None);

#[derive(Clone, Copy)]
enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// A name, and its help. `docs/reference/monitoring.md` lists them with their labels.
#[derive(Clone, Copy)]
pub(crate) struct Series(Kind, &'static str, &'static str);

#[rustfmt::skip]
impl Series {
    pub(crate) const CALLS: Self = Self(Kind::Counter, "a2a_cache_calls_total", "Calls, by what answered them.");
    pub(crate) const ERRORS: Self = Self(Kind::Counter, "a2a_cache_errors_total", "Faults that calls went on without.");
    pub(crate) const UNSHARED: Self = Self(Kind::Counter, "a2a_cache_unshared_total", "Answers kept out of the backend.");
    pub(crate) const EVICTIONS: Self = Self(Kind::Counter, "a2a_cache_evictions_total", "Answers pushed out of memory.");
    pub(crate) const ABANDONED: Self = Self(Kind::Counter, "a2a_cache_abandoned_runs_total", "Runs whose callers or readers all left before the end.");
    pub(crate) const SAVED: Self = Self(Kind::Counter, "a2a_cache_saved_microseconds_total", "Run time that hits were spared.");
    pub(crate) const AMOUNT_SPENT: Self = Self(Kind::Gauge, "a2a_cache_spent", "What runs have reported spending.");
    pub(crate) const AMOUNT_SAVED: Self = Self(Kind::Gauge, "a2a_cache_saved", "What hits were spared spending.");
    pub(crate) const WOULD_SAVE: Self = Self(Kind::Gauge, "a2a_cache_would_save", "What a dry run's hits would have been spared spending.");
    pub(crate) const WOULD_DIFFER: Self = Self(Kind::Counter, "a2a_cache_would_differ_total", "Hits in a dry run that would have given another answer.");
    pub(crate) const WOULD_SAVE_TIME: Self = Self(Kind::Counter, "a2a_cache_would_save_microseconds_total", "Run time that hits in a dry run would have been spared.");
    pub(crate) const HANDLER: Self = Self(Kind::Histogram, "a2a_cache_handler_seconds", "Runs after a miss.");
    pub(crate) const BACKEND: Self = Self(Kind::Histogram, "a2a_cache_backend_seconds", "Requests to the backend.");
    pub(crate) const BREAKER: Self = Self(Kind::Gauge, "a2a_cache_breaker_open", "1 while calls go on without the backend.");
}

/// It holds a key and no handle, which would never reach a recorder that is installed later.
#[derive(Default)]
pub(crate) struct Meter {
    /// `None` if it reports nothing.
    #[cfg(feature = "metrics")]
    key: Option<Key>,
}

impl Meter {
    pub(crate) fn new(Series(kind, name, help): Series, labels: &[(&'static str, &str)]) -> Self {
        #[cfg(feature = "metrics")]
        match kind {
            Kind::Counter => metrics::describe_counter!(name, help),
            Kind::Gauge => metrics::describe_gauge!(name, help),
            Kind::Histogram => metrics::describe_histogram!(name, help),
        }
        #[cfg(feature = "metrics")]
        let labels = labels.iter().map(|&(label, value)| Label::new(label, value.to_owned()));
        Self {
            #[cfg(feature = "metrics")]
            key: Some(Key::from_parts(name, labels.collect::<Vec<_>>())),
        }
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        #[cfg(feature = "metrics")]
        if let Some(key) = &self.key {
            with_recorder(|recorder| recorder.register_counter(key, &SOURCE)).increment(amount);
        }
    }

    /// The facade's counters hold only whole numbers, so this is for a gauge.
    pub(crate) fn add_float(&self, amount: f64) {
        #[cfg(feature = "metrics")]
        if let Some(key) = &self.key {
            with_recorder(|recorder| recorder.register_gauge(key, &SOURCE)).increment(amount);
        }
    }

    pub(crate) fn time(&self, took: Duration) {
        #[cfg(feature = "metrics")]
        if let Some(key) = &self.key {
            with_recorder(|recorder| recorder.register_histogram(key, &SOURCE)).record(took);
        }
    }

    pub(crate) fn flag(&self, is_set: bool) {
        #[cfg(feature = "metrics")]
        if let Some(key) = &self.key {
            with_recorder(|recorder| recorder.register_gauge(key, &SOURCE)).set(u8::from(is_set));
        }
    }
}
