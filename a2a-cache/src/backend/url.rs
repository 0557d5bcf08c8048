//! Which backend a cache URL names.

use crate::error::Error;

pub enum BackendUrl<'a> {
    Off,
    Memory,
    /// With the folder's path.
    Dir(&'a str),
    /// With the file's path.
    Disk(#[cfg_attr(not(feature = "disk"), expect(dead_code))] &'a str),
    /// `RedisBackend::new` reads the rest.
    Redis,
}

impl<'a> BackendUrl<'a> {
    pub fn parse(url: &'a str) -> Result<Self, Error> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        match scheme.to_ascii_lowercase().as_str() {
            "memory" if rest.is_empty() => Ok(Self::Memory),
            "off" if rest.is_empty() => Ok(Self::Off),
            "memory" | "off" => Err(Error::url(format!("write nothing after {scheme}://"))),
            "dir" if rest.is_empty() => Err(Error::url("write the folder's path after dir://")),
            "dir" => Ok(Self::Dir(rest)),
            "disk" if rest.is_empty() => Err(Error::url("write the file's path after disk://")),
            "disk" => Ok(Self::Disk(rest)),
            scheme if ["redis", "valkey", "unix"].iter().any(|known| scheme.starts_with(known)) => {
                Ok(Self::Redis)
            }
            _ => Err(Error::url(
                "start it with redis://, rediss://, unix://, disk://, dir://, memory:// or off://",
            )),
        }
    }
}
