//! What a write has changed, until the answers that it outdates have been dropped.
//!
//! A write may be named before it is made or after. So its targets are dropped as soon as they are
//! named, if a caller is about to hear of them, and again when the write has ended.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use crate::memory::LocalTier;
use crate::policy::Target;
use crate::shared::SharedTier;
use crate::util::sync::{Unpoison, block_on};

/// Where a manager keeps its answers.
#[derive(Clone)]
pub(crate) enum Tiers {
    Memory(Arc<LocalTier>),
    Shared(Arc<SharedTier>),
    /// A test's recordings are to be replayed whatever was written after them.
    Recordings,
}

/// Dropping it ends the write, and blocks for that.
pub(crate) struct Write {
    pub(super) tiers: Tiers,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    all: HashSet<Target>,
    /// Those that were named since the last drop.
    new: HashSet<Target>,
    has_ended: bool,
}

impl Write {
    pub(crate) fn new(tiers: Tiers) -> Self {
        Self { tiers, state: Mutex::default() }
    }

    /// Returns whether the write is still under way.
    pub(crate) fn add(&self, targets: impl IntoIterator<Item = Target>) -> bool {
        let state = &mut *self.state.lock().unpoison();
        for target in targets {
            state.all.insert(target.clone());
            state.new.insert(target);
        }
        !state.has_ended
    }

    /// Whether there is anything to drop at its end.
    pub(crate) fn has_targets(&self) -> bool {
        !self.state.lock().unpoison().all.is_empty()
    }

    /// Drops the new targets, or at the end all of them. That goes on even if the future is dropped.
    pub(crate) fn drop_answers(&self, is_the_end: bool) -> impl Future<Output = ()> + use<> {
        let mut state = self.state.lock().unpoison();
        state.has_ended |= is_the_end;
        let new = std::mem::take(&mut state.new);
        let targets = if is_the_end { std::mem::take(&mut state.all) } else { new };
        drop(state);
        let sent = match &self.tiers {
            Tiers::Shared(shared) if !targets.is_empty() => {
                Some(shared.invalidate_for_write(Vec::from_iter(targets)))
            }
            Tiers::Memory(local) => {
                for target in targets {
                    local.invalidate(&target);
                }
                None
            }
            Tiers::Shared(_) | Tiers::Recordings => None,
        };
        async {
            if let Some(sent) = sent {
                sent.await;
            }
        }
    }

    pub(crate) fn end_now(&self) {
        let (has_targets, dropped) = (self.has_targets(), self.drop_answers(true));
        if has_targets {
            block_on(dropped);
        }
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.end_now();
    }
}
