//! Names the one argument in which a call differs from a recent one. It keeps hashes, and never values.

use std::any::TypeId;
use std::hash::BuildHasher;

use super::KeyWriter;
use crate::util::recent::Recent;

#[derive(Default)]
pub(crate) struct NearKeys {
    hasher: foldhash::quality::RandomState,
    /// The hash of an argument, by a hash of its call's other arguments.
    recent: Recent<u64, 8192>,
}

impl NearKeys {
    /// Notes the key that `writer` holds whole. With one argument, there is nothing to tell.
    pub(crate) fn differs_in(&self, handler: TypeId, writer: &KeyWriter) -> Option<&'static str> {
        (writer.names.len() > 1).then_some(())?;
        let (bytes, mut start) = (writer.encoder.bytes(), 0);
        let hash = |(place, &(name, end))| {
            (name, self.hasher.hash_one((place, &bytes[std::mem::replace(&mut start, end)..end])))
        };
        let parts: Vec<_> = writer.names.iter().enumerate().map(hash).collect();
        let (all, mut found) = (parts.iter().fold(0, |all, (_, own)| all ^ own), None);
        for (name, own) in parts {
            let before = self.recent.replace(self.hasher.hash_one((handler, name, all ^ own)), own);
            found = before.filter(|before| *before != own).map(|_| name).or(found);
        }
        found
    }
}
