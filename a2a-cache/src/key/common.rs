//! The parts that all the keys of a batch have in common, which are written and reviewed once.

use std::cell::OnceCell;

use sha2::{Digest, Sha256};

use super::KeyWriter;
use super::writer::Review;
use crate::policy::{Limits, NoKey};

/// A batch's other arguments. Each item's key holds their digest.
pub struct CommonParts<'a> {
    write: &'a dyn Fn(&mut KeyWriter),
    digests: OnceCell<Result<Digests, NoKey>>,
    review: OnceCell<(Review, Option<NoKey>)>,
}

pub(super) struct Digests {
    pub parts: String,
    /// By the argument's name.
    pub witnesses: Vec<(&'static str, [u8; 32])>,
    pub needs_review: bool,
}

impl<'a> CommonParts<'a> {
    /// The parts that `write` writes.
    pub fn new(write: &'a dyn Fn(&mut KeyWriter)) -> Self {
        Self { write, digests: OnceCell::new(), review: OnceCell::new() }
    }

    pub(super) fn digests(&self, limits: Limits) -> &Result<Digests, NoKey> {
        self.digests.get_or_init(|| {
            KeyWriter::with_witness(limits, self.write, |written| {
                let written = written?;
                let witnesses = written.witness.parts();
                Ok(Digests {
                    parts: hex::encode(Sha256::digest(written.bytes)),
                    witnesses: witnesses
                        .map(|(name, it)| (name, Sha256::digest(it).into()))
                        .collect(),
                    needs_review: written.needs_review,
                })
            })
        })
    }

    pub(super) fn review(&self, limits: Limits) -> (Review, Option<NoKey>) {
        *self.review.get_or_init(|| KeyWriter::review(limits, self.write))
    }
}
