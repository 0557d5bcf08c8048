//! Listing the file's entries.

use super::DiskBackend;
use crate::CacheKey;
use crate::backend::{BackendError, Inventory};

impl Inventory for DiskBackend {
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
