//! `a2a_discover`.

use std::sync::Arc;

use a2a_cache_client::ErrorKind;
use futures_util::future::join_all;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ToolError;
use super::output::Budget;
use crate::client::A2aHttpClient;
use crate::client::agents::{Listing, Purpose};

/// With less room than this for each peer, the later ones are left out.
const MIN_PEER_BYTES: usize = 512;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Arguments {
    /// List only the peers that have all of these tags. Leave it out to list all peers.
    tags: Option<Vec<String>>,
}

pub(super) async fn run(
    client: &A2aHttpClient,
    arguments: Arguments,
    max_bytes: usize,
) -> Result<Value, ToolError> {
    let (config, wanted) = (client.snapshot(), arguments.tags.unwrap_or_default());
    let has =
        |tags: &[String], tag: &str| tags.iter().any(|own| own.eq_ignore_ascii_case(tag.trim()));
    let mut peers: Vec<_> = config
        .peers
        .iter()
        .filter(|peer| wanted.iter().all(|tag| has(&peer.config.tags, tag)))
        .collect();
    let mut was_cut = peers.drain((max_bytes / MIN_PEER_BYTES).min(peers.len())..).count() > 0;

    let listings =
        join_all(peers.iter().map(|peer| async { client.peer(&peer.config.name).listing().await }))
            .await;
    let mut shown = Vec::new();
    for (peer, listing) in peers.iter().zip(listings) {
        // Each has a share, so that one long card can't crowd out the rest.
        let share = (max_bytes / peers.len()).saturating_sub(MIN_PEER_BYTES / 2);
        let mut budget = Budget::quoting(client, &peer.config.name, share);
        let usable = |listing: Arc<Listing>| match listing.choose(peer, None, Purpose::NewWork) {
            Err(error) if !matches!(error.kind(), ErrorKind::WhichAgent { .. }) => Err(error),
            _ => Ok(listing),
        };
        let listing = listing.and_then(usable);
        let mut entry = json!({"peer": peer.config.name, "tags": peer.config.tags, "available": listing.is_ok()});
        match listing {
            Ok(listing) => entry["untrusted"] = card(&listing, &mut budget),
            Err(error) => {
                let status =
                    error.status().map(|status| format!(" (HTTP {status})")).unwrap_or_default();
                entry["error"] = format!("{}{status}", error.kind()).into();
            }
        }
        was_cut |= budget.was_cut;
        shown.push(entry);
    }

    let mut output = json!({"peers": shown});
    if peers.is_empty() {
        let tags: std::collections::BTreeSet<_> =
            config.peers.iter().flat_map(|peer| &peer.config.tags).collect();
        output["known_tags"] = json!(tags);
    }
    if was_cut {
        output["truncated"] = true.into();
    }
    Ok(output)
}

fn card(listing: &Listing, budget: &mut Budget) -> Value {
    let (card, agents) = (&listing.card, listing.agents());
    let mut shown = json!({"name": budget.excerpt(&card.name, 128), "description": budget.excerpt(&card.description, 1024)});
    if agents.len() > 1 {
        shown["agents"] = budget.list(agents, |budget, agent| budget.text(&agent).into()).into();
    }
    let skills = budget.list(&card.skills, |budget, skill| {
        let name = if skill.name.is_empty() { &skill.id } else { &skill.name };
        json!({
            "name": budget.excerpt(name, 128),
            "description": budget.excerpt(&skill.description, 1024),
            "tags": budget.excerpt(&skill.tags.join(", "), 256),
        })
    });
    shown["skills"] = skills.into();
    shown
}
