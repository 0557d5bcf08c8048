//! Timeouts and size caps.

use std::time::Duration;

use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

/// Timeouts and size caps. In a file, durations are written as `"30s"` or `"5m"`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// For opening one connection. 10 s by default.
    #[serde(deserialize_with = "duration")]
    pub connect_timeout: Duration,
    /// For a whole call with its retries, or for a stream to start. 5 minutes by default.
    #[serde(deserialize_with = "duration")]
    pub request_timeout: Duration,
    /// How long a stream may send nothing, not even a comment. 5 minutes by default.
    #[serde(deserialize_with = "duration")]
    pub stream_silence: Duration,
    /// For fetching a card, with its retries. 10 s by default.
    #[serde(deserialize_with = "duration")]
    pub card_timeout: Duration,
    /// For getting a token. 30 s by default.
    #[serde(deserialize_with = "duration")]
    pub token_timeout: Duration,
    /// How long past its expiry a card serves while no new one can be had. One hour by default.
    #[serde(deserialize_with = "duration")]
    pub card_stale_for: Duration,
    /// How many times a call is repeated. 3 by default.
    pub max_retries: u32,
    /// For a reply. 16 MiB by default.
    pub max_body_bytes: usize,
    /// For an error's body, of which the rest is not read. 64 KiB by default.
    pub max_error_bytes: usize,
    /// For a card. 1 MiB by default.
    pub max_card_bytes: usize,
    /// For one event of a stream. 16 MiB by default.
    pub max_event_bytes: usize,
    /// For all the events that are assembled into one task. 256 MiB by default.
    pub max_stream_bytes: usize,
    /// For the memory that the objects and lists of a reply, an event or an assembled task would take,
    /// which can be a hundred times their JSON. 512 MiB by default.
    pub max_decoded_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(10),
            request_timeout: Duration::from_mins(5),
            stream_silence: Duration::from_mins(5),
            card_timeout: Duration::from_secs(10),
            token_timeout: Duration::from_secs(30),
            card_stale_for: Duration::from_hours(1),
            max_retries: 3,
            max_body_bytes: 16 << 20,
            max_error_bytes: 64 << 10,
            max_card_bytes: 1 << 20,
            max_event_bytes: 16 << 20,
            max_stream_bytes: 256 << 20,
            max_decoded_bytes: 512 << 20,
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    struct DurationVisitor;

    impl Visitor<'_> for DurationVisitor {
        type Value = Duration;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(r#"a duration with a unit, such as "30s" or "5m""#)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
            humantime::parse_duration(text)
                .map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
        }
    }

    deserializer.deserialize_str(DurationVisitor)
}
