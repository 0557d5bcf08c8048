//! The leases of the runs that are under way, which the housekeeper keeps up.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use crate::util::sync::Unpoison;

pub(super) trait KeptUp: Send + Sync {
    /// Starts the request that the lease needs, if any.
    fn keep_up(self: Arc<Self>);
}

/// By holder.
#[derive(Default)]
pub(super) struct Leases(Mutex<HashMap<Arc<str>, Weak<dyn KeptUp>>>);

impl Leases {
    pub(super) fn insert(&self, holder: Arc<str>, lease: Weak<impl KeptUp + 'static>) {
        self.0.lock().unpoison().insert(holder, lease);
    }

    pub(super) fn remove(&self, holder: &str) {
        self.0.lock().unpoison().remove(holder);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().unpoison().is_empty()
    }

    pub(super) fn keep_up(&self) {
        let all: Vec<_> = self.0.lock().unpoison().values().filter_map(Weak::upgrade).collect();
        all.into_iter().for_each(KeptUp::keep_up);
    }
}
