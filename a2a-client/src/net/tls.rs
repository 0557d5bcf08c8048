//! TLS with a private CA and a client certificate, and why a handshake was refused.

use std::cell::Cell;
use std::sync::Arc;

use rustls::client::ResolvesClientCert;
use rustls::sign::CertifiedKey;
use rustls::{AlertDescription as Alert, CertificateError, ClientConfig, SignatureScheme};
use rustls_platform_verifier::Verifier;

use super::certificates::{Certificates, Identity, provider};
use crate::auth::access::chain;

/// Why a TLS handshake failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Handshake {
    /// The peer's certificate is from a CA that is not trusted.
    #[error("its certificate is from an unknown CA; if you trust that CA, name its file in `ca`")]
    UnknownCa,
    /// The peer's certificate has expired, is for another name, or is otherwise not valid.
    #[error("its certificate is not valid")]
    InvalidCertificate,
    /// The peer demands a client certificate, and none is configured.
    #[error("it wants a client certificate; set `client_certificate`")]
    CertificateRequired,
    /// The peer does not accept the client certificate.
    #[error("it refused our `client_certificate`")]
    CertificateRefused,
}

/// A server's request for a client certificate.
pub(crate) struct CertificateRequest {
    /// The common names of the CAs that it accepts, if it says.
    pub issuers: Vec<String>,
}

tokio::task_local! {
    /// rustls tells only its `ResolvesClientCert` of a request, and many servers then hang up without an alert.
    static REQUEST: Cell<Option<CertificateRequest>>;
}

/// Runs `attempt`, and says whether a handshake that it made asked for a certificate.
pub(crate) async fn watch<T>(attempt: impl Future<Output = T>) -> (T, Option<CertificateRequest>) {
    REQUEST.scope(Cell::new(None), async { (attempt.await, REQUEST.with(Cell::take)) }).await
}

#[derive(Debug)]
struct Presenter(Option<Identity>);

impl ResolvesClientCert for Presenter {
    fn resolve(&self, issuers: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let issuers = issuers.iter().filter_map(|name| common_name(name)).collect();
        _ = REQUEST.try_with(|request| request.set(Some(CertificateRequest { issuers })));
        self.0.as_ref().map(|identity| identity.key.clone())
    }

    fn has_certs(&self) -> bool {
        self.0.is_some()
    }
}

/// The common name in a distinguished name. In DER it follows its OID, a tag and a length.
fn common_name(name: &[u8]) -> Option<String> {
    const OID: &[u8] = &[6, 3, 85, 4, 3];
    let [_tag, length, text @ ..] = &name[memchr::memmem::find(name, OID)? + OID.len()..] else {
        return None;
    };
    Some(String::from_utf8_lossy(text.get(..usize::from(*length))?).into_owned())
}

/// Trusts the system's CAs and `ca`, and presents `identity` when asked.
pub(crate) fn config(
    ca: Option<&Certificates>,
    identity: Option<&Identity>,
) -> Result<ClientConfig, rustls::Error> {
    let verifier = match ca {
        Some(ca) => Verifier::new_with_extra_roots(ca.0.clone(), provider())?,
        None => Verifier::new(provider())?,
    };
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_cert_resolver(Arc::new(Presenter(identity.cloned())));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(config)
}

/// The alerts with which servers refuse a client certificate, or the lack of one.
const REFUSALS: [Alert; 10] = [
    Alert::AccessDenied,
    Alert::BadCertificate,
    Alert::CertificateExpired,
    Alert::CertificateRequired,
    Alert::CertificateRevoked,
    Alert::CertificateUnknown,
    Alert::DecryptError,
    Alert::HandshakeFailure,
    Alert::UnknownCA,
    Alert::UnsupportedCertificate,
];

/// What is wrong with the peer's certificate, if that caused `error`.
pub(crate) fn distrust(error: &reqwest::Error) -> Option<Handshake> {
    chain(error).find_map(|mut cause| {
        // An I/O error's `source()` skips the error that it wraps.
        while let Some(inner) = cause.downcast_ref().and_then(std::io::Error::get_ref) {
            cause = inner;
        }
        match cause.downcast_ref::<rustls::Error>()? {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
                Some(Handshake::UnknownCa)
            }
            rustls::Error::InvalidCertificate(_) => Some(Handshake::InvalidCertificate),
            _ => None,
        }
    })
}

/// Whether an alert in [`REFUSALS`] caused `error`. HTTP/2 keeps only the text of an I/O error.
pub(crate) fn is_refusal(error: &reqwest::Error) -> bool {
    let refusals = REFUSALS.map(|alert| rustls::Error::AlertReceived(alert).to_string());
    chain(error).any(|cause| refusals.iter().any(|text| cause.to_string().contains(text)))
}
