//! Calls of `lease.lua`.

use std::sync::LazyLock;
use std::time::Duration;

use redis::{Script, ScriptInvocation};

use super::names::{self, Keys};
use crate::backend::Slot;
use crate::backend::contract::FAILURE_MEMORY;
use crate::policy::Ttl;
use crate::redis::expiry;

static LEASE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lease.lua")));

#[derive(Clone, Copy)]
pub(super) enum Action<'a> {
    Claim(Duration),
    Renew(Duration),
    Store(&'a [u8], Ttl),
    Fail,
    Abandon,
}

/// Declares every key that the action may create. While a cluster moves the slot, Redis then runs
/// it only on a node that has them all, so no key comes to be on both nodes.
pub(super) fn call(slot: &Slot, holder: &str, action: Action<'_>) -> ScriptInvocation<'static> {
    let keys = Keys::new(&slot.namespace, &slot.key);
    let (name, term) = match action {
        Action::Claim(term) => ("claim", term.into()),
        Action::Renew(term) => ("renew", term.into()),
        Action::Store(_, keep) => ("store", keep),
        Action::Fail => ("fail", FAILURE_MEMORY.into()),
        Action::Abandon => ("abandon", Ttl::Never),
    };
    let mut call = LEASE.key(keys.lease());
    call.arg(keys.guard("")).arg(name).arg(holder).arg(expiry(term));
    match action {
        Action::Claim(_) | Action::Renew(_) => {
            for guard in names::guards(slot) {
                call.key(keys.guard(&guard));
            }
        }
        Action::Store(entry, _) => _ = call.key(keys.entry()).arg(entry),
        Action::Fail | Action::Abandon => {}
    }
    call
}
