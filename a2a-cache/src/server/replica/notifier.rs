//! Wakes this replica's subscribers when it has written to their task.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::watch;

use crate::util::sync::Unpoison;

/// Wakes the readers of a task as soon as this replica has written to it.
#[derive(Default)]
pub(super) struct TaskNotifier(pub Mutex<HashMap<String, watch::Sender<()>>>);

impl TaskNotifier {
    pub(super) fn notify(&self, id: &str) {
        if let Some(readers) = self.0.lock().unpoison().get(id) {
            readers.send_replace(());
        }
    }
}
