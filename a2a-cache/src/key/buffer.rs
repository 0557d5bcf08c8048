//! A bounded byte buffer that is quick at many short writes.
//!
//! It stays initialized past its end, so that a write is one bounds check and some plain stores.

use std::ops::Range;

use super::EncodeError;

#[derive(Default)]
pub(super) struct Buffer {
    /// Never longer than `limit`, so that the bounds check is the check of the limit too.
    room: Vec<u8>,
    len: usize,
    limit: usize,
}

impl Buffer {
    #[inline]
    pub(super) fn reset(&mut self, limit: usize) {
        self.room.truncate(limit);
        self.len = 0;
        self.limit = limit;
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.room.capacity()
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }

    /// Appends `count` bytes, for the caller to fill.
    #[inline]
    fn claim(&mut self, count: usize) -> Result<&mut [u8], EncodeError> {
        let Range { start, end } = self.len..self.len + count;
        if end > self.room.len() {
            self.grow(end)?;
        }
        self.len = end;
        Ok(&mut self.room[start..end])
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> Result<(), EncodeError> {
        if needed > self.limit {
            return Err(EncodeError::TooLarge);
        }
        self.room.resize(needed.max(256).next_power_of_two().min(self.limit), 0);
        Ok(())
    }

    #[inline]
    pub(super) fn push(&mut self, byte: u8) -> Result<(), EncodeError> {
        self.claim(1).map(|room| room[0] = byte)
    }

    pub(super) fn extend(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        self.claim(bytes.len()).map(|room| room.copy_from_slice(bytes))
    }

    #[inline]
    pub(super) fn tagged(&mut self, first: u8, bytes: &[u8]) -> Result<(), EncodeError> {
        let room = self.claim(1 + bytes.len())?;
        room[0] = first;
        room[1..].copy_from_slice(bytes);
        Ok(())
    }

    #[inline(always)]
    #[expect(clippy::inline_always, reason = "a field's name is a constant that folds into stores")]
    pub(super) fn framed(&mut self, first: u8, bytes: &[u8], last: u8) -> Result<(), EncodeError> {
        let room = self.claim(bytes.len() + 2)?;
        room[0] = first;
        room[bytes.len() + 1] = last;
        let body = &mut room[1..=bytes.len()];
        match bytes.len() {
            4..8 => copy_ends::<4>(body, bytes),
            8..=16 => copy_ends::<8>(body, bytes),
            _ => body.copy_from_slice(bytes),
        }
        Ok(())
    }

    /// Rewrites the bytes from `start` on as the `pieces` that they consist of, in that order.
    pub(super) fn rearrange(
        &mut self,
        start: usize,
        pieces: impl Iterator<Item = Range<usize>>,
        scratch: &mut Vec<u8>,
    ) {
        scratch.clear();
        pieces.for_each(|piece| scratch.extend_from_slice(&self.room[piece]));
        self.room[start..self.len].copy_from_slice(scratch);
    }
}

/// Copies `N` to `2 * N` bytes as two fixed-size moves, which beats a call to `memcpy`.
#[inline]
fn copy_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    let tail = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[tail..].copy_from_slice(&from[tail..]);
}
