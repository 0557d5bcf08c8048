//! The endpoints that the agent's cards name. A send to any other path may be for another agent.

use std::collections::BTreeSet;
use std::sync::RwLock;

use a2a_cache::command::util::Unpoison;
use a2a_cache_client::Binding;

use crate::gateway::dialect::A2aRequest;

const MAX_ENDPOINTS: usize = 2000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Endpoint {
    /// It has no slash at its end.
    pub path: String,
    query: Vec<String>,
    tenant: Option<String>,
}

/// Those of all its cards so far: each version of the protocol may get a card of its own.
#[derive(Default)]
pub(crate) struct Endpoints(RwLock<BTreeSet<Endpoint>>);

impl Endpoint {
    pub(crate) fn new(path: &str, query: Option<&str>, tenant: Option<&str>) -> Self {
        Self {
            path: path.trim_end_matches('/').to_owned(),
            query: query.into_iter().flat_map(|query| query.split('&')).map(String::from).collect(),
            tenant: tenant.filter(|tenant| !tenant.is_empty()).map(String::from),
        }
    }

    fn has(&self, request: &A2aRequest) -> bool {
        let path = request.path().trim_end_matches('/');
        let is_at = |path: &str| path == self.path || self.is_tenants(path);
        let is_at = match request.binding {
            Binding::HttpJson03 => is_at(path) || path.strip_suffix("/v1").is_some_and(is_at),
            Binding::HttpJson => is_at(path),
            _ => path == self.path,
        };
        is_at
            && self.query.iter().all(|pair| request.endpoint.split(['?', '&']).any(|it| it == pair))
    }

    /// The tenant follows the interface's path. Python's SDK puts it first.
    fn is_tenants(&self, path: &str) -> bool {
        let rest = path.strip_prefix(&self.path).into_iter().chain(path.strip_suffix(&self.path));
        rest.filter_map(|rest| rest.strip_prefix('/'))
            .any(|rest| Some(rest) == self.tenant.as_deref())
    }
}

impl Endpoints {
    pub(crate) fn add(&self, endpoints: Vec<Endpoint>) {
        let mut known = self.0.write().unpoison();
        if known.len() + endpoints.len() > MAX_ENDPOINTS {
            known.clear();
        }
        known.extend(endpoints.into_iter().take(MAX_ENDPOINTS));
    }

    pub(crate) fn has(&self, request: &A2aRequest) -> bool {
        self.0.read().unpoison().iter().any(|endpoint| endpoint.has(request))
    }
}
