//! The choice of a backend, by value or by URL.

use std::fmt;
use std::sync::Arc;

use super::{Backend, InMemoryBackend};
use crate::Error;

/// What [`CacheBuilder::backend`](crate::CacheBuilder::backend) takes. It converts from an
/// [`InMemoryBackend`] and from any [`Backend`].
#[derive(Clone)]
pub struct Storage(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Memory(Option<InMemoryBackend>),
    Shared(Arc<dyn Backend>),
    Off,
}

impl From<InMemoryBackend> for Storage {
    fn from(memory: InMemoryBackend) -> Self {
        Self(Kind::Memory(Some(memory)))
    }
}

impl<B: Backend> From<B> for Storage {
    fn from(backend: B) -> Self {
        Self(Kind::Shared(Arc::new(backend)))
    }
}

impl Storage {
    pub(crate) fn from_url(url: &str) -> Result<Self, Error> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "memory" if rest.is_empty() => Ok(Self(Kind::Memory(None))),
            "off" if rest.is_empty() => Ok(Self(Kind::Off)),
            "memory" | "off" => Err(Error::url(format!("write nothing after {scheme}://"))),
            "disk" if rest.is_empty() => Err(Error::url("write the file's path after disk://")),
            #[cfg(feature = "disk")]
            "disk" => Ok(super::DiskBackend::new(rest).into()),
            #[cfg(not(feature = "disk"))]
            "disk" => Err(Error::MissingFeature { feature: "disk" }),
            scheme if ["redis", "valkey", "unix"].iter().any(|known| scheme.starts_with(known)) => {
                #[cfg(feature = "redis")]
                return super::RedisBackend::new(url).map(Self::from);
                #[cfg(not(feature = "redis"))]
                Err(Error::MissingFeature { feature: "redis" })
            }
            _ => Err(Error::url(
                "start it with redis://, rediss://, unix://, disk://, memory:// or off://",
            )),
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
