//! The JSON in which an answer is shared. `docs/reference/format.md` describes it, and golden tests pin it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::key::{Key, KeyWriter, catch_panic};
use crate::memory::{Entry, Freshness};
use crate::policy::{CacheKey, Limits, NotShareable, Spending};
use crate::util::clock::{millis, unix_millis};
use crate::value::{Codec, ErasedValue};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record<'a> {
    format: u32,
    /// Zero if it is not known.
    pub created_ms: u64,
    /// `None` for never.
    pub ttl_ms: Option<u64>,
    /// Whether the run chose its TTL.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    ttl_is_own: bool,
    grace_ms: u64,
    cost_us: u64,
    #[serde(default, skip_serializing_if = "Spending::is_empty")]
    pub(crate) spent: Spending,
    pub tags: Vec<String>,
    check: &'a str,
    #[serde(borrow)]
    pub value: &'a RawValue,
}

impl<'a> Record<'a> {
    /// Reads an entry without knowing the type of its value.
    #[must_use]
    pub fn inspect(entry: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(entry).ok().filter(|record: &Self| record.format == FORMAT)
    }

    /// How much longer it is to be kept. `None` for ever.
    #[cfg(any(feature = "client", feature = "server"))]
    pub(super) fn kept_for(&self, now: SystemTime) -> Option<Duration> {
        let end = self.created_ms.saturating_add(self.ttl_ms?).saturating_add(self.grace_ms);
        Some(Duration::from_millis(end.saturating_sub(unix_millis(now))))
    }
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
}

pub(crate) struct Loaded {
    pub value: Box<dyn ErasedValue>,
    pub freshness: Freshness,
    pub spending: Spending,
    pub tags: Vec<String>,
}

/// A digest of the key and of the value as its type sees it. JSON that still parses after a field
/// was added, dropped or damaged gives a different one.
fn check(key: &CacheKey, value: &dyn ErasedValue, limits: Limits) -> Option<u128> {
    KeyWriter::with(limits, &|writer| writer.push_with(|encoder| value.encode(encoder)), |bytes| {
        let digest =
            Sha256::new().chain_update(key.digest_bytes()).chain_update(bytes.ok()?).finalize();
        digest.first_chunk().copied().map(u128::from_be_bytes)
    })
}

/// How a record is written. All are read alike.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Quick,
    /// Equal answers with equal spending have the same bytes, but for the time that one with a TTL needs.
    Stable,
}

/// The record of `entry`, if reading it back gives the same value.
pub(crate) fn write(
    entry: &Entry,
    codec: Codec,
    limits: Limits,
    form: Form,
) -> Result<Vec<u8>, NotShareable> {
    let Entry { key, value, freshness, token, .. } = entry;
    let round_trip = || {
        let (created, cost, json) = match form {
            Form::Quick => (freshness.created, freshness.cost, value.to_json()),
            Form::Stable => {
                let expires = freshness.ttl != Duration::MAX;
                let created = if expires { freshness.created } else { UNIX_EPOCH };
                (created, Duration::ZERO, value.to_stable_json())
            }
        };
        let record = Record {
            format: FORMAT,
            created_ms: unix_millis(created),
            ttl_ms: (freshness.ttl != Duration::MAX).then(|| millis(freshness.ttl)),
            ttl_is_own: freshness.ttl_is_own,
            grace_ms: millis(freshness.grace),
            cost_us: u64::try_from(cost.as_micros()).ok()?,
            spent: entry.spending().clone(),
            tags: token.tags.to_vec(),
            check: &format!("{:032x}", check(&key.name, &**value, limits)?),
            value: &json.ok()?,
        };
        let bytes = serde_json::to_vec(&record).ok()?;
        let loaded = read(&bytes, key, codec, limits, freshness.created).ok()?;
        Some(codec.comparison.check(&**value, &*loaded.value, limits).map(|()| bytes))
    };
    catch_panic(|| Ok(round_trip())).ok().flatten().unwrap_or(Err(NotShareable::Lossy))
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

    if let Some((head, value)) = split_off_value(bytes)
        && let Some(record) = Record::inspect(&head)
        && let Ok(loaded) = load(record, value, key, codec, limits, now)
    {
        return Ok(loaded);
    }
    let Some(record) = Record::inspect(bytes) else {
        return Err(match serde_json::from_slice(bytes) {
            Ok(Versioned { format }) if format != FORMAT => Unreadable::Format(format),
            _ => Unreadable::Corrupt,
        });
    };
    let value = record.value.get();
    load(record, value, key, codec, limits, now)
}

/// The record with a zero for its value, and the value, if that comes last as [`write`] puts it.
/// A large value is then scanned only once.
fn split_off_value(bytes: &[u8]) -> Option<(Vec<u8>, &str)> {
    const FIELD: &[u8] = br#","value":"#;
    let (head, rest) = bytes.split_at(memchr::memmem::find(bytes, FIELD)? + FIELD.len());
    Some(([head, b"0}"].concat(), str::from_utf8(rest.strip_suffix(b"}")?).ok()?))
}

fn load(
    record: Record<'_>,
    value: &str,
    key: &Key,
    codec: Codec,
    limits: Limits,
    now: SystemTime,
) -> Result<Loaded, Unreadable> {
    let value = catch_panic(|| Ok((codec.from_json)(value).ok())).ok().flatten();
    let expected = u128::from_str_radix(record.check, 16).map_err(|_| Unreadable::Corrupt)?;
    let value = value.filter(|value| check(&key.name, &**value, limits) == Some(expected));
    let value = value.ok_or(Unreadable::Shape)?;
    let mut tags = record.tags;
    tags.sort_unstable();
    let freshness = Freshness {
        // The writer's clock may be ahead of ours.
        created: UNIX_EPOCH + Duration::from_millis(record.created_ms.min(unix_millis(now))),
        received: now,
        cost: Duration::from_micros(record.cost_us),
        ttl: record.ttl_ms.map_or(Duration::MAX, Duration::from_millis),
        ttl_is_own: record.ttl_is_own,
        grace: Duration::from_millis(record.grace_ms),
    };
    Ok(Loaded { value, freshness, spending: record.spent, tags })
}
