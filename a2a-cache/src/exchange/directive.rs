//! What a caller asks of the cache, in `A2A-Cache-Control` or `Cache-Control`.

use std::time::Duration;

use super::headers::{Headers, seconds, values};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Directive {
    #[default]
    Normal,
    /// An older answer is not served, and the new run replaces it.
    MaxAge(Duration),
    Refresh,
    Bypass,
}

impl Directive {
    pub fn of(headers: &Headers, is_stream: bool) -> Self {
        let header = header_in_force(headers);
        let is_ours = header == "a2a-cache-control";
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

    pub fn no_older_than(self, limit: Duration) -> Self {
        match self {
            Self::Normal => Self::MaxAge(limit),
            Self::MaxAge(asked) => Self::MaxAge(asked.min(limit)),
            Self::Refresh | Self::Bypass => self,
        }
    }

    pub fn max_age(self) -> Option<Duration> {
        if let Self::MaxAge(age) = self { Some(age) } else { None }
    }
}

/// If `A2A-Cache-Control` is present, `Cache-Control` is ignored.
fn header_in_force(headers: &Headers) -> &'static str {
    let has_ours = values(headers, "a2a-cache-control").next().is_some();
    if has_ours { "a2a-cache-control" } else { "cache-control" }
}

/// Whether the caller says `only-if-cached`.
pub fn wants_only_a_hit(headers: &Headers) -> bool {
    let mut directives =
        values(headers, header_in_force(headers)).flat_map(|value| value.split(','));
    directives.any(|directive| directive.trim().eq_ignore_ascii_case("only-if-cached"))
}

/// Whether the caller takes nothing but a stream.
pub fn accepts_only_streams(headers: &Headers) -> bool {
    values(headers, "accept").any(|value| value.trim().eq_ignore_ascii_case("text/event-stream"))
}
