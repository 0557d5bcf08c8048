//! Context ids that encode their owner, so that ownership needs no storage and never expires.
//!
//! An id is a random number, a check of that number and the agent, and a check of both and the caller.
//! The checks need no secret key, because a forged id of another caller's would be refused to its forger.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::server::tasks::owner::Owner;
use crate::util::ids::unique_id;

/// These make 36 characters, the length of a UUID, which is all that some SDKs' tables have room for.
const RANDOM_BYTES: usize = 12;
const AGENT_BYTES: usize = 4;
const CALLER_BYTES: usize = 11;

/// Where a context id came from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    MintedForCaller,
    MintedForAnother,
    /// A caller chose it, or another agent minted it.
    Elsewhere,
}

fn with_checks(random: &[u8], owner: &Owner) -> Vec<u8> {
    let check = |text: &str| Sha256::new().chain_update(random).chain_update(text).finalize();
    let (agent, caller) = (check(owner.agent.as_str()), check(&format!("/{}", owner.label())));
    [random, &agent[..AGENT_BYTES], &caller[..CALLER_BYTES]].concat()
}

pub(super) fn mint(owner: &Owner) -> String {
    URL_SAFE_NO_PAD.encode(with_checks(&Sha256::digest(unique_id())[..RANDOM_BYTES], owner))
}

pub(super) fn origin(context_id: &str, caller: &Owner) -> Origin {
    let mut id = [0; RANDOM_BYTES + AGENT_BYTES + CALLER_BYTES];
    if URL_SAFE_NO_PAD.decode_slice(context_id, &mut id) != Ok(id.len()) {
        return Origin::Elsewhere;
    }
    match with_checks(&id[..RANDOM_BYTES], caller) {
        own if own == id => Origin::MintedForCaller,
        own if own.starts_with(&id[..RANDOM_BYTES + AGENT_BYTES]) => Origin::MintedForAnother,
        _ => Origin::Elsewhere,
    }
}
