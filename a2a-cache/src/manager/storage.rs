//! The choice of a backend, by value or by URL.

use std::fmt;
use std::sync::Arc;

use crate::backend::blocking::driver_for;
use crate::backend::driver::Driver;
use crate::backend::{Backend, BackendUrl, DirBackend};
use crate::error::Error;
use crate::memory::InMemoryBackend;

/// What [`CacheBuilder::backend`](crate::CacheBuilder::backend) takes. It converts from an
/// [`InMemoryBackend`] and from any [`Backend`].
#[derive(Clone)]
pub struct Storage(pub(super) Kind);

#[derive(Clone)]
pub(super) enum Kind {
    Memory(Option<InMemoryBackend>),
    Shared(Arc<dyn Driver>),
    Off,
}

impl From<InMemoryBackend> for Storage {
    fn from(memory: InMemoryBackend) -> Self {
        Self(Kind::Memory(Some(memory)))
    }
}

impl<B: Backend> From<B> for Storage {
    fn from(backend: B) -> Self {
        Self(Kind::Shared(driver_for(backend)))
    }
}

impl Storage {
    pub(super) fn from_url(url: &str) -> Result<Self, Error> {
        match BackendUrl::parse(url)? {
            BackendUrl::Off => Ok(Self(Kind::Off)),
            BackendUrl::Memory => Ok(Self(Kind::Memory(None))),
            BackendUrl::Dir(path) => Ok(DirBackend::new(path).into()),
            #[cfg(feature = "disk")]
            BackendUrl::Disk(path) => Ok(crate::backend::DiskBackend::new(path).into()),
            #[cfg(not(feature = "disk"))]
            BackendUrl::Disk(_) => Err(Error::MissingFeature { feature: "disk" }),
            #[cfg(feature = "redis")]
            BackendUrl::Redis => crate::backend::RedisBackend::new(url).map(Self::from),
            #[cfg(not(feature = "redis"))]
            BackendUrl::Redis => Err(Error::MissingFeature { feature: "redis" }),
        }
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.0 {
            Kind::Memory(_) => "Memory",
            Kind::Shared(_) => "Shared",
            Kind::Off => "Off",
        })
    }
}
