//! Keeps apart the arguments that serialize alike and yet differ.
//!
//! Every call writes a *witness* of each argument that is not of a plain type: all that its `Hash` and
//! `Debug` show. Memory, flights and stored records compare it, so such calls never share.
//!
//! A miss then *reviews* each such argument:
//!
//! | The argument | The call |
//! |---|---|
//! | shows nothing beyond what it serializes | keeps the digest of its serialized form |
//! | shows more | has the witness in its digest, and so its own place in the backend |
//! | serializes as a mask, or hides something that the witness lacks | has no key |
//!
//! A hit needs no review, since an equal key and witness passed one before they were stored.

use serde::Serialize;

use crate::key::inspect::surplus::Omission;
use crate::key::inspect::traits::{RoundTripFn, Traits, Transcript};
use crate::key::inspect::{Coverage, Outline, debug_text, surplus};
use crate::policy::{Limits, NoKey};

/// What is known of an argument where the call is made.
pub struct Argument<T: ?Sized> {
    /// Its name, for warnings.
    pub name: &'static str,
    /// Where its type comes from.
    pub origin: Origin,
    /// The traits in sight.
    pub traits: Traits<T>,
    /// Compares it with its deserialized copy.
    pub round_trip: Option<RoundTripFn<T>>,
}

/// Where an argument's type comes from, which decides whether it may have traits that are out of sight.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The handler names the type.
    Concrete,
    /// The type has a parameter of the handler, of which only the bounds are in sight.
    Generic,
    /// It is an adapter's payload, of which only `Debug` is in sight.
    Adapter,
}

/// The witnesses of one call's arguments.
#[derive(Default)]
pub(crate) struct Witness {
    bytes: Vec<u8>,
    /// Each argument's name, and where its witness ends.
    ends: Vec<(&'static str, usize)>,
    text: String,
}

impl Witness {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.bytes.capacity() + self.text.capacity()
    }

    #[inline]
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        (!self.bytes.is_empty()).then_some(&self.bytes)
    }

    /// Each argument's name and witness.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        self.ends.iter().scan(0, |start, &(name, end)| {
            Some((name, &self.bytes[std::mem::replace(start, end)..end]))
        })
    }

    pub(super) fn add<T: ?Sized>(
        &mut self,
        value: &T,
        argument: &Argument<T>,
        limits: Limits,
    ) -> Result<(), NoKey> {
        let start = self.bytes.len();
        if let Some(hash) = argument.traits.hash {
            hash(value, &mut Transcript(&mut self.bytes));
            self.end_piece();
        }
        if let Some(debug) = argument.traits.debug {
            debug_text::print(value, debug, limits.printed_bytes(), &mut self.text)?;
            debug_text::append_sorted(&self.text, &mut self.bytes);
            self.end_piece();
        }
        if let Some(round_trip) = argument.round_trip {
            self.bytes.push(round_trip(value).map_or(2, u8::from));
        }
        if self.bytes.len() > start {
            self.ends.push((argument.name, self.bytes.len()));
        }
        if self.bytes.len() > limits.printed_bytes() { Err(NoKey::TooLarge) } else { Ok(()) }
    }

    /// Adds the digest of a witness that was written elsewhere.
    pub(super) fn add_digest(&mut self, name: &'static str, digest: &[u8; 32]) {
        self.bytes.extend(digest);
        self.ends.push((name, self.bytes.len()));
    }

    /// Writes the length so far, so that no piece can run into the next.
    fn end_piece(&mut self) {
        self.bytes.extend((self.bytes.len() as u64).to_be_bytes());
    }
}

impl<T: Serialize + ?Sized> Argument<T> {
    /// Whether `value` shows more than it serializes. An error says why it can't be in a key.
    pub(super) fn review(&self, value: &T, limits: Limits) -> Result<bool, NoKey> {
        let outline = unmasked(value)?;
        if self.traits.is_empty() {
            return match self.origin {
                Origin::Generic if outline.coverage != Coverage::Full => Err(NoKey::Unbounded),
                _ if outline.skipped_bytes > 0 => Err(NoKey::Hidden),
                _ => Ok(false),
            };
        }
        let Traits { hash, debug, eq } = self.traits;
        let mut printed = surplus::Printed::default();
        if let Some(debug) = debug {
            let mut text = String::new();
            debug_text::print(value, debug, limits.printed_bytes(), &mut text)?;
            printed = surplus::printed(&outline, &text);
        }
        let hashed = hash.map(|hash| surplus::hashed(&outline, value, hash)).unwrap_or_default();

        let may_have_eq = eq.is_some() || self.origin == Origin::Adapter;
        let is_elided = printed.ellipsis || printed.omission == Some(Omission::BareName);
        let withheld = printed.mask || (is_elided && may_have_eq);
        let equals_copy = self.round_trip.and_then(|round_trip| round_trip(value));
        let has_gap = outline.coverage == Coverage::Partial;
        // An uncertain surplus of `Hash` counts unless `Debug` shows the whole value to have none.
        let debug_is_whole = debug.is_some() && !withheld && !has_gap && equals_copy != Some(false);
        let hash_shows_more = hashed.more || (hashed.maybe_more && !debug_is_whole);
        let shows_more = printed.more || hash_shows_more;

        let escapes_witness = match equals_copy {
            _ if hash_shows_more => false,
            Some(true) => false,
            _ if withheld => true,
            _ if eq.is_none() => false,
            _ if printed.omission.is_some() => true,
            _ if shows_more => false,
            Some(false) => true,
            None if hash.is_none() && debug.is_none() => outline.coverage != Coverage::Full,
            None => has_gap,
        };
        if escapes_witness { Err(NoKey::Hidden) } else { Ok(shows_more || withheld) }
    }
}

/// The outline of a value that does not serialize as a mask.
pub(super) fn unmasked<T: Serialize + ?Sized>(value: &T) -> Result<Outline, NoKey> {
    let outline = Outline::of(value)?;
    if outline.masked { Err(NoKey::Masked) } else { Ok(outline) }
}
