//! A backend that holds one entry, which a target can read and replace.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a_cache::backend::{
    Backend, BackendError, Caller, Changes, Claim, Invalidation, QuickRead, Release, Slot,
};

type Result<T> = std::result::Result<T, BackendError>;

#[derive(Clone, Default)]
pub struct Shelf {
    entry: Arc<Mutex<Option<Vec<u8>>>>,
    slot: Arc<Mutex<Option<Slot>>>,
}

impl Shelf {
    pub fn put(&self, entry: &[u8]) {
        *self.entry.lock().unwrap() = Some(entry.into());
    }

    pub fn take(&self) -> Option<String> {
        self.entry.lock().unwrap().take().map(|entry| String::from_utf8_lossy(&entry).into())
    }

    /// The slot that was last asked for.
    pub fn slot(&self) -> Slot {
        self.slot.lock().unwrap().clone().unwrap()
    }
}

impl Backend for Shelf {
    fn get(&self, slot: &Slot) -> Result<Option<Vec<u8>>> {
        *self.slot.lock().unwrap() = Some(slot.clone());
        Ok(self.entry.lock().unwrap().clone())
    }

    fn quick_get<'a>(&'a self, slot: &'a Slot, _: Caller) -> QuickRead<'a> {
        Box::pin(std::future::ready(Some(self.get(slot))))
    }

    fn claim(&self, _: &Slot, _: &str, _: Duration) -> Result<Claim> {
        Ok(Claim { granted: true, age: Duration::ZERO, failures: 0 })
    }

    fn renew(&self, _: &Slot, _: &str, _: Duration) -> Result<()> {
        Ok(())
    }

    fn release(&self, _: &Slot, _: &str, release: Release<'_>) -> Result<bool> {
        if let Release::Stored { entry, .. } = release {
            self.put(entry);
        }
        Ok(true)
    }

    fn invalidate(&self, _: &str, _: &Invalidation) -> Result<()> {
        self.take();
        Ok(())
    }

    fn changes(&self, _: &str, _: Option<&str>) -> Result<Changes> {
        Ok(Changes { invalidations: Some(Vec::new()), cursor: String::new() })
    }

    fn timeout(&self) -> Duration {
        Duration::from_mins(1)
    }
}
