//! The settings of an OAuth client.

use std::collections::BTreeMap;
use std::fmt;

use a2a_cache_client::ClientAuth;
use serde::Deserialize;

use super::Secret;

/// An OAuth 2 client, for the client credentials grant.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct OAuth {
    /// The token endpoint.
    pub token_url: String,
    /// The client's id: a literal, or `${VAR}`.
    pub client_id: Secret,
    /// The client's secret, likewise.
    pub client_secret: Secret,
    /// The scopes to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Further fields of the request, such as `audience` or `resource`.
    #[serde(default)]
    pub params: BTreeMap<String, String>,
    /// How the id and the secret are sent.
    #[serde(default)]
    pub client_auth: ClientAuth,
}

impl OAuth {
    /// A client that asks for no scope.
    pub fn new(
        token_url: impl Into<String>,
        client_id: impl Into<Secret>,
        client_secret: impl Into<Secret>,
    ) -> Self {
        let (scopes, params, client_auth) = Default::default();
        let (client_id, client_secret) = (client_id.into(), client_secret.into());
        Self { token_url: token_url.into(), client_id, client_secret, scopes, params, client_auth }
    }

    /// Adds a scope.
    #[must_use]
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scopes.push(scope.into());
        self
    }
}

/// Leaves out the URL, which is not yet checked to be free of passwords.
impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth").field("scopes", &self.scopes).finish_non_exhaustive()
    }
}
