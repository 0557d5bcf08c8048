//! Who is computing an answer. Each lease is a file that git does not see.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::files::{self, Writer};
use super::{ms_after, now_ms};
use crate::backend::contract::FAILURE_MEMORY;
use crate::backend::{BackendError, Claim, Release, Slot};
use crate::policy::{Target, tags};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Lease {
    namespace: String,
    agent: String,
    digest: String,
    pub tags: Vec<String>,
    /// `None` while it only remembers `failures`.
    holder: Option<String>,
    failures: u64,
    since_ms: u64,
    until_ms: u64,
}

impl Lease {
    /// The slot's lease, which may be held by nobody.
    pub(super) fn read(writer: &Writer, slot: &Slot) -> Result<Self, BackendError> {
        Ok(Self::unexpired(&writer.layout.lease(slot))?.unwrap_or_else(|| Self {
            namespace: slot.namespace.to_string(),
            agent: slot.key.agent().to_owned(),
            digest: slot.key.digest(),
            ..Self::default()
        }))
    }

    fn unexpired(path: &Path) -> Result<Option<Self>, BackendError> {
        let lease = files::read(path)?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(lease.filter(|lease: &Self| now_ms() < lease.until_ms))
    }

    pub(super) fn write(&self, writer: &Writer, slot: &Slot) -> Result<(), BackendError> {
        let path = writer.layout.lease(slot);
        if self.holder.is_none() && self.failures == 0 {
            writer.remove(&path)
        } else {
            writer.write(&path, &files::to_json(self)?)
        }
    }

    pub(super) fn is_held_by(&self, holder: &str) -> bool {
        self.holder.as_deref() == Some(holder)
    }

    pub(super) fn claim(&mut self, holder: &str, tags: &[String], term: Duration) -> Claim {
        if self.holder.is_none() {
            (self.holder, self.since_ms) = (Some(holder.to_owned()), now_ms());
        }
        let granted = self.is_held_by(holder);
        if granted {
            self.renew(tags, term);
        }
        let age = Duration::from_millis(now_ms().saturating_sub(self.since_ms));
        Claim { granted, age, failures: self.failures }
    }

    pub(super) fn renew(&mut self, added: &[String], term: Duration) {
        self.tags.extend_from_slice(added);
        tags::normalize(&mut self.tags);
        self.until_ms = ms_after(term);
    }

    pub(super) fn end(&mut self, release: Release<'_>) {
        self.failures = match release {
            Release::Stored { .. } => 0,
            Release::Failed => self.failures.saturating_add(1),
            Release::Abandoned => self.failures,
        };
        (self.holder, self.until_ms) = (None, ms_after(FAILURE_MEMORY));
        self.tags.clear();
    }

    pub(super) fn is_named_by(&self, namespace: &str, target: &Target) -> bool {
        self.namespace == namespace
            && match target {
                Target::Key(key) => self.agent == key.agent() && self.digest == key.digest(),
                Target::Tag(tag) => self.tags.contains(tag),
                Target::Agent(agent) => self.agent == *agent,
                Target::All => true,
            }
    }
}

/// Removes the leases that are void, and those that have expired.
pub(super) fn remove_where(
    writer: &Writer,
    is_void: impl Fn(&Lease) -> bool,
) -> Result<(), BackendError> {
    for path in files::list(&writer.layout.leases())? {
        if Lease::unexpired(&path)?.as_ref().is_none_or(&is_void) {
            writer.remove(&path)?;
        }
    }
    Ok(())
}
