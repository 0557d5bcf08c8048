//! Plain data: how long answers last, what names them, what they cost, their limits, and why a call missed.

pub(crate) mod built_on;
mod mode;
mod reasons;
mod settings;
mod spending;
pub(crate) mod tags;
mod target;
mod ttl;
pub(crate) mod worth;

pub use self::mode::Mode;
pub use self::reasons::{MissCause, NoKey, NotShareable, NotStorable};
pub use self::settings::ExpiryPolicy;
pub(crate) use self::settings::{Limits, Settings};
pub(crate) use self::spending::{InvalidSpending, MAX_UNITS, Spending, Unit, add_amounts};
pub use self::tags::Tags;
#[cfg(feature = "__command")]
pub use self::target::TASK_TAG;
pub(crate) use self::target::tag_digest;
#[cfg(feature = "__command")]
pub(crate) use self::target::tag_of_copies;
pub use self::target::{CacheKey, Target};
pub use self::ttl::Ttl;
