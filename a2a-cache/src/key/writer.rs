//! Writes the parts of one call's key.

use std::cell::Cell;

use super::fingerprint::Fingerprint;
use super::{EncodeError, Encoder, KeyPart, catch_panic};
use crate::policy::{Limits, NoKey};

/// The most that a thread keeps allocated between calls for writing keys.
const RETAINED_BYTES: usize = 1 << 20;

/// Collects the parts of one key.
#[derive(Default)]
pub struct KeyWriter {
    pub(super) encoder: Encoder,
    pub(super) failure: Option<NoKey>,
    /// The name of each argument, and where its bytes end.
    pub(super) names: Vec<(&'static str, usize)>,
}

thread_local! {
    /// Taken while in use, since a part may itself call a cached handler.
    static SPARE: Cell<Option<Box<KeyWriter>>> = const { Cell::new(None) };
}

impl KeyWriter {
    /// Appends a part.
    #[inline]
    pub fn push<T: KeyPart + ?Sized>(&mut self, part: &T) {
        self.push_with(|encoder| encoder.part(part));
    }

    /// Names the part that was appended last.
    #[inline]
    pub fn name(&mut self, name: &'static str) {
        self.names.push((name, self.encoder.bytes().len()));
    }

    #[inline]
    pub(crate) fn push_with(
        &mut self,
        encode: impl FnOnce(&mut Encoder) -> Result<(), EncodeError>,
    ) {
        if self.failure.is_none() {
            self.failure = encode(&mut self.encoder).err().map(NoKey::from);
        }
    }

    /// Lends `read` the bytes of the key that `write` writes.
    pub(crate) fn with<T>(
        limits: Limits,
        write: &dyn Fn(&mut Self),
        read: impl FnOnce(Result<&[u8], NoKey>) -> T,
    ) -> T {
        Self::lend(|writer| read(writer.whole(limits, write)))
    }

    /// Lends `work` this thread's writer. Once warm, that allocates nothing.
    #[inline]
    pub(crate) fn lend<T>(work: impl FnOnce(&mut Self) -> T) -> T {
        let mut writer = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let output = work(&mut writer);
        if writer.encoder.capacity() <= RETAINED_BYTES {
            _ = SPARE.try_with(|spare| spare.set(Some(writer)));
        }
        output
    }

    /// How memory knows the key that `write` writes. A long key is digested as it comes, and is not kept.
    #[inline]
    pub(crate) fn fingerprint(
        &mut self,
        limits: Limits,
        write: &dyn Fn(&mut Self),
    ) -> Result<Fingerprint<&[u8]>, NoKey> {
        self.encoder.reset(limits);
        self.encoder.allow_digest();
        self.write(write)?;
        Ok(self.encoder.fingerprint()?)
    }

    /// Whether it holds all the bytes of the key that [`fingerprint`](Self::fingerprint) has written.
    pub(crate) fn is_whole(&self) -> bool {
        self.encoder.is_whole()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.encoder.bytes()
    }

    /// The bytes of the key that `write` writes.
    pub(crate) fn whole(
        &mut self,
        limits: Limits,
        write: &dyn Fn(&mut Self),
    ) -> Result<&[u8], NoKey> {
        self.encoder.reset(limits);
        self.write(write).map(|()| self.encoder.bytes())
    }

    #[inline]
    fn write(&mut self, write: &dyn Fn(&mut Self)) -> Result<(), NoKey> {
        self.failure = None;
        self.names.clear();
        catch_panic(|| {
            write(self);
            Ok(())
        })?;
        self.failure.map_or(Ok(()), Err)
    }
}
