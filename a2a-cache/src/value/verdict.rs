//! Whether a run's result can be stored.

use super::unfinished::is_unfinished;
use super::{Codec, ResultPart, WeighedValue};
use crate::key::{Encoder, catch_panic};
use crate::policy::{Limits, NotStorable};

pub(crate) enum Verdict {
    Store(WeighedValue),
    /// An `Err`, for which a stale answer may stand in.
    Failed,
    Declined(NotStorable),
}

impl Verdict {
    /// `wanted` is the handler's `cache_if`.
    pub(crate) fn of(
        part: ResultPart<'_>,
        codec: Codec,
        limits: Limits,
        wanted: &dyn Fn() -> bool,
    ) -> Self {
        let (ResultPart::Whole(value) | ResultPart::Ok(value)) = part else { return Self::Failed };
        let mut encoder = Encoder::default();
        encoder.reset(limits);
        let within_limits = catch_panic(|| value.encode(&mut encoder));
        match part {
            _ if encoder.holds_err() => Self::Failed,
            ResultPart::Whole(_) if encoder.holds_none() => Self::Declined(NotStorable::IsNone),
            _ if within_limits.is_ok() && is_unfinished(value, (codec.type_name)()) => {
                Self::Declined(NotStorable::Unfinished)
            }
            _ if !wanted() => Self::Declined(NotStorable::CacheIf),
            _ => match within_limits.and_then(|()| catch_panic(|| value.copy())) {
                Ok(copy) => Self::Store(copy),
                Err(error) => Self::Declined(error.into()),
            },
        }
    }
}
