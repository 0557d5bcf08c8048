//! Whether a run's answer may be stored, and for how long.

use super::lifetime::Lifetime;
use super::recording::{MessageContent, Recorder, Recording, Unkeyed};
use crate::call::CachedRun;
use crate::manager::CacheManager;
use crate::policy::{NotStorable, Ttl};
use crate::util::clock::millis;

/// What is known of a run besides its events.
pub struct Terms<'a> {
    pub unkeyed: &'a Unkeyed,
    pub message: &'a MessageContent,
    /// Whether a replay is marked as a hit.
    pub says_hit: bool,
    /// What the reply's headers and the answers of inner caches allow.
    pub allowed: Lifetime,
    /// The TTL of the call.
    pub usual_ttl: Ttl,
    /// The TTL that takes its place for this answer.
    pub own_ttl: Option<Ttl>,
    /// Whether the run has said, other than in its events, how long its links work.
    pub knows_expiry: bool,
}

impl Terms<'_> {
    /// Gives `run` its tags and TTL, and returns the TTL with the recording. A test's recording is kept for ever.
    pub fn apply(
        self,
        recorder: Recorder,
        run: &CachedRun,
        cache: &CacheManager,
    ) -> Result<(Recording, Ttl), NotStorable> {
        run.tags(Vec::from_iter(&recorder.tags));
        if cache.mode().uses_recordings() || !recorder.is_answered() {
            return Ok((recorder.finish(self.unkeyed, self.message, self.says_hit)?, Ttl::Never));
        }
        // The lifetime comes first: it binds what is built on the answer, even if that is not stored.
        if recorder.needs_a_ttl() && !self.knows_expiry {
            recorder.keep_private();
            return Err(NotStorable::ExpiringLink);
        }
        let mut lifetime = self.allowed;
        lifetime.restrict(recorder.lifetime);
        let ttl = lifetime.ttl(self.own_ttl.unwrap_or(self.usual_ttl))?;
        if self.own_ttl.is_some() || ttl != self.usual_ttl {
            run.ttl(ttl);
        }
        let mut recording = recorder.finish(self.unkeyed, self.message, self.says_hit)?;
        recording.age_ms = Some(millis(lifetime.age)).filter(|age| *age > 0);
        Ok((recording, ttl))
    }
}
