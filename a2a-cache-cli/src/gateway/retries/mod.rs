//! What `--safe-retries` remembers of each send: a small [`Record`], and apart from it the outcome.
//!
//! | The record of an earlier try says | A retry |
//! |---|---|
//! | that it is running | waits |
//! | that it has ended | gets its task as it is now, or else its outcome |
//! | that it was lost, or is running in a gateway that has gone silent | gets its task if that is known, and otherwise an error |
//! | that it did nothing | runs |
//!
//! Records are in memory and in Redis, where no invalidation reaches them. Outcomes are entries of a
//! cache of their own, so that erasing reaches them and answers don't evict them.

mod first_try;
mod memory;
mod record;
mod redis;
mod repeats;
mod store;

pub(crate) use self::first_try::Claim;
pub(crate) use self::first_try::FirstTry;
pub(crate) use self::record::{Record, SendId, State};
pub(crate) use self::redis::TERM;
pub(crate) use self::repeats::Repeats;
pub(crate) use self::store::Retries;
