//! A table of the runs that are under way, by their task ids.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::util::sync::Unpoison;

/// Values by task id. A task has several, oldest first, where it goes through several `CachedExecutor`s.
pub(super) struct ByTask<T>(Arc<Mutex<HashMap<String, Vec<Arc<T>>>>>);

/// Keeps a value in a [`ByTask`] until it is dropped.
pub(super) struct Listed<T> {
    table: ByTask<T>,
    task_id: String,
    pub value: Arc<T>,
}

impl<T> ByTask<T> {
    pub(super) fn insert(&self, task_id: &str, value: T) -> Listed<T> {
        let value = Arc::new(value);
        self.0.lock().unpoison().entry(task_id.to_owned()).or_default().push(value.clone());
        Listed { table: self.clone(), task_id: task_id.to_owned(), value }
    }

    pub(super) fn all(&self, task_id: &str) -> Vec<Arc<T>> {
        self.0.lock().unpoison().get(task_id).cloned().unwrap_or_default()
    }
}

impl<T> Default for ByTask<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Clone for ByTask<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Drop for Listed<T> {
    fn drop(&mut self) {
        let mut table = self.table.0.lock().unpoison();
        let Some(values) = table.get_mut(&self.task_id) else { return };
        values.retain(|value| !Arc::ptr_eq(value, &self.value));
        if values.is_empty() {
            table.remove(&self.task_id);
        }
    }
}
