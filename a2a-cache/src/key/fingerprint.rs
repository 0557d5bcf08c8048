//! How memory knows a run of bytes: whole if it is short, and otherwise by a keyed digest.
//!
//! The digest has the two layers of UMAC (Black et al., CRYPTO 1999). NH shrinks each block to 32
//! bytes, and `HighwayHash` makes 128 bits of those. Whichever two blocks of one length are chosen,
//! NH gives them the same output for at most one key in 2¹²⁸. That holds only while the key is
//! secret, so a digest must never leave the process.

use std::sync::LazyLock;

use highway::{HighwayHash, HighwayHasher};

/// Up to here, hashing and comparing the bytes is faster than a digest, and keeping them is cheap.
const MAX_WHOLE_BYTES: usize = 2048;
/// NH multiplies the two words of a pair.
const PAIR_BYTES: usize = 16;
const BLOCK_PAIRS: usize = 256;

/// `None` if the system has no randomness to give. Then all bytes are kept whole.
static SECRET: LazyLock<Option<Secret>> = LazyLock::new(Secret::random);

/// Equal for equal bytes.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(super) enum Fingerprint<B> {
    Whole(B),
    Digest([u64; 2]),
}

impl<'a> Fingerprint<&'a [u8]> {
    #[inline]
    pub(super) fn of(bytes: &'a [u8]) -> Self {
        if bytes.len() > MAX_WHOLE_BYTES
            && let Some(secret) = &*SECRET
        {
            return Self::Digest(secret.digest(bytes));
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

struct Secret {
    /// For each pair of a block, its key in each of NH's two passes.
    nh: [[[u8; PAIR_BYTES]; 2]; BLOCK_PAIRS],
    highway: highway::Key,
}

impl Secret {
    fn random() -> Option<Self> {
        let mut nh = [[[0; PAIR_BYTES]; 2]; BLOCK_PAIRS];
        getrandom::fill(nh.as_flattened_mut().as_flattened_mut()).ok()?;
        let word = || getrandom::u64().ok();
        Some(Self { nh, highway: highway::Key([word()?, word()?, word()?, word()?]) })
    }

    fn digest(&self, bytes: &[u8]) -> [u64; 2] {
        let mut hasher = HighwayHasher::new(self.highway);
        let (pairs, rest) = bytes.as_chunks();
        for block in pairs.chunks(BLOCK_PAIRS) {
            hasher.append(self.nh(block).map(u128::to_le_bytes).as_flattened());
        }
        hasher.append(rest);
        // NH promises nothing for blocks of different lengths.
        hasher.append(&bytes.len().to_le_bytes());
        hasher.finalize128()
    }

    /// Two passes with independent keys, since one collides for a key in 2⁶⁴.
    #[inline]
    fn nh(&self, block: &[[u8; PAIR_BYTES]]) -> [u128; 2] {
        block.iter().zip(&self.nh).fold([0, 0], |sums: [u128; 2], (pair, keys)| {
            [0, 1].map(|pass| sums[pass].wrapping_add(product(pair, &keys[pass])))
        })
    }
}

#[inline]
fn product(pair: &[u8; PAIR_BYTES], key: &[u8; PAIR_BYTES]) -> u128 {
    let word = |bytes: &[u8; PAIR_BYTES], at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
    let factor = |at| u128::from(word(pair, at).wrapping_add(word(key, at)));
    factor(0) * factor(1)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const BLOCK_BYTES: usize = BLOCK_PAIRS * PAIR_BYTES;

    #[test]
    fn every_byte_the_length_and_the_order_count_in_a_digest() {
        let (secret, mut seen) = (Secret::random().unwrap(), HashSet::new());
        let zeros = vec![0; 2 * BLOCK_BYTES + PAIR_BYTES + 7];
        for at in 0..zeros.len() {
            let mut changed = zeros.clone();
            changed[at] = 0x80;
            assert!(seen.insert(secret.digest(&changed)), "byte {at}");
            assert!(seen.insert(secret.digest(&zeros[..at])), "length {at}");
        }
    }

    #[test]
    fn a_block_that_cancels_one_pass_is_told_apart_by_the_other() {
        let secret = Secret::random().unwrap();
        for (pass, key) in secret.nh[0].iter().enumerate() {
            let zeroing = u64::from_le_bytes(key.as_chunks().0[0]).wrapping_neg();
            let [a, b] = [1, 2].map(|word| (word << 64 | u128::from(zeroing)).to_le_bytes());
            assert_eq!(secret.nh(&[a])[pass], secret.nh(&[b])[pass]);
            assert_ne!(secret.digest(&a), secret.digest(&b));
        }
    }

    #[test]
    fn each_secret_gives_its_own_digests() {
        let digest = || Secret::random().unwrap().digest(&[0; BLOCK_BYTES]);
        assert_ne!(digest(), digest());
    }
}
