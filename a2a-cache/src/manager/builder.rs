//! A cache's settings, from code, a URL or the environment.

use std::env::{self, VarError};
use std::sync::Arc;
use std::time::Duration;

use super::mistakes::{self, MODE_VARIABLE, URL_VARIABLE};
use super::storage::Kind;
use super::{CacheManager, Storage};
use crate::call::Components;
use crate::error::Error;
use crate::memory::{InMemoryBackend, LocalTier};
use crate::policy::{Mode, Settings, Ttl};
use crate::shared::SharedTier;
use crate::util::clock::{Clock, TestClock};

/// The settings of a [`CacheManager`]. Where two calls set the same thing, the later one wins.
#[derive(Debug)]
#[must_use]
pub struct CacheBuilder {
    settings: Settings,
    clock: Clock,
    storage: Storage,
    memory: InMemoryBackend,
    memory_in_front: bool,
    /// The first setting that failed, which `build` returns.
    error: Option<Error>,
}

impl CacheManager {
    /// Starts from the default settings.
    pub fn builder() -> CacheBuilder {
        CacheBuilder::default()
    }

    /// A cache with the default settings, on the backend that [`url`](CacheBuilder::url) names.
    ///
    /// # Errors
    ///
    /// If the URL is malformed, or names a backend whose feature is off.
    pub fn from_url(url: &str) -> Result<Self, Error> {
        Self::builder().url(url).build()
    }

    /// A cache with the default settings, except what the [environment](CacheBuilder::env) sets.
    ///
    /// # Errors
    ///
    /// If a variable has a value that can't be used.
    pub fn from_env() -> Result<Self, Error> {
        Self::builder().env().build()
    }

    /// A cache that does nothing: every call runs its handler.
    #[must_use]
    pub fn disabled() -> Self {
        Self::builder().disabled(true).in_memory()
    }
}

impl Default for CacheBuilder {
    fn default() -> Self {
        Self {
            settings: Settings::default(),
            clock: Clock::default(),
            storage: Storage(Kind::Memory(None)),
            memory: InMemoryBackend::new(),
            memory_in_front: true,
            error: None,
        }
    }
}

impl CacheBuilder {
    /// Keeps this cache's answers apart from other applications'. The default is `default`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.settings.namespace = namespace.into();
        self
    }

    /// Sets where answers are kept. The default is 128 MiB of memory.
    pub fn backend(mut self, backend: impl Into<Storage>) -> Self {
        self.storage = backend.into();
        if let Kind::Memory(Some(memory)) = &self.storage.0 {
            self.memory = memory.clone();
        }
        self
    }

    /// Sets the memory that sits in front of a shared backend. The default is 128 MiB.
    pub fn memory(mut self, memory: InMemoryBackend) -> Self {
        (self.memory, self.memory_in_front) = (memory, true);
        self
    }

    /// Puts no memory in front of a shared backend, so that every call reads the backend.
    pub fn without_memory(mut self) -> Self {
        self.memory_in_front = false;
        self
    }

    /// Sets the backend by URL: `memory://`, `disk://` or `dir://` and a path, any URL of `RedisBackend::new`, or
    /// `off://` for a disabled cache.
    pub fn url(self, url: &str) -> Self {
        self.attempt(|builder| builder.set_url(url))
    }

    /// Applies those of `A2A_CACHE_URL`, `A2A_CACHE_NAMESPACE`, `A2A_CACHE_TTL` and `A2A_CACHE_MODE`
    /// that are set and not blank.
    pub fn env(self) -> Self {
        self.variable(URL_VARIABLE, Self::set_url)
            .variable("A2A_CACHE_NAMESPACE", |builder, namespace| {
                namespace.clone_into(&mut builder.settings.namespace);
                Ok(())
            })
            .variable("A2A_CACHE_TTL", |builder, ttl| {
                ttl.parse().map(|ttl| builder.settings.ttl = ttl)
            })
            .variable(MODE_VARIABLE, |builder, mode| {
                mode.parse().map(|mode| builder.set_mode(mode))
            })
    }

    /// Sets the TTL of handlers that have none of their own. The default is one hour.
    pub fn ttl(mut self, ttl: impl Into<Ttl>) -> Self {
        self.settings.ttl = ttl.into();
        self
    }

    /// Sets the size past which a key or a result is not cached. The default is 16 MiB.
    pub fn size_limit(mut self, bytes: usize) -> Self {
        self.settings.limits.bytes = bytes;
        self
    }

    /// Sets the nesting past which a key or a result is not cached. The default is 128 levels.
    pub fn depth_limit(mut self, levels: usize) -> Self {
        self.settings.limits.depth = levels;
        self
    }

    /// Shortens each answer's TTL by a random share of up to `share`, such as 0.1, so that answers that were
    /// stored together don't expire together. The default is zero.
    pub fn jitter(mut self, share: f64) -> Self {
        self.settings.jitter = share;
        self
    }

    /// Sets how long a run may take before one of the identical calls that wait for it takes over. The
    /// default is two minutes; set it above your slowest run.
    pub fn max_wait(mut self, wait: Duration) -> Self {
        self.settings.max_wait = wait;
        self
    }

    /// Sets how long other processes wait for the run of one that has died or frozen. The default is
    /// 8 seconds, and the least is one. A run that is paused for most of that time may be repeated.
    pub fn lease_term(mut self, term: Duration) -> Self {
        self.settings.lease_term = term;
        self
    }

    /// Turns the cache off, so that every call runs its handler.
    pub fn disabled(mut self, disabled: bool) -> Self {
        self.settings.disabled = disabled;
        self
    }

    /// Makes the cache a dry run, or has it record or replay. The default is [`Mode::Normal`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.set_mode(mode);
        self
    }

    /// Ages answers by a clock that a test controls.
    pub fn clock(mut self, clock: TestClock) -> Self {
        self.clock = Clock(Some(clock));
        self
    }

    /// Makes the cache.
    ///
    /// # Errors
    ///
    /// If a setting, URL or environment variable has a value that can't be used.
    pub fn build(mut self) -> Result<CacheManager, Error> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        let checks = [
            (self.settings.namespace.is_empty(), "namespace", "not be empty"),
            (self.settings.ttl.duration().is_zero(), "ttl", "be above zero"),
            (!(0.0..1.0).contains(&self.settings.jitter), "jitter", "be at least 0, and below 1"),
            (self.settings.limits.bytes == 0, "size_limit", "be above zero"),
            (self.settings.limits.depth == 0, "depth_limit", "be above zero"),
            (self.settings.lease_term.as_secs() == 0, "lease_term", "be a second or more"),
            (self.memory.max_bytes == 0, "max_bytes", "be above zero"),
        ];
        if let Some((_, setting, requirement)) = checks.into_iter().find(|(failed, ..)| *failed) {
            return Err(Error::InvalidSetting { setting, requirement });
        }
        self.settings.disabled |= matches!(self.storage.0, Kind::Off);
        let Kind::Shared(backend) = self.storage.0.clone() else { return Ok(self.in_memory()) };
        if self.settings.disabled {
            return Ok(self.in_memory());
        }
        let local =
            Arc::new(LocalTier::new(self.memory_in_front.then_some(&self.memory), self.clock));
        let shared =
            SharedTier::start(backend, &self.settings, local.clone()).map_err(Error::Thread)?;
        Ok(CacheManager::new(Components::new(self.settings, local, Some(shared))))
    }

    /// Makes a cache with no shared backend, which can't fail.
    pub(super) fn in_memory(self) -> CacheManager {
        let local = Arc::new(LocalTier::new(Some(&self.memory), self.clock));
        CacheManager::new(Components::new(self.settings, local, None))
    }

    fn set_url(&mut self, url: &str) -> Result<(), Error> {
        mistakes::note_url(url);
        Storage::from_url(url).map(|storage| self.storage = storage)
    }

    fn set_mode(&mut self, mode: Mode) {
        mistakes::note_mode(mode);
        self.settings.mode = mode;
    }

    fn attempt(mut self, set: impl FnOnce(&mut Self) -> Result<(), Error>) -> Self {
        let error = set(&mut self).err();
        self.error = self.error.or(error);
        self
    }

    fn variable(self, name: &'static str, set: fn(&mut Self, &str) -> Result<(), Error>) -> Self {
        self.attempt(|builder| {
            let cause = match env::var(name).as_deref().map(str::trim) {
                Ok("") | Err(VarError::NotPresent) => None,
                Ok(value) => set(builder, value).err().map(Into::into),
                // `VarError` would print the value, which may hold a password.
                Err(VarError::NotUnicode(_)) => Some("it is not valid UTF-8".into()),
            };
            cause.map_or(Ok(()), |cause| Err(Error::Environment { name, cause }))
        })
    }
}

/// A new cache in memory, with the default settings.
impl Default for CacheManager {
    fn default() -> Self {
        Self::builder().in_memory()
    }
}
