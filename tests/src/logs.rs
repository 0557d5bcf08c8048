//! Capturing what is logged.

use std::io;
use std::sync::{Arc, Mutex};

use tracing::Level;

/// Everything that a process logs. A test that uses it runs in a [child](crate::child).
#[derive(Clone, Debug, Default)]
pub struct Logs(Arc<Mutex<Vec<u8>>>);

impl Logs {
    /// Starts to capture at every level.
    #[must_use]
    pub fn capture() -> Self {
        let logs = Self::default();
        let writer = logs.clone();
        tracing_subscriber::fmt()
            .with_max_level(Level::TRACE)
            .with_writer(move || writer.clone())
            .init();
        logs
    }

    /// The `cause` of each miss that is logged during `calls`.
    pub fn causes(&self, calls: impl FnOnce()) -> Vec<String> {
        let before = self.text().len();
        calls();
        let cause =
            |line: &str| Some(line.split_once("cache miss")?.1.split_once("cause=")?.1.into());
        self.text()[before..].lines().filter_map(cause).collect()
    }

    /// The lines so far.
    #[must_use]
    pub fn text(&self) -> String {
        String::from_utf8(self.0.lock().unwrap().clone()).unwrap()
    }
}

impl io::Write for Logs {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
