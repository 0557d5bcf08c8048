//! The JSON in which an answer is shared. `docs/format.md` describes it, and golden tests pin it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::CacheKey;
use crate::clock::{millis, unix_millis};
use crate::entry::{Entry, Life};
use crate::key::{Key, KeyWriter, Limits, guarded};
use crate::value::{Codec, Stored};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Record<'a> {
    format: u32,
    pub created_ms: u64,
    /// `None` for never.
    pub ttl_ms: Option<u64>,
    grace_ms: u64,
    cost_us: u64,
    pub tags: Vec<String>,
    check: &'a str,
    /// A digest of what the arguments' `Hash` and `Debug` show, if they have a witness.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    witness: Option<String>,
    #[serde(borrow)]
    pub value: &'a RawValue,
}

#[cfg(feature = "cli")]
impl<'a> Record<'a> {
    /// Reads an entry without knowing the type of its value.
    pub(crate) fn inspect(entry: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(entry).ok().filter(|record: &Self| record.format == FORMAT)
    }
}

/// Why an answer stays in this process.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unshareable {
    #[error("it would not come back from JSON as it is")]
    Lossy,
    #[error("it serializes as a mask")]
    Masked,
    #[error(
        "nothing shows that it would come back from JSON as it is; derive `PartialEq` or `Debug` \
         for it, and have that as a bound on a type parameter"
    )]
    Unverified,
    #[error("its handler is or takes a closure, which has no name outside this process")]
    Anonymous,
}

/// Why a stored entry is a miss.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("it is corrupt")]
    Corrupt,
    #[error("it is in format {0}, and this release reads format {FORMAT}")]
    Format(u32),
    #[error("it is corrupt, or was stored when its type had another shape")]
    Shape,
    #[error("it answers other arguments that serialize alike")]
    OtherArguments,
    #[error("it may differ from what was stored: {0}")]
    Unshareable(#[from] Unshareable),
}

pub(crate) struct Loaded {
    pub value: Box<dyn Stored>,
    pub life: Life,
    pub tags: Vec<String>,
}

/// A digest of the key and of the value as its type sees it. JSON that still parses after a field
/// was added, dropped or damaged gives a different one.
fn check(key: &CacheKey, value: &dyn Stored, limits: Limits) -> Option<u128> {
    KeyWriter::with(limits, &|writer| writer.push_with(|encoder| value.encode(encoder)), |bytes| {
        let digest =
            Sha256::new().chain_update(key.digest_bytes()).chain_update(bytes.ok()?).finalize();
        digest.first_chunk().copied().map(u128::from_be_bytes)
    })
}

fn witness(key: &Key) -> Option<String> {
    let digest = Sha256::new().chain_update(key.name.digest_bytes());
    Some(hex::encode(digest.chain_update(key.borrowed().witness?).finalize()))
}

/// The record of `entry`, if reading it back gives the same value.
pub(crate) fn write(entry: &Entry, codec: Codec, limits: Limits) -> Result<Vec<u8>, Unshareable> {
    let Entry { key, value, life, ticket, .. } = entry;
    codec.comparison.check(&**value, limits)?;
    let round_trip = || {
        let record = Record {
            format: FORMAT,
            created_ms: unix_millis(life.born),
            ttl_ms: (life.ttl != Duration::MAX).then(|| millis(life.ttl)),
            grace_ms: millis(life.grace),
            cost_us: u64::try_from(life.cost.as_micros()).ok()?,
            tags: ticket.tags.to_vec(),
            check: &format!("{:032x}", check(&key.name, &**value, limits)?),
            witness: witness(key),
            value: &value.to_json().ok()?,
        };
        let bytes = serde_json::to_vec(&record).ok()?;
        let loaded = read(&bytes, key, codec, limits, life.born).ok()?;
        codec.comparison.same(&**value, &*loaded.value, limits).then_some(bytes)
    };
    guarded(|| Ok(round_trip())).ok().flatten().ok_or(Unshareable::Lossy)
}

pub(crate) fn read(
    bytes: &[u8],
    key: &Key,
    codec: Codec,
    limits: Limits,
    now: SystemTime,
) -> Result<Loaded, Unreadable> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }

    let record = match serde_json::from_slice::<Record<'_>>(bytes) {
        Ok(record) if record.format == FORMAT => record,
        _ => match serde_json::from_slice(bytes) {
            Ok(Versioned { format }) if format != FORMAT => return Err(Unreadable::Format(format)),
            _ => return Err(Unreadable::Corrupt),
        },
    };
    // A record without a witness is of a call that had none, or is older than witnesses.
    if record.witness.is_some() && record.witness != witness(key) {
        return Err(Unreadable::OtherArguments);
    }
    let value = guarded(|| Ok((codec.from_json)(record.value).ok())).ok().flatten();
    let expected = u128::from_str_radix(record.check, 16).map_err(|_| Unreadable::Corrupt)?;
    let value = value.filter(|value| check(&key.name, &**value, limits) == Some(expected));
    let value = value.ok_or(Unreadable::Shape)?;
    // Earlier releases stored values that this one would not.
    codec.comparison.check(&*value, limits)?;
    let mut tags = record.tags;
    tags.sort_unstable();
    let life = Life {
        // The writer's clock may be ahead of ours.
        born: UNIX_EPOCH + Duration::from_millis(record.created_ms.min(unix_millis(now))),
        arrived: now,
        cost: Duration::from_micros(record.cost_us),
        ttl: record.ttl_ms.map_or(Duration::MAX, Duration::from_millis),
        grace: Duration::from_millis(record.grace_ms),
    };
    Ok(Loaded { value, life, tags })
}
