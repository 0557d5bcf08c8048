//! The least that an exact cache must do with a payload.

use std::hash::{Hash, Hasher};

/// Reads each byte of `payload` once, and only adds them up.
pub fn read_once(payload: &impl Hash) -> u64 {
    let mut sum = Sum(0);
    payload.hash(&mut sum);
    sum.finish()
}

struct Sum(u64);

impl Hasher for Sum {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        let words = words.iter().map(|word| u64::from_ne_bytes(*word));
        self.0 =
            words.chain(rest.iter().map(|byte| u64::from(*byte))).fold(self.0, u64::wrapping_add);
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
