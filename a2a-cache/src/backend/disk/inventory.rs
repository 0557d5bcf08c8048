//! Listing the file's entries.

use std::sync::Arc;

use super::DiskBackend;
use crate::CacheKey;
use crate::backend::{BackendError, Inventory};

impl DiskBackend {
    /// Leaves a damaged or empty file as it is.
    pub(crate) fn inspecting(path: &str) -> Self {
        let mut backend = Self::new(path);
        if let Some(file) = Arc::get_mut(&mut backend.file) {
            file.is_borrowed = true;
        }
        backend
    }
}

impl Inventory for DiskBackend {
    fn risks(&self) -> Result<Vec<&'static str>, BackendError> {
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
