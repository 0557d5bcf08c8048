//! Listing the folder's entries.

use std::path::Path;

use super::{AnswerFile, DirBackend, files, layout};
use crate::backend::totals::{Day, DayTotals};
use crate::backend::{BackendError, Inventory, Risk};
use crate::policy::CacheKey;

impl Inventory for DirBackend {
    fn risks(&self) -> Result<Vec<Risk>, BackendError> {
        Ok(Vec::new())
    }

    fn totals(&self, _: &str, _: Day) -> Result<DayTotals, BackendError> {
        Err(BackendError::Refused(
            "a folder keeps no daily totals; Redis and disk:// do".to_owned(),
        ))
    }

    fn scan(
        &self,
        namespace: Option<&str>,
        visit: &mut dyn FnMut(String, CacheKey),
    ) -> Result<(), BackendError> {
        let folders = match namespace {
            Some(namespace) => vec![self.layout.namespace(namespace)],
            None => files::list(&self.layout.root)?,
        };
        for folder in folders.iter().filter(|path| path.is_dir()) {
            for path in files::answers_of(folder)? {
                let bytes = files::read(&path)?.unwrap_or_default();
                // For a damaged file, the folders' names are all that there is to go by.
                let (written, agent) = AnswerFile::parse(&bytes).map_or_else(
                    || (name(folder), path.parent().map(name).unwrap_or_default()),
                    |file| (file.namespace, file.agent),
                );
                if let Some(digest) = layout::digest_of(&path) {
                    visit(namespace.map_or(written, str::to_owned), CacheKey::new(&agent, digest));
                }
            }
        }
        Ok(())
    }
}

fn name(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
