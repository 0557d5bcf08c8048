//! Notices a header whose changing value alone makes equal requests miss, and warns of it once.

use std::hash::BuildHasher;
use std::sync::Mutex;

use hashlink::LruCache;

use super::audience::Audience;
use super::content::Content;
use super::headers::{Headers, is_credential};
use crate::util::sync::Unpoison;

const MISSES_BEFORE_WARNING: u32 = 10;
const MAX_REQUESTS: usize = 1024;
/// Callers choose the names, so the suspects and the warnings are bounded.
const MAX_SUSPECTS: usize = 16;

pub struct VaryingHeaders {
    hasher: foldhash::fast::RandomState,
    state: Mutex<State>,
}

struct State {
    /// Hashes of the header values of a request's last run, by a hash of the rest of the request.
    last_values: LruCache<u64, Vec<u64>>,
    /// The misses that were due to these headers alone.
    suspects: LruCache<Vec<String>, u32>,
    reported: Vec<String>,
}

impl Default for VaryingHeaders {
    fn default() -> Self {
        let state = State {
            last_values: LruCache::new(MAX_REQUESTS),
            suspects: LruCache::new(MAX_SUSPECTS),
            reported: Vec::new(),
        };
        Self { hasher: foldhash::fast::RandomState::default(), state: Mutex::new(state) }
    }
}

impl VaryingHeaders {
    /// Notes a run that could be stored.
    pub fn missed(&self, agent: &str, content: &Content, audience: &Audience<'_>) {
        let content = content.clone().canonical();
        let (credentials, others): (Vec<_>, Vec<_>) =
            audience.headers.iter().copied().partition(|(name, _)| is_credential(name));
        let names: Vec<_> = others.iter().map(|(name, _)| *name).collect();
        let values: Vec<_> = others.iter().map(|(_, value)| self.hasher.hash_one(value)).collect();
        let rest =
            self.hasher.hash_one((content, audience.caller, &audience.sites, credentials, &names));

        let mut state = self.state.lock().unpoison();
        let Some(before) = state.last_values.insert(rest, values.clone()) else { return };
        let compared = names.into_iter().zip(before.into_iter().zip(values));
        let headers: Vec<_> =
            compared.filter(|(_, (old, new))| old != new).map(|(name, _)| name.clone()).collect();
        if headers.is_empty()
            || state.reported.len() >= MAX_SUSPECTS
            || headers.iter().any(|name| state.reported.contains(name))
        {
            return;
        }
        let misses = state.suspects.remove(&headers).unwrap_or(0) + 1;
        if misses < MISSES_BEFORE_WARNING {
            state.suspects.insert(headers, misses);
            return;
        }
        state.reported.extend_from_slice(&headers);
        drop(state);
        tracing::warn!(
            agent,
            ?headers,
            "equal requests keep missing the cache because a header differs each time; if it can't \
             change the answer and doesn't say who is asking, name it in `ignore_headers`"
        );
    }

    /// Stops suspecting the headers of a request that hit, since their values do repeat.
    pub fn hit(&self, headers: &Headers) {
        for (names, misses) in &mut self.state.lock().unpoison().suspects {
            if names.iter().all(|name| headers.contains_key(name)) {
                *misses = 0;
            }
        }
    }
}
