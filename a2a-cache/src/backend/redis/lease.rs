//! Calls of `lease.lua`.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Script, ScriptInvocation};

use super::names::{self, Keys};
use crate::backend::contract::FAILURE_MEMORY;
use crate::backend::driver::{ClaimMode, LeaseId};
use crate::backend::{Claim, Release};
use crate::policy::Ttl;
use crate::redis::expiry;

pub(super) static LEASE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("lease.lua")));

#[derive(Clone, Copy)]
pub(super) enum Action<'a> {
    Claim(Duration, ClaimMode),
    Renew(Duration),
    Release(Release<'a>),
}

/// The stored entry with its guards, and then the lease.
pub(super) type ClaimReply = (Option<Vec<u8>>, Option<LeaseReply>);
type LeaseReply = (bool, u64, u64, u64);

/// The state of a lease, and its grant.
pub(super) fn claim_of((granted, age, failures, grant): LeaseReply) -> (Claim, u64) {
    (Claim { granted, age: Duration::from_millis(age), failures }, grant)
}

/// Declares every key that the action may create. While a cluster moves the slot, Redis then runs
/// it only on a node that has them all, so no key comes to be on both nodes.
pub(super) fn call(lease: &LeaseId, action: Action<'_>) -> ScriptInvocation<'static> {
    let LeaseId { slot, holder, grant } = lease;
    let keys = Keys::new(&slot.namespace, &slot.key);
    let (name, term) = match action {
        Action::Claim(term, _) => ("claim", term.into()),
        Action::Renew(term) => ("renew", term.into()),
        Action::Release(Release::Stored { keep, .. }) => ("store", keep),
        Action::Release(Release::Failed) => ("fail", FAILURE_MEMORY.into()),
        Action::Release(Release::Abandoned) => ("abandon", Ttl::Never),
    };
    let mut call = LEASE.key(keys.lease());
    call.arg(keys.guard("")).arg(name).arg(&**holder).arg(expiry(term));
    let guards = || names::guards(slot).iter().map(|guard| keys.guard(guard)).collect::<Vec<_>>();
    let grant = || grant.map(|grant| grant.to_string()).unwrap_or_default();
    match action {
        Action::Claim(_, mode) => call.key(keys.entry()).key(guards()).arg(match mode {
            ClaimMode::UnlessStored => "unless-stored",
            ClaimMode::AndRead => "and-read",
            ClaimMode::WithoutReading => "without-reading",
        }),
        Action::Renew(_) => call.key(guards()).arg(grant()),
        Action::Release(Release::Stored { entry, .. }) => {
            call.key(keys.entry()).arg(grant()).arg(entry)
        }
        Action::Release(Release::Failed | Release::Abandoned) => call.arg(""),
    };
    call
}
