//! Listing the file's entries.

use std::sync::Arc;

use super::DiskBackend;
use super::file::File;
use crate::backend::totals::{Day, DayTotals};
use crate::backend::{BackendError, Inventory, Risk};
use crate::policy::CacheKey;

impl DiskBackend {
    /// Leaves a damaged or empty file as it is.
    pub(crate) fn inspecting(path: &str) -> Self {
        let Self { file, timeout } = Self::new(path);
        let mut file = File::new(file.path().to_owned(), file.max_bytes);
        file.is_borrowed = true;
        Self { file: Arc::new(file), timeout }
    }
}

impl Inventory for DiskBackend {
    fn totals(&self, namespace: &str, day: Day) -> Result<DayTotals, BackendError> {
        self.file.read(|db| super::totals::read_day(db, namespace, day))
    }

    fn risks(&self) -> Result<Vec<Risk>, BackendError> {
        let verdict: String = self
            .file
            .read(|db| Ok(db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?))?;
        if verdict == "ok" {
            Ok(Vec::new())
        } else {
            Err(BackendError::Unavailable(format!("the file is damaged: {verdict}")))
        }
    }

    fn scan(
        &self,
        namespace: Option<&str>,
        visit: &mut dyn FnMut(String, CacheKey),
    ) -> Result<(), BackendError> {
        let sql = "SELECT namespace, agent || ':' || digest FROM entries WHERE namespace = coalesce(?1, namespace)";
        let rows: Vec<(String, String)> = self.file.read(|db| {
            Ok(db
                .prepare(sql)?
                .query_map([namespace], |row| row.try_into())?
                .collect::<rusqlite::Result<_>>()?)
        })?;
        for (namespace, key) in rows {
            if let Ok(key) = key.parse() {
                visit(namespace, key);
            }
        }
        Ok(())
    }
}
