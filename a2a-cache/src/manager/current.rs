//! Which manager a call uses: the one that it names, the one in scope, or the installed one.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, RwLock};

use super::mistakes;
use crate::call::{Components, Context, Handler, PendingCall};
use crate::key::KeyWriter;
use crate::memory::{Entry, InMemoryBackend, LocalTier};
use crate::policy::Settings;
use crate::util::clock::Clock;
use crate::util::sync::Unpoison;
use crate::value::Codec;

static INSTALLED: RwLock<Option<Arc<Components>>> = RwLock::new(None);
static INSTALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// This thread's handle, and `INSTALLS` when it was taken. Hits then write nothing shared.
    static HANDLE: Cell<Option<(usize, Arc<Components>)>> = const { Cell::new(None) };
}

pub(super) fn install(cache: Arc<Components>) {
    let previous = INSTALLED.write().unpoison().replace(cache);
    INSTALLS.fetch_add(1, SeqCst);
    drop(previous);
}

#[cold]
fn installed() -> Arc<Components> {
    let installed = INSTALLED.read().unpoison().clone();
    installed.unwrap_or_else(|| {
        let memory = LocalTier::new(Some(&InMemoryBackend::new()), Clock::default());
        let new = Components::new(Settings::default(), memory.into(), None);
        INSTALLED.write().unpoison().get_or_insert_with(|| new.into()).clone()
    })
}

#[inline]
pub(super) fn with_installed<T>(read: impl FnOnce(&Arc<Components>) -> T) -> T {
    let installs = INSTALLS.load(SeqCst);
    let cache = match HANDLE.try_with(Cell::take) {
        Ok(Some((seen, cache))) if seen == installs => cache,
        _ => installed(),
    };
    let output = read(&cache);
    _ = HANDLE.try_with(|handle| handle.set(Some((installs, cache))));
    output
}

pub(super) fn find(
    handler: &Handler<'_>,
    cache: Option<&Arc<Components>>,
    codec: &Codec,
    write_key: &dyn Fn(&mut KeyWriter),
) -> Result<Arc<Entry>, Box<PendingCall>> {
    let context = Context::current();
    let find_in = |cache: &Arc<Components>| {
        let cache = cache.in_this_process();
        handler
            .find(cache, &context, codec, write_key)
            .inspect_err(|_| mistakes::check_environment_is_read(cache))
    };
    match cache.or(context.cache.as_ref()) {
        Some(cache) => find_in(cache),
        None => with_installed(find_in),
    }
}
