//! Decides whether a result comes back from its JSON as it was, in ways that `Serialize` can't see.

use std::any::{Any, type_name};
use std::hash::Hasher;

use super::debug_text;
use super::known::is_known;
use super::traits::Traits;
use crate::key::catch_panic;
use crate::policy::{Limits, NotShareable};

/// How the values of one stored type are compared.
#[derive(Clone, Copy)]
pub(crate) struct Comparison {
    pub traits: Traits,
    is_known: fn() -> bool,
}

impl Comparison {
    pub(crate) const fn of<T>() -> Self {
        Self { traits: Traits::NONE, is_known: || is_known(type_name::<T>()) }
    }

    /// Fails unless each trait that the type has finds `copy` the same as `value`, and one of them sees all of it.
    pub(crate) fn check(
        &self,
        value: &dyn Any,
        copy: &dyn Any,
        limits: Limits,
    ) -> Result<(), NotShareable> {
        let Traits { hash, debug, eq } = self.traits;
        let is_known = (self.is_known)();
        let hashed = |value| {
            let mut transcript = Transcript(Vec::new());
            hash.inspect(|hash| hash(value, &mut transcript));
            transcript.0
        };
        if eq.is_some_and(|eq| !eq(value, copy)) || hashed(value) != hashed(copy) {
            return Err(NotShareable::Lossy);
        }
        let mut is_seen = is_known || eq.is_some() || hash.is_some();
        if let Some(debug) = debug.filter(|_| !(is_known && eq.is_some())) {
            let print = |value| {
                let text =
                    catch_panic(|| Ok(debug_text::print(value, debug, limits.printed_bytes())));
                text.ok().flatten().ok_or(NotShareable::Unverified)
            };
            let (text, copys) = (print(value)?, print(copy)?);
            if text != copys && debug_text::sorted(&text) != debug_text::sorted(&copys) {
                return Err(NotShareable::Lossy);
            }
            is_seen = is_seen || !debug_text::omits_a_field(&text);
        }
        is_seen.then_some(()).ok_or(NotShareable::Unverified)
    }
}

/// Collects all that a `Hash` writes, so that no two different inputs can collide.
struct Transcript(Vec<u8>);

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        0
    }
}
