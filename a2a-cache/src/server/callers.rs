//! Who is calling, and so whose a task is.

use std::fmt;
use std::sync::Arc;

use a2a::A2AError;
use a2a_server::{ServiceParams, User};

use super::tasks::owner::Owner;
use crate::util::digest::hex_digest;

type Identify = dyn Fn(&ServiceParams) -> Option<String> + Send + Sync;

/// How callers are told apart. A task exists only for the caller and tenant that created it.
#[derive(Clone)]
pub struct Callers {
    /// `None` if all are anonymous.
    identify: Option<Arc<Identify>>,
    admits_anonymous: bool,
}

/// The caller of one request.
pub(super) struct Caller {
    pub owner: Owner,
    pub user: Option<User>,
    /// Whether it was let in by [`Callers::or_anonymous`].
    pub is_guest: bool,
}

pub(super) fn name_of_token(token: &str) -> String {
    hex_digest(&[token.trim()])
}

impl Callers {
    /// Callers are not told apart: whoever reaches the agent can see all the tasks of a tenant.
    #[must_use]
    pub fn anonymous() -> Self {
        Self { identify: None, admits_anonymous: true }
    }

    /// Identifies a caller from the request's headers, whose names are lowercase. A request for
    /// which `identify` gives `None` or an empty name is refused.
    pub fn by(identify: impl Fn(&ServiceParams) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { identify: Some(Arc::new(identify)), admits_anonymous: false }
    }

    /// Each bearer token is a caller, named by its digest. Tokens are told apart, not verified, and
    /// a caller who changes token loses sight of its tasks.
    #[must_use]
    pub fn by_bearer_token() -> Self {
        Self::by(|headers| {
            let [authorization] = headers.get("authorization")?.as_slice() else { return None };
            let (scheme, token) = authorization.trim().split_once(' ')?;
            scheme.eq_ignore_ascii_case("bearer").then(|| name_of_token(token))
        })
    }

    /// Lets in the callers that are not identified, in place of refusing them. They can't be told
    /// apart, so each can use any of their tasks whose id it knows, and list only a context that the
    /// agent minted.
    #[must_use]
    pub fn or_anonymous(mut self) -> Self {
        self.admits_anonymous = true;
        self
    }

    pub(super) fn identify(
        &self,
        headers: &ServiceParams,
        tenant: Option<&str>,
    ) -> Result<Caller, A2AError> {
        let name = self
            .identify
            .as_ref()
            .and_then(|identify| identify(headers))
            .filter(|name| !name.is_empty());
        if name.is_none() && !self.admits_anonymous {
            return Err(A2AError::invalid_request(
                "the caller is not identified; send credentials",
            ));
        }
        let is_guest = name.is_none() && self.identify.is_some();
        let caller = match [name.as_deref().unwrap_or_default(), tenant.unwrap_or_default()] {
            ["", ""] if self.identify.is_none() => String::new(),
            parts => hex_digest(&parts),
        };
        let owner = Owner { caller, ..Owner::default() };
        Ok(Caller { owner, user: name.map(User::authenticated), is_guest })
    }
}

impl fmt::Debug for Callers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callers")
            .field("admits_anonymous", &self.admits_anonymous)
            .finish_non_exhaustive()
    }
}
