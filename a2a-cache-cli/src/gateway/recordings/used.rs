//! Lists the recordings that are used, for `a2a-cache prune`.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use a2a_cache::CacheKey;

pub(crate) struct Used(Option<File>);

impl Used {
    pub(crate) fn open(path: Option<&Path>) -> io::Result<Self> {
        path.map(|path| File::options().create(true).append(true).open(path)).transpose().map(Self)
    }

    /// Each line is one write, so several gateways can share the file.
    pub(crate) fn note(&self, key: Option<&CacheKey>) {
        if let Some((mut file, key)) = self.0.as_ref().zip(key)
            && let Err(error) = file.write_all(format!("{key}\n").as_bytes())
        {
            tracing::error!(%error, "the file of --used is incomplete, so do not prune by it");
        }
    }
}
