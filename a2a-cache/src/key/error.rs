//! The error of our serializers.

use std::any::TypeId;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::policy::{NoKey, NotStorable};

/// Why a value could not be encoded. It holds no text of the user's, which could be a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EncodeError {
    #[error("it is larger than the size limit")]
    TooLarge,
    #[error("it is nested deeper than the depth limit")]
    TooDeep,
    #[error("it failed to serialize")]
    Unserializable,
}

impl serde::ser::Error for EncodeError {
    /// Keeps the limit that a `Serialize` of ours names, and nothing of anyone else's error.
    fn custom<T: Display>(error: T) -> Self {
        let is_ours = typeid::of::<T>() == TypeId::of::<Self>();
        let is_named = |limit: &Self| is_ours && limit.to_string() == error.to_string();
        [Self::TooLarge, Self::TooDeep].into_iter().find(is_named).unwrap_or(Self::Unserializable)
    }
}

impl From<EncodeError> for NoKey {
    fn from(error: EncodeError) -> Self {
        match error {
            EncodeError::TooLarge => Self::TooLarge,
            EncodeError::TooDeep => Self::TooDeep,
            EncodeError::Unserializable => Self::Unserializable,
        }
    }
}

impl From<EncodeError> for NotStorable {
    fn from(error: EncodeError) -> Self {
        match error {
            EncodeError::TooLarge => Self::TooLarge,
            EncodeError::TooDeep => Self::TooDeep,
            EncodeError::Unserializable => Self::Unserializable,
        }
    }
}

/// Runs code that calls a user's `Serialize`, which must not panic the call.
#[inline]
pub(crate) fn catch_panic<T>(
    serialize: impl FnOnce() -> Result<T, EncodeError>,
) -> Result<T, EncodeError> {
    catch_unwind(AssertUnwindSafe(serialize)).unwrap_or(Err(EncodeError::Unserializable))
}
