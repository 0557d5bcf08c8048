//! A 128-bit digest whose collisions nobody can choose without knowing its secret.
//!
//! It has the two layers of UMAC (Black et al., CRYPTO 1999). NH shrinks each block to 32 bytes, and
//! `HighwayHash`, which alone is several times slower, makes 128 bits of those. Whichever two blocks
//! of one length are chosen, NH gives them the same output for at most one key in 2¹²⁸.
//!
//! A digest must never leave the process, nor be logged.

use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x64, u32x16, u64x8};
use highway::{HighwayHash, HighwayHasher};

const ROW_BYTES: usize = 64;
const BLOCK_ROWS: usize = 64;
pub(super) const BLOCK_BYTES: usize = BLOCK_ROWS * ROW_BYTES;
/// One pass of NH collides for one key in 2³².
const PASSES: usize = 4;

/// As many bytes as the widest vector holds.
type Row = [u8; ROW_BYTES];

static SECRET: LazyLock<Option<Secret>> = LazyLock::new(Secret::random);

/// A digest that is under way.
#[derive(Clone)]
pub(super) struct Digester {
    secret: &'static Secret,
    hasher: HighwayHasher,
    len: usize,
}

impl Digester {
    /// `None` if the system has no randomness to give.
    pub(super) fn new() -> Option<Self> {
        SECRET.as_ref().map(Self::with)
    }

    fn with(secret: &'static Secret) -> Self {
        Self { secret, hasher: HighwayHasher::new(secret.highway), len: 0 }
    }

    /// The bytes so far.
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Takes in whole blocks. Only [`finish`](Self::finish) may give it a part of one.
    pub(super) fn update(&mut self, bytes: &[u8]) {
        let (Self { secret, hasher, len }, (rows, rest)) = (self, bytes.as_chunks());
        for block in rows.chunks(BLOCK_ROWS) {
            let sums = dispatch!(secret.level, simd => secret.nh(simd, block));
            hasher.append(sums.map(u64::to_le_bytes).as_flattened());
        }
        hasher.append(rest);
        *len += bytes.len();
    }

    pub(super) fn finish(mut self, last: &[u8]) -> [u64; 2] {
        self.update(last);
        // NH promises nothing for blocks of different lengths.
        self.hasher.append(&self.len.to_le_bytes());
        self.hasher.finalize128()
    }
}

#[repr(C, align(64))]
struct Secret {
    /// Each pass starts one row further on, which is the paper's Toeplitz construction.
    nh: [Row; BLOCK_ROWS + PASSES - 1],
    highway: highway::Key,
    level: Level,
}

impl Secret {
    fn random() -> Option<Self> {
        let mut nh = [[0; ROW_BYTES]; _];
        getrandom::fill(nh.as_flattened_mut()).ok()?;
        let word = || getrandom::u64().ok();
        let highway = highway::Key([word()?, word()?, word()?, word()?]);
        Some(Self { nh, highway, level: Level::new() })
    }

    /// Each pass adds its key to the block's 32-bit words, multiplies them in pairs, and sums the products.
    #[inline(always)]
    #[expect(clippy::inline_always, reason = "only inlined code gets the dispatched instructions")]
    fn nh<S: Simd>(&self, simd: S, block: &[Row]) -> [u64; PASSES] {
        let mut sums = [u64x8::splat(simd, 0); PASSES];
        for (row, keys) in block.iter().zip(self.nh.array_windows::<PASSES>()) {
            let row: u32x16<S> = u8x64::from_slice(simd, row).bitcast();
            for (sum, key) in sums.iter_mut().zip(keys) {
                let key: u32x16<S> = u8x64::from_slice(simd, key).bitcast();
                let pairs: u64x8<S> = (row + key).bitcast();
                *sum += (pairs & u64::from(u32::MAX)) * (pairs >> 32);
            }
        }
        sums.map(|lanes| lanes.as_slice().iter().copied().fold(0, u64::wrapping_add))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn nh_follows_its_definition_on_this_processor_and_the_oldest() {
        let secret = Secret::random().unwrap();
        let block = &Secret::random().unwrap().nh[..BLOCK_ROWS];
        let words = |rows: &[Row]| -> Vec<_> {
            rows.as_flattened().as_chunks().0.iter().copied().map(u32::from_ne_bytes).collect()
        };
        let expected = std::array::from_fn(|pass| {
            let (message, key) = (words(block), words(&secret.nh[pass..]));
            let factor = |at: usize| u64::from(message[at].wrapping_add(key[at]));
            let products = (0..message.len()).step_by(2).map(|at| factor(at) * factor(at + 1));
            products.fold(0, u64::wrapping_add)
        });
        for level in [Level::new(), Level::baseline()] {
            assert_eq!(dispatch!(level, simd => secret.nh(simd, block)), expected);
        }
    }

    #[test]
    fn every_byte_and_the_length_count() {
        let (digest, mut seen) =
            (|bytes: &[u8]| Digester::new().unwrap().finish(bytes), HashSet::new());
        let zeros = vec![0; (2 * BLOCK_ROWS + 1) * ROW_BYTES + 7];
        for at in 0..zeros.len() {
            let mut changed = zeros.clone();
            changed[at] = 0x80;
            assert!(seen.insert(digest(&changed)), "byte {at}");
            assert!(seen.insert(digest(&zeros[..at])), "length {at}");
        }
    }

    #[test]
    fn each_secret_gives_its_own_digests() {
        let digest =
            || Digester::with(Box::leak(Secret::random().unwrap().into())).finish(&[0; ROW_BYTES]);
        assert_ne!(digest(), digest());
    }
}
