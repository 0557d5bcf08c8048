//! The one budget of memory for all the bodies in flight, `--max-buffer`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Bytes;

/// A body up to this weight may use the last eighth, so that large ones can't starve the rest.
const SMALL: usize = 512 << 10;
const LOOK_EVERY: Duration = Duration::from_millis(10);

static LIMIT: AtomicUsize = AtomicUsize::new(usize::MAX);
static USED: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn set_limit(bytes: usize) {
    LIMIT.store(bytes, Relaxed);
}

/// Bytes of the budget, which are given back when this is dropped.
#[derive(Default)]
pub(crate) struct Room(usize);

impl Room {
    /// Returns whether it now has `bytes`. One that asks for more than there can be gets all, once that is free.
    pub(crate) fn grow_to(&mut self, bytes: usize) -> bool {
        let limit = LIMIT.load(Relaxed);
        let (bytes, ceiling) = if bytes <= SMALL {
            (bytes.min(limit), limit)
        } else {
            (bytes.min(limit - limit / 4), limit - limit / 8)
        };
        let more = bytes.saturating_sub(self.0);
        let has_grown = more == 0
            || USED
                .fetch_update(Relaxed, Relaxed, |used| {
                    Some(used + more).filter(|it| *it <= ceiling)
                })
                .is_ok();
        self.0 += if has_grown { more } else { 0 };
        has_grown
    }

    pub(crate) async fn wait_for(&mut self, bytes: usize) {
        while !self.grow_to(bytes) {
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// `bytes`, which keep this room for as long as any part of them is held.
    pub(crate) fn hold(self, bytes: impl AsRef<[u8]> + Send + 'static) -> Bytes {
        struct Held<B>(B, #[expect(dead_code, reason = "it is kept to be dropped")] Room);

        impl<B: AsRef<[u8]>> AsRef<[u8]> for Held<B> {
            fn as_ref(&self) -> &[u8] {
                self.0.as_ref()
            }
        }

        Bytes::from_owner(Held(bytes, self))
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if self.0 > 0 {
            USED.fetch_sub(self.0, Relaxed);
        }
    }
}
