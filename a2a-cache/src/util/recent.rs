//! A table of what was seen lately. It is bounded, since a value pushes out any other that falls on its slot.

use std::sync::Mutex;

use super::sync::Unpoison;

pub(crate) struct Recent<T, const SLOTS: usize>(Mutex<Vec<Option<(u64, T)>>>);

impl<T, const SLOTS: usize> Default for Recent<T, SLOTS> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T, const SLOTS: usize> Recent<T, SLOTS> {
    #[expect(clippy::cast_possible_truncation, reason = "any of the hash's bits will do")]
    fn slot(hash: u64) -> usize {
        hash as usize % SLOTS
    }

    /// Returns the value that `hash` had.
    pub(crate) fn replace(&self, hash: u64, value: T) -> Option<T> {
        let mut slots = self.0.lock().unpoison();
        slots.resize_with(SLOTS, || None);
        let (known, value) = slots[Self::slot(hash)].replace((hash, value))?;
        (known == hash).then_some(value)
    }

    #[cfg(feature = "server")]
    pub(crate) fn get(&self, hash: u64) -> Option<T>
    where
        T: Clone,
    {
        let slots = self.0.lock().unpoison();
        let (known, value) = slots.get(Self::slot(hash))?.as_ref()?;
        (*known == hash).then(|| value.clone())
    }
}
