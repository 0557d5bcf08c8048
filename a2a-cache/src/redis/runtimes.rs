//! The connection of each Tokio runtime of the application, so that an async request never changes threads.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, RwLock, Weak};

use futures_channel::oneshot;
use tokio::runtime::{Handle, Id};

use super::open::Open;
use crate::util::sync::Unpoison;

/// Dropping this drops the connections.
#[derive(Default)]
pub(super) struct Runtimes(RwLock<HashMap<Id, Place>>);

struct Place {
    /// `None` while connecting, and permanently in a runtime that has no I/O driver.
    connection: Option<Arc<Open>>,
    /// Dropping this ends the task that keeps the place.
    _keep_alive: oneshot::Sender<()>,
}

/// Removes a runtime's place when it is dropped, as it is when the runtime shuts down.
struct Tenant(Weak<Runtimes>, Id);

impl Drop for Tenant {
    fn drop(&mut self) {
        // Connecting panics in a runtime that has no I/O driver. Its place stays, so that it is not tried again.
        if let Some(runtimes) = self.0.upgrade().filter(|_| !std::thread::panicking()) {
            runtimes.0.write().unpoison().remove(&self.1);
        }
    }
}

impl Runtimes {
    /// The current runtime's connection. If it has none, `open` is spawned on it to make one for later calls.
    pub(super) fn current<F>(
        self: &Arc<Self>,
        open: impl FnOnce() -> Option<F>,
    ) -> Option<Arc<Open>>
    where
        F: Future<Output = Option<Arc<Open>>> + Send + 'static,
    {
        let runtime = Handle::try_current().ok()?;
        if let Some(place) = self.0.read().unpoison().get(&runtime.id()) {
            return place.connection.clone();
        }
        let (open, (keep_alive, removed)) = (open()?, oneshot::channel());
        match self.0.write().unpoison().entry(runtime.id()) {
            Entry::Occupied(_) => return None,
            Entry::Vacant(place) => {
                place.insert(Place { connection: None, _keep_alive: keep_alive })
            }
        };
        let tenant = Tenant(Arc::downgrade(self), runtime.id());
        runtime.spawn(async move {
            let (tenant, connection) = (tenant, open.await?);
            tenant.0.upgrade()?.0.write().unpoison().get_mut(&tenant.1)?.connection =
                Some(connection);
            removed.await.ok()
        });
        None
    }
}
