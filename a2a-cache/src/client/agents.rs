//! The agents that a card lists, and the endpoint to call one of them on.

use a2a::AgentCard;
use a2a_cache_client::{Endpoint, Error, ErrorKind, Extensions, resolve_url};
use url::Url;

use super::config::KnownPeer;
use crate::exchange::deploy::Deploy;

/// The name of the agent that has no tenant.
const DEFAULT: &str = "default";

/// A card, with its usable interfaces named by agent.
pub(super) struct Listing {
    pub card: std::sync::Arc<AgentCard>,
    pub deploy: Deploy,
    endpoints: Vec<(String, Endpoint)>,
}

/// What an endpoint is wanted for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    NewWork,
    ExistingTask,
}

impl Listing {
    /// An agent is named by its tenant. Where a card has one binding of one tenant at several URLs,
    /// these may hold different tasks, so the later ones are named `tenant#2` and so on.
    pub(super) fn new(card: AgentCard, peer_url: &Url, before: Option<&Deploy>) -> Self {
        let extensions = Extensions::required_by(&card);
        let mut endpoints = Vec::<(String, Endpoint)>::new();
        for endpoint in card.supported_interfaces.iter().filter_map(|it| Endpoint::of(it, peer_url))
        {
            let alike = endpoints
                .iter()
                .filter(|(_, e)| e.tenant == endpoint.tenant && e.binding == endpoint.binding);
            if alike.clone().all(|(_, earlier)| earlier.url != endpoint.url) {
                let tenant = endpoint.tenant.as_deref().unwrap_or(DEFAULT);
                let mut name = match alike.count() {
                    0 => tenant.to_owned(),
                    earlier => format!("{tenant}#{}", earlier + 1),
                };
                // A tenant may itself be called `default` or `a#2`. If two agents would then have one
                // name, the second is `name'`.
                while endpoints
                    .iter()
                    .any(|(taken, e)| *taken == name && e.tenant != endpoint.tenant)
                {
                    name.push('\'');
                }
                endpoints.push((name, Endpoint { extensions: extensions.clone(), ..endpoint }));
            }
        }
        Self { deploy: Deploy::new(serde_json::json!(card), before), card: card.into(), endpoints }
    }

    pub(super) fn agents(&self) -> Vec<String> {
        let mut names: Vec<_> = self.endpoints.iter().map(|(name, _)| name.clone()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// The agent's name and endpoint. Fails if the card has several agents and none is named.
    pub(super) fn choose(
        &self,
        peer: &KnownPeer,
        agent: Option<&str>,
        purpose: Purpose,
    ) -> Result<(String, Endpoint), Error> {
        let error = |kind| Error::new(&peer.config.name, kind);
        let Some((first_name, first)) = self.endpoints.first() else {
            let interfaces = self.card.supported_interfaces.iter();
            let offered = interfaces
                .map(|i| format!("{} {} at {}", i.protocol_binding, i.protocol_version, i.url));
            return Err(error(ErrorKind::NoUsableInterface { offered: offered.collect() }));
        };
        let is_only_choice = self.endpoints.iter().all(|(name, endpoint)| match purpose {
            Purpose::NewWork => endpoint.tenant == first.tenant,
            Purpose::ExistingTask => name == first_name,
        });
        let agent = agent.or(is_only_choice.then_some(first_name));
        let of_agent = self.endpoints.iter().filter(|(name, _)| Some(name.as_str()) == agent);
        let of_agent = of_agent.map(|(name, endpoint)| (name, reachable(endpoint, peer)));
        // Of endpoints that are equally good, the card's first is chosen.
        let best = of_agent.min_by_key(|(_, endpoint)| {
            let is_unwanted = peer.config.binding.is_some_and(|wanted| wanted != endpoint.binding);
            (!peer.trusts(&endpoint.url), is_unwanted, endpoint.binding.version() == "0.3")
        });
        match best {
            Some((name, endpoint)) if peer.trusts(&endpoint.url) => Ok((name.clone(), endpoint)),
            Some((_, endpoint)) => Err(error(ErrorKind::UntrustedOrigin)
                .with_detail(endpoint.url.origin().ascii_serialization())),
            None => Err(error(ErrorKind::WhichAgent { candidates: self.agents() })),
        }
    }
}

/// `endpoint` at the URL that it stands for. An origin that the peer trusts is taken as written.
fn reachable(endpoint: &Endpoint, peer: &KnownPeer) -> Endpoint {
    let mut endpoint = endpoint.clone();
    if !peer.trusts(&endpoint.url)
        && let Some(url) = resolve_url(&peer.address.url, endpoint.url.as_str())
    {
        endpoint.url = url;
    }
    endpoint
}
