//! The times in the files, which are milliseconds since 1970.

use std::time::{Duration, SystemTime};

use crate::util::clock::{millis, unix_millis};

pub(super) fn now_ms() -> u64 {
    unix_millis(SystemTime::now())
}

pub(super) fn ms_after(duration: Duration) -> u64 {
    now_ms().saturating_add(millis(duration))
}
