//! One series of the `metrics` facade. Without that feature it is empty, and its methods do nothing.

#![cfg_attr(not(feature = "metrics"), expect(unused_variables, clippy::unused_self))]

use std::time::Duration;

#[cfg(feature = "metrics")]
use metrics::{Key, Label, Level, Metadata, with_recorder};

#[cfg(feature = "metrics")]
static SOURCE: Metadata<'static> = Metadata::new("a2a_cache", Level::INFO, None);

/// It holds a key and no handle, which would stay deaf to a recorder that is installed later.
pub(crate) struct Meter {
    #[cfg(feature = "metrics")]
    key: Key,
}

impl Meter {
    pub(crate) fn new(name: &'static str, labels: &[(&'static str, &str)]) -> Self {
        #[cfg(feature = "metrics")]
        let labels = labels.iter().map(|&(label, value)| Label::new(label, value.to_owned()));
        Self {
            #[cfg(feature = "metrics")]
            key: Key::from_parts(name, labels.collect::<Vec<_>>()),
        }
    }

    #[inline]
    pub(crate) fn add(&self, amount: u64) {
        #[cfg(feature = "metrics")]
        with_recorder(|recorder| recorder.register_counter(&self.key, &SOURCE)).increment(amount);
    }

    pub(crate) fn time(&self, took: Duration) {
        #[cfg(feature = "metrics")]
        with_recorder(|recorder| recorder.register_histogram(&self.key, &SOURCE)).record(took);
    }

    pub(crate) fn flag(&self, is_set: bool) {
        #[cfg(feature = "metrics")]
        with_recorder(|recorder| recorder.register_gauge(&self.key, &SOURCE)).set(u8::from(is_set));
    }
}
