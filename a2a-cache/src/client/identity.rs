//! Who a call is made as: the headers for one call, and what keeps callers' cards and answers apart.

use std::fmt;

use a2a_cache_client::{Access, Error, ErrorKind};
use http::header::{AUTHORIZATION, HeaderValue};
use sha2::{Digest, Sha256};
use url::Url;

use super::config::extra_header_name;
use crate::exchange::headers::{Treatment, may_be_secret};
use crate::util::digest::hex_digest;

/// Extra headers for one call, as they were given.
#[derive(Clone, Default)]
pub(super) struct CallHeaders(pub Vec<(String, String)>);

/// Leaves out the values, which may be secret.
impl fmt::Debug for CallHeaders {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(name, _)| name)).finish()
    }
}

impl CallHeaders {
    /// Adds these to the peer's own. A send that may be stored leaves out those that an executor would
    /// hide from such a run, since they are not in its key and could still change its answer.
    pub(super) fn add_to(&self, access: &mut Access, may_be_stored: bool) -> Result<(), Error> {
        let invalid = |why| Error::new(&access.peer, ErrorKind::InvalidRequest(why));
        for (name, text) in &self.0 {
            let is_credential = |name: &_| match &access.credential {
                Some((credential, _)) => credential == name,
                None => access.tokens.is_some() && AUTHORIZATION == name,
            };
            let name = extra_header_name(name).filter(|name| !is_credential(name));
            let name = name.ok_or_else(|| {
                invalid("a header's name must be valid, and not one that the client sets itself")
            })?;
            let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii());
            let mut value =
                value.ok_or_else(|| invalid("a header must be one line of ASCII text"))?;
            value.set_sensitive(may_be_secret(name.as_str()));
            if !may_be_stored || Treatment::of(name.as_str(), &[text]) != Treatment::Hidden {
                access.headers.insert(name, value);
            }
        }
        Ok(())
    }
}

/// What tells a caller of `url` apart, if anything. This is in the keys of cached sends, where a caller that has
/// only a fixed credential is that header's name and a digest of its value.
pub(super) fn of<'a>(access: &'a Access, url: &Url) -> Option<(&'a str, String)> {
    let credential = access.credential.as_ref();
    let credential =
        credential.map(|(name, value)| (name.as_str(), hex::encode(Sha256::digest(value))));
    let headers = access
        .headers
        .iter()
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    // A call's hidden headers are gone by now. Configured ones are sent, and so are in the key.
    let mut parts: Vec<_> = headers
        .filter(|(name, value)| Treatment::of(name, &[value]) != Treatment::ShownOnly)
        .collect();
    // No header's name has a colon.
    parts.extend(access.tokens.as_ref().map(|tokens| (":tokens", tokens.identity.as_str())));
    let network = access.network.identity(url);
    parts.extend(network.as_deref().map(|network| (":network", network)));
    if parts.is_empty() {
        return credential;
    }
    parts.extend(credential.as_ref().map(|(name, digest)| (*name, digest.as_str())));
    parts.sort_unstable();
    let parts: Vec<_> = parts.into_iter().flat_map(<[_; 2]>::from).collect();
    Some((":identity", hex_digest(&parts)))
}
