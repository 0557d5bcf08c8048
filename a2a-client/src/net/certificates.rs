//! Reading certificates and private keys, as people save them.

use std::fmt;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use sha2::{Digest, Sha256};

/// Why certificates or a key can't be used. It quotes nothing, since a parser's error might quote a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPem {
    /// No certificate was found, or one is damaged.
    #[error("must hold X.509 certificates, as PEM or DER; convert PKCS#12 with `openssl pkcs12`")]
    Certificate,
    /// No key was found, or it is of a kind that TLS can't use.
    #[error("must hold an RSA (2,048 bits or more), ECDSA or Ed25519 private key, as PEM or DER")]
    Key,
    /// The key needs a passphrase.
    #[error("holds an encrypted key; decrypt it with `openssl pkey`")]
    Encrypted,
    /// The key belongs to none of the certificates.
    #[error("holds a key that matches no X.509 v3 certificate in `cert`")]
    Mismatch,
}

/// One or more certificates.
#[derive(Clone, Debug)]
pub struct Certificates(pub(crate) Vec<CertificateDer<'static>>);

/// A client certificate, with its chain and its private key.
#[derive(Clone)]
pub struct Identity {
    pub(crate) key: Arc<CertifiedKey>,
    /// Of the certificate itself, in hex.
    pub(crate) digest: String,
}

/// The process's cryptography if it chose one, and otherwise ours.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into())
}

/// The text without what editors and `cat` leave: byte order marks, indents, and joined lines.
/// `None` if it is not PEM.
fn tidy_pem(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes).replace("-----BEGIN", "\n-----BEGIN");
    let text = text.replace('\u{feff}', "");
    text.contains("-----BEGIN").then(|| text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

impl Certificates {
    /// Reads PEM, in which anything but certificates is skipped, or one certificate as DER.
    pub fn parse(bytes: &[u8]) -> Result<Self, InvalidPem> {
        let all: Vec<_> = match tidy_pem(bytes) {
            Some(pem) => CertificateDer::pem_slice_iter(pem.as_bytes())
                .collect::<Result<_, _>>()
                .map_err(|_| InvalidPem::Certificate)?,
            None => vec![bytes.to_vec().into()],
        };
        match RootCertStore::empty().add_parsable_certificates(all.iter().cloned()) {
            (1.., 0) => Ok(Self(all)),
            _ => Err(InvalidPem::Certificate),
        }
    }
}

impl Identity {
    /// Pairs `key`, which is PKCS#8, PKCS#1 or SEC1, with its certificate, wherever that is in `chain`.
    pub fn new(Certificates(mut chain): Certificates, key: &[u8]) -> Result<Self, InvalidPem> {
        let key = match tidy_pem(key) {
            Some(pem) if pem.contains("BEGIN ENCRYPTED") || pem.contains("4,ENCRYPTED") => {
                return Err(InvalidPem::Encrypted);
            }
            Some(pem) => PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok(),
            None => PrivateKeyDer::try_from(key.to_vec()).ok(),
        };
        let key = key.and_then(|key| provider().key_provider.load_private_key(key).ok());
        let key = key.ok_or(InvalidPem::Key)?;
        let own = chain
            .iter()
            .position(|one| CertifiedKey::new(vec![one.clone()], key.clone()).keys_match().is_ok())
            .ok_or(InvalidPem::Mismatch)?;
        chain[..=own].rotate_right(1);
        let digest = hex::encode(Sha256::digest(&chain[0]));
        Ok(Self { key: Arc::new(CertifiedKey::new(chain, key)), digest })
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").field("digest", &self.digest).finish_non_exhaustive()
    }
}
