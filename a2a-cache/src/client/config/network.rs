//! Proxies and certificates: as a user writes them, and read once for each configuration.

use std::fmt;
use std::path::PathBuf;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::Secret;

/// The proxy to call through. In a file it is `"off"`, `"env"` or a URL.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Proxy {
    /// None.
    #[default]
    Off,
    /// Those that `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY` give.
    Env,
    /// One such as `http://user:${PASSWORD}@proxy.example:3128`.
    Url(Secret),
}

/// Certificates or a key. In a file it is a path, the PEM itself, or a `${VAR}` that holds the PEM.
#[derive(Clone)]
#[non_exhaustive]
pub enum Pem {
    /// A file of PEM or DER.
    File(PathBuf),
    /// PEM, or `${VAR}`.
    Text(Secret),
}

/// What to present for mutual TLS. In a file it is `{ cert = "…", key = "…" }` or `"off"`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum ClientCertificate {
    /// Nothing.
    #[default]
    Off,
    /// A certificate and its key, which may be in one file.
    Pair {
        /// The certificate, and any intermediate ones.
        cert: Pem,
        /// Its private key.
        key: Pem,
    },
}

impl ClientCertificate {
    /// The certificate and the key in these files.
    pub fn files(cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self::Pair { cert: Pem::File(cert.into()), key: Pem::File(key.into()) }
    }
}

pub(super) fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    // Serde's own errors quote the value that they could not use.
    String::deserialize(deserializer).map_err(|_| D::Error::custom("write it as a string"))
}

impl<'de> Deserialize<'de> for Proxy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = text(deserializer)?;
        match text.trim().to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "env" => Ok(Self::Env),
            url if url.contains([':', '$']) => Ok(Self::Url(text.into())),
            _ => Err(D::Error::custom(r#"write a proxy as "off", "env" or "http://host:port""#)),
        }
    }
}

impl<'de> Deserialize<'de> for Pem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = text(deserializer)?;
        let is_text = text.contains("-----BEGIN") || text.starts_with("${") && text.ends_with('}');
        Ok(if is_text { Self::Text(text.into()) } else { Self::File(text.into()) })
    }
}

impl<'de> Deserialize<'de> for ClientCertificate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, deny_unknown_fields)]
        enum Written {
            Word(String),
            Pair { cert: Pem, key: Option<Pem> },
        }

        match Written::deserialize(deserializer) {
            Ok(Written::Word(word)) if word == "off" => Ok(Self::Off),
            Ok(Written::Pair { cert, key }) => {
                Ok(Self::Pair { key: key.unwrap_or_else(|| cert.clone()), cert })
            }
            _ => Err(D::Error::custom(
                r#"write it as client_certificate = { cert = "me.pem", key = "me.key" }, or "off""#,
            )),
        }
    }
}

/// Names the file, unless its path looks like a key that was put in the wrong place.
impl fmt::Debug for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_base64 = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
        let is_key = |text: &str| {
            text.contains('\n')
                || text.contains("-----BEGIN")
                || ["LS0tLS1", "MII", "MIG", "MHc", "MC4"].iter().any(|start| {
                    let from = text.find(start).map_or("", |at| &text[at..]);
                    from.len() >= 64 && from.chars().all(is_base64)
                })
        };
        match self {
            Self::File(path) if !is_key(&path.to_string_lossy()) => {
                write!(f, "the file {}", path.display())
            }
            _ => f.write_str("the given text"),
        }
    }
}
