//! How memory knows a run of bytes: whole if it is short, and otherwise by a keyed digest.

use super::keyed_digest::Digester;

/// Up to here, hashing and comparing the bytes is faster than a digest, and keeping them is cheap.
const MAX_WHOLE_BYTES: usize = 2048;

/// Equal for equal bytes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fingerprint<B> {
    Whole(B),
    Digest([u64; 2]),
}

impl<'a> Fingerprint<&'a [u8]> {
    #[inline]
    pub(crate) fn of(bytes: &'a [u8]) -> Self {
        if bytes.len() > MAX_WHOLE_BYTES
            && let Some(digester) = Digester::new()
        {
            return Self::Digest(digester.finish(bytes));
        }
        Self::Whole(bytes)
    }

    pub(super) fn owned(self) -> Fingerprint<Box<[u8]>> {
        match self {
            Self::Whole(bytes) => Fingerprint::Whole(bytes.into()),
            Self::Digest(digest) => Fingerprint::Digest(digest),
        }
    }
}

impl Fingerprint<Box<[u8]>> {
    #[inline]
    pub(super) fn borrowed(&self) -> Fingerprint<&[u8]> {
        match self {
            Self::Whole(bytes) => Fingerprint::Whole(bytes),
            Self::Digest(digest) => Fingerprint::Digest(*digest),
        }
    }

    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Self::Whole(bytes) => bytes.len(),
            Self::Digest(_) => 0,
        }
    }
}
