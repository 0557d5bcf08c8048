//! The parts that all the keys of a batch have in common, which are written once.

use std::cell::OnceCell;

use sha2::{Digest, Sha256};

use super::KeyWriter;
use crate::policy::{Limits, NoKey};

/// A batch's other arguments. Each item's key holds their digest.
pub struct CommonParts<'a> {
    write: &'a dyn Fn(&mut KeyWriter),
    digest: OnceCell<Result<String, NoKey>>,
}

impl<'a> CommonParts<'a> {
    /// The parts that `write` writes.
    pub fn new(write: &'a dyn Fn(&mut KeyWriter)) -> Self {
        Self { write, digest: OnceCell::new() }
    }

    pub(super) fn digest(&self, limits: Limits) -> &Result<String, NoKey> {
        self.digest.get_or_init(|| {
            KeyWriter::with(limits, self.write, |bytes| Ok(hex::encode(Sha256::digest(bytes?))))
        })
    }
}

impl KeyWriter {
    /// Begins the key of a batch's item with the parts that all its items have.
    pub fn push_common(&mut self, common: &CommonParts<'_>) {
        match common.digest(self.encoder.limits) {
            Ok(digest) => self.push(digest),
            Err(why) => self.failure = Some(*why),
        }
    }
}
