//! What a caller asks of the cache, in `A2A-Cache-Control` or `Cache-Control`.

use std::time::Duration;

use super::headers::{Headers, values};

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Directive {
    #[default]
    Normal,
    /// An older answer is not served, and the new run replaces it.
    MaxAge(Duration),
    Refresh,
    Bypass,
}

impl Directive {
    /// If `A2A-Cache-Control` is present, `Cache-Control` is ignored.
    pub(crate) fn of(headers: &Headers, is_stream: bool) -> Self {
        let is_ours = values(headers, "a2a-cache-control").next().is_some();
        let header = if is_ours { "a2a-cache-control" } else { "cache-control" };
        // The Python SDK adds `no-store` to every stream, and a browser's `EventSource` `no-cache`.
        let is_callers_wish = is_ours || !is_stream;
        let (mut refreshes, mut max_age) = (false, None::<Duration>);
        for directive in values(headers, header).flat_map(|value| value.split(',')) {
            let (name, argument) = directive.split_once('=').unwrap_or((directive, ""));
            match name.trim().to_ascii_lowercase().as_str() {
                "no-store" if is_callers_wish => return Self::Bypass,
                "no-cache" if is_callers_wish => refreshes = true,
                "max-age" => max_age = max_age.into_iter().chain([seconds(argument)]).min(),
                _ => {}
            }
        }
        if refreshes || max_age == Some(Duration::ZERO) {
            Self::Refresh
        } else {
            max_age.map_or(Self::Normal, Self::MaxAge)
        }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn no_older_than(self, limit: Duration) -> Self {
        match self {
            Self::Normal => Self::MaxAge(limit),
            Self::MaxAge(asked) => Self::MaxAge(asked.min(limit)),
            Self::Refresh | Self::Bypass => self,
        }
    }

    pub(crate) fn max_age(self) -> Option<Duration> {
        if let Self::MaxAge(age) = self { Some(age) } else { None }
    }
}

/// A malformed `max-age` counts as zero, so that no stored answer is served.
fn seconds(argument: &str) -> Duration {
    match argument.trim().trim_matches('"').parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Duration::MAX,
        Err(_) => Duration::ZERO,
    }
}

/// Whether the caller takes nothing but a stream.
pub(super) fn accepts_only_streams(headers: &Headers) -> bool {
    values(headers, "accept").any(|value| value.trim().eq_ignore_ascii_case("text/event-stream"))
}
