//! A value that the cache can hold, and the same value with its type erased.

use std::any::Any;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use super::stable_json::stable_json;
use super::weight::weigh;
use crate::key::{EncodeError, Encoder};

/// A value that the cache can hold. Every type with these supertraits is one.
///
/// The bounds are the same for every backend, so that changing the backend never breaks a build.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be stored in the cache",
    label = "a result must be `Clone + Serialize + DeserializeOwned + Send + Sync + 'static`",
    note = "if the type is your own, write \
            `#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]` on it",
    note = "if it is another crate's, such as axum's `Json<T>`, cache an inner function that \
            returns the data, and wrap its result outside",
    note = "if it is a stream, add the option `stream`"
)]
pub trait Storable: Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Storable for T {}

/// A [`Storable`] whose type is erased, so that the cache is compiled once for all handlers.
pub(crate) trait ErasedValue: Any + Send + Sync {
    fn encode(&self, encoder: &mut Encoder) -> Result<(), EncodeError>;
    fn to_json(&self) -> serde_json::Result<Box<RawValue>>;
    fn to_stable_json(&self) -> serde_json::Result<Box<RawValue>>;
    /// A copy without spare capacity, and the memory that it occupies.
    fn copy(&self) -> Result<WeighedValue, EncodeError>;
}

impl<T: Storable> ErasedValue for T {
    fn encode(&self, encoder: &mut Encoder) -> Result<(), EncodeError> {
        encoder.serialized(self)
    }

    fn to_json(&self) -> serde_json::Result<Box<RawValue>> {
        to_raw_value(self)
    }

    fn to_stable_json(&self) -> serde_json::Result<Box<RawValue>> {
        stable_json(self)
    }

    fn copy(&self) -> Result<WeighedValue, EncodeError> {
        Ok(WeighedValue { weight: weigh(self)?, value: Box::new(self.clone()) })
    }
}

/// The cache's own copy of a value, and the memory that it occupies.
pub(crate) struct WeighedValue {
    pub value: Box<dyn ErasedValue>,
    pub weight: usize,
}
