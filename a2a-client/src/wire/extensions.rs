//! The extensions that every call to an endpoint names.

use std::sync::Arc;

use a2a::AgentCard;

/// Routes keep a card's extensions, so a peer must not be able to make them large.
const MAX_REQUIRED_BYTES: usize = 4096;

/// The URIs of extensions, sorted and without repeats. It is cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extensions(Arc<[String]>);

impl Extensions {
    /// Whether `uri` can be one item of the header's list.
    #[must_use]
    pub fn is_uri(uri: &str) -> bool {
        !uri.is_empty() && uri.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',')
    }

    /// Those that `card` marks as required.
    #[must_use]
    pub fn required_by(card: &AgentCard) -> Self {
        let declared = card.capabilities.extensions.iter().flatten();
        let required = declared.filter(|it| it.required == Some(true) && Self::is_uri(&it.uri));
        let mut bytes = 0;
        Self::default().and(required.map(|it| &it.uri).take_while(|uri| {
            bytes += uri.len();
            bytes <= MAX_REQUIRED_BYTES
        }))
    }

    /// These and `more`.
    #[must_use]
    pub fn and<'a>(self, more: impl IntoIterator<Item = &'a String>) -> Self {
        let mut uris: Vec<_> = more.into_iter().cloned().collect();
        if uris.is_empty() {
            return self;
        }
        uris.extend_from_slice(&self.0);
        uris.sort_unstable();
        uris.dedup();
        Self(uris.into())
    }

    /// Those that `named` lacks.
    #[must_use]
    pub fn besides(&self, named: &[String]) -> Vec<String> {
        self.0.iter().filter(|uri| !named.contains(uri)).cloned().collect()
    }
}
