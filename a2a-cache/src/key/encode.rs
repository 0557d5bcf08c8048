//! Bytes that are equal exactly when the values are.
//!
//! Each value starts with a [`Mark`] and shows where it ends, so no two sequences of values have
//! the same bytes. The entries of maps and hash sets are sorted. Digests of this output name stored
//! answers: to change it is to lose them.

#![expect(clippy::inline_always, reason = "names are constants that fold into stores")]

use std::cmp::Ordering;

use serde::Serialize;

use super::buffer::Buffer;
use super::keyed_digest::{BLOCK_BYTES, Digester};
use super::{EncodeError, Fingerprint, Limits};

#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Mark {
    End,
    Unit,
    None,
    Some,
    Bool,
    Char,
    Str,
    Bytes,
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    U128,
    F32,
    F64,
    Seq,
    Set,
    Map,
    Tuple,
    Struct,
    Variant,
    Field,
}

/// Ends a string. UTF-8 never holds this byte.
const STR_END: u8 = 0xFF;

/// `Some` and newtypes are not levels of nesting, but this many of them count as one.
const WRAPPERS_PER_LEVEL: usize = 4;

pub(super) type Result<T = (), E = EncodeError> = std::result::Result<T, E>;

/// Where one entry of a map or set lies in the output.
#[derive(Clone, Copy)]
struct Span {
    start: usize,
    key_end: usize,
    end: usize,
}

#[derive(Default)]
pub(crate) struct Encoder {
    pub(super) limits: Limits,
    pub(super) out: Buffer,
    /// The entries of the maps and sets that are open, innermost last.
    spans: Vec<Span>,
    scratch: Vec<u8>,
    levels_left: usize,
    wrappers_left: usize,
    /// A text that would take `out` past this length has it digested.
    digest_from: usize,
    /// What came before `out`, if that has been digested.
    digester: Option<Digester>,
}

/// An open map or set. Its bytes are kept until it ends, as they may have to be sorted.
pub(super) struct Unordered {
    first_span: usize,
    digest_from: usize,
}

impl Encoder {
    #[inline]
    pub(crate) fn reset(&mut self, limits: Limits) {
        self.out.reset(limits.bytes);
        self.spans.clear();
        self.limits = limits;
        self.levels_left = limits.depth;
        self.wrappers_left = limits.depth.saturating_mul(WRAPPERS_PER_LEVEL);
        (self.digest_from, self.digester) = (usize::MAX, None);
    }

    /// Lets it keep only a [`fingerprint`](Self::fingerprint) of long output, which spares long texts a copy.
    #[inline]
    pub(super) fn allow_digest(&mut self) {
        self.digest_from = BLOCK_BYTES;
    }

    #[inline]
    pub(crate) fn serialized<T: Serialize + ?Sized>(&mut self, value: &T) -> Result {
        value.serialize(self)
    }

    /// Whether [`bytes`](Self::bytes) has all the output.
    pub(super) fn is_whole(&self) -> bool {
        self.digester.is_none()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.out.bytes()
    }

    #[inline]
    pub(super) fn fingerprint(&self) -> Result<Fingerprint<&[u8]>> {
        let Some(digester) = &self.digester else { return Ok(Fingerprint::of(self.bytes())) };
        self.check_size(0)?;
        Ok(Fingerprint::Digest(digester.clone().finish(self.bytes())))
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.out.capacity() + self.scratch.capacity() + self.spans.capacity() * size_of::<Span>()
    }

    /// Whether the encoded value is `None`.
    pub(crate) fn holds_none(&self) -> bool {
        self.bytes() == [Mark::None as u8]
    }

    /// Whether the encoded value is `Err(…)`, within any number of `Ok` and `Some`.
    pub(crate) fn holds_err(&self) -> bool {
        let result = [&[Mark::Variant as u8], &b"Result\xFF"[..], &[Mark::Str as u8]].concat();
        let mut rest = self.bytes();
        loop {
            rest = match rest.strip_prefix(&result[..]) {
                Some([b'O', b'k', STR_END, inner @ ..]) => inner,
                Some(variant) => return variant.starts_with(b"Err\xFF"),
                None if rest.first() == Some(&(Mark::Some as u8)) => &rest[1..],
                None => return false,
            };
        }
    }

    #[inline]
    pub(super) fn mark(&mut self, mark: Mark) -> Result {
        self.out.push(mark as u8)
    }

    /// A name, which is short.
    #[inline(always)]
    pub(super) fn text(&mut self, mark: Mark, text: &str) -> Result {
        self.out.framed(mark as u8, text.as_bytes(), STR_END)
    }

    #[inline]
    pub(super) fn string(&mut self, text: &str) -> Result {
        if self.out.len() + text.len() <= self.digest_from {
            return self.text(Mark::Str, text);
        }
        self.mark(Mark::Str)?;
        self.append_long(text.as_bytes())?;
        self.out.push(STR_END)
    }

    pub(super) fn blob(&mut self, bytes: &[u8]) -> Result {
        self.out.tagged(Mark::Bytes as u8, &(bytes.len() as u64).to_be_bytes())?;
        self.mark(Mark::Bytes)?;
        self.append_long(bytes)
    }

    /// Appends `bytes`. If it may, it digests each block that they complete, and their own where they lie.
    #[inline(never)]
    fn append_long(&mut self, bytes: &[u8]) -> Result {
        self.check_size(bytes.len())?;
        let room = self.out.len().next_multiple_of(BLOCK_BYTES) - self.out.len();
        if self.digest_from == usize::MAX || bytes.len() < room {
            return self.out.extend(bytes);
        }
        if self.digester.is_none() {
            self.digester = Digester::new();
        }
        let Some(digester) = &mut self.digester else { return self.out.extend(bytes) };
        let (head, rest) = bytes.split_at(room);
        let (blocks, tail) = rest.split_at(rest.len() - rest.len() % BLOCK_BYTES);
        self.out.extend(head)?;
        digester.update(self.out.bytes());
        digester.update(blocks);
        self.out.reset(self.limits.bytes);
        self.out.extend(tail)
    }

    fn check_size(&self, more: usize) -> Result {
        let digested = self.digester.as_ref().map_or(0, Digester::len);
        let is_within = digested + self.out.len() + more <= self.limits.bytes;
        is_within.then_some(()).ok_or(EncodeError::TooLarge)
    }

    /// Seven bits a byte, so that small numbers count for little against the size limit.
    #[inline]
    pub(super) fn integer(&mut self, mark: Mark, mut bits: u128) -> Result {
        self.mark(mark)?;
        while bits >= 0x80 {
            self.out.push(bits.to_le_bytes()[0] | 0x80)?;
            bits >>= 7;
        }
        self.out.push(bits.to_le_bytes()[0])
    }

    #[inline(always)]
    pub(super) fn variant(&mut self, name: &str, variant: &str) -> Result {
        self.text(Mark::Variant, name)?;
        self.text(Mark::Str, variant)
    }

    /// The content of a `Some` or a newtype.
    #[inline]
    pub(super) fn wrapped(&mut self, write: impl FnOnce(&mut Self) -> Result) -> Result {
        self.wrappers_left = self.wrappers_left.checked_sub(1).ok_or(EncodeError::TooDeep)?;
        self.mark(Mark::Some)?;
        write(self)?;
        self.wrappers_left += 1;
        Ok(())
    }

    #[inline]
    pub(super) fn open(&mut self, mark: Mark) -> Result {
        self.levels_left = self.levels_left.checked_sub(1).ok_or(EncodeError::TooDeep)?;
        self.mark(mark)
    }

    #[inline]
    pub(super) fn close(&mut self) -> Result {
        self.levels_left += 1;
        self.mark(Mark::End)
    }

    #[inline]
    pub(super) fn open_unordered(&mut self, mark: Mark) -> Result<Unordered> {
        self.open(mark)?;
        let digest_from = std::mem::replace(&mut self.digest_from, usize::MAX);
        Ok(Unordered { first_span: self.spans.len(), digest_from })
    }

    /// Starts an entry of a map or set.
    #[inline]
    pub(super) fn entry(&mut self, write_key: impl FnOnce(&mut Self) -> Result) -> Result {
        let start = self.out.len();
        write_key(self)?;
        let key_end = self.out.len();
        self.spans.push(Span { start, key_end, end: key_end });
        Ok(())
    }

    #[inline]
    pub(super) fn close_unordered(&mut self, open: &Unordered) -> Result {
        if self.spans.len() > open.first_span + 1 {
            self.order(open.first_span);
        }
        self.spans.truncate(open.first_span);
        self.digest_from = open.digest_from;
        self.close()
    }

    /// Puts the entries from `first_span` on in order, unless they arrived so.
    fn order(&mut self, first_span: usize) {
        let Self { out, spans, scratch, .. } = self;
        let (spans, bytes) = (&mut spans[first_span..], out.bytes());
        if spans.is_sorted_by(|a, b| compare(bytes, a, b).is_le()) {
            return;
        }
        let mut start = bytes.len();
        for span in spans.iter_mut().rev() {
            span.end = std::mem::replace(&mut start, span.start);
        }
        spans.sort_unstable_by(|a, b| compare(bytes, a, b).then(a.start.cmp(&b.start)));
        out.rearrange(start, spans.iter().map(|span| span.start..span.end), scratch);
    }
}

/// Orders entries by key, such that strings come as a `BTreeMap` has them and need no sorting.
#[inline]
fn compare(out: &[u8], a: &Span, b: &Span) -> Ordering {
    // Adding one wraps the end of a string to the lowest rank. No key is the start of another.
    let key = |span: &Span| out[span.start..span.key_end].iter().map(|byte| byte.wrapping_add(1));
    key(a).zip(key(b)).find(|(a, b)| a != b).map_or(Ordering::Equal, |(a, b)| a.cmp(&b))
}
