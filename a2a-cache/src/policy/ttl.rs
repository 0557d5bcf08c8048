//! How long an answer is fresh.

use std::str::FromStr;
use std::time::Duration;

use crate::error::Error;

/// How long an answer is fresh, counted from the end of its run.
///
/// Converts from a [`Duration`], and parses from text such as `"10m"`, `"1h 30m"` or `"never"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// The answer expires after this long.
    After(Duration),
    /// The answer stays until it is invalidated or evicted.
    Never,
}

impl Ttl {
    /// Longer TTLs are cut to this in a store, so that its arithmetic can't overflow.
    #[cfg(any(feature = "disk", feature = "redis"))]
    pub(crate) const LONGEST_KEPT: Duration = Duration::from_hours(1000 * 365 * 24);

    pub(crate) fn duration(self) -> Duration {
        match self {
            Self::After(duration) => duration,
            Self::Never => Duration::MAX,
        }
    }
}

impl From<Duration> for Ttl {
    fn from(duration: Duration) -> Self {
        Self::After(duration)
    }
}

/// From the same text as [`FromStr`].
impl<'de> serde::Deserialize<'de> for Ttl {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(TtlVisitor)
    }
}

/// Tells whoever wrote a bare number that a unit is needed.
struct TtlVisitor;

impl serde::de::Visitor<'_> for TtlVisitor {
    type Value = Ttl;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(r#"a duration with a unit, such as "10m", or "never""#)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Ttl, E> {
        text.parse().map_err(E::custom)
    }
}

impl FromStr for Ttl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Self::Never);
        }
        let duration = humantime::parse_duration(text.trim()).ok().filter(|d| !d.is_zero());
        duration.map(Self::After).ok_or_else(|| Error::InvalidTtl { text: text.to_owned() })
    }
}
