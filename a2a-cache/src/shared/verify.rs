//! Whether the answers that a run used are still valid, as far as their backends know.
//!
//! A token shows the invalidations that this process has heard of, and the log shows the rest. Neither
//! says whether another process's invalidation came before the answer or after it. That is settled
//! by asking the backend whether it still holds that very answer.

use std::sync::Arc;
use std::time::SystemTime;

use super::{Dispatch, SharedTier};
use crate::backend::{BackendError, Caller, Slot};
use crate::memory::InvalidationToken;
use crate::policy::{Target, built_on};
use crate::util::sync::Unpoison;

/// What a result rests on, as known when its run ends.
pub(crate) struct Provenance {
    /// The run's token, with the tags that the call and its handler gave it.
    pub declared: Arc<InvalidationToken>,
    /// Those tags and the inherited ones, sorted.
    pub tags: Vec<String>,
    pub used: Vec<Dependency>,
}

/// An answer that a run used.
#[derive(Clone)]
pub(crate) struct Dependency {
    pub token: Arc<InvalidationToken>,
    /// The shared tier of the manager that issued the token.
    pub tier: Option<Arc<SharedTier>>,
    /// If not, the token only stands in for its tags, and its key means nothing.
    pub is_answer: bool,
    pub allows: Allowance,
}

/// What a used answer allows the answer that is built on it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Allowance {
    /// When it expires, unless it has a TTL of its own.
    pub expires: Option<SystemTime>,
    /// Whether it is not to be stored at all.
    pub is_kept_out: bool,
}

impl Allowance {
    pub(crate) const KEPT_OUT: Self = Self { expires: None, is_kept_out: true };

    pub(crate) fn until(expires: Option<SystemTime>) -> Self {
        Self { expires, is_kept_out: false }
    }

    pub(crate) fn restrict(&mut self, other: Self) {
        self.expires = self.expires.into_iter().chain(other.expires).min();
        self.is_kept_out |= other.is_kept_out;
    }
}

impl Dependency {
    /// One of the same manager, for the tags of `token`.
    pub(crate) fn standing_in(&self, token: Arc<InvalidationToken>) -> Self {
        Self { token, tier: self.tier.clone(), is_answer: false, allows: Allowance::default() }
    }

    /// The tags of an answer that is built on it.
    pub(crate) fn tags(&self) -> impl Iterator<Item = String> {
        let own = self.is_answer.then(|| built_on::answer(&self.token.key.name));
        self.token.tags.iter().cloned().chain(own.into_iter().flatten())
    }
}

/// The run's lease must have the answers' tags already, so that a later invalidation voids it.
pub(super) async fn are_valid(
    used: &[Dependency],
    dispatch: &Dispatch,
) -> Result<bool, BackendError> {
    let mut rest: Vec<_> = used.iter().collect();
    while let Some(&first) = rest.first() {
        let same_manager = rest.extract_if(.., |other| other.token.has_same_manager(&first.token));
        let tokens: Vec<_> = same_manager.map(|answer| &*answer.token).collect();
        let valid = match &first.tier {
            Some(tier) => tier.vouches_for(&tokens, dispatch).await?,
            None => !tokens.iter().any(|token| token.is_revoked()),
        };
        if !valid {
            return Ok(false);
        }
    }
    Ok(true)
}

impl SharedTier {
    async fn vouches_for(
        &self,
        tokens: &[&InvalidationToken],
        dispatch: &Dispatch,
    ) -> Result<bool, BackendError> {
        let unheard = self.unheard(dispatch).await?;
        for token in tokens {
            let is_doubtful =
                unheard.iter().any(|target| token.is_named_by(target)) || token.is_revoked();
            if is_doubtful && !self.holds_answer_of(token).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The invalidations that have not revoked tokens here. Look at the tokens afterwards, and each
    /// invalidation shows in one or the other.
    pub(super) async fn unheard(&self, dispatch: &Dispatch) -> Result<Vec<Target>, BackendError> {
        let cursor = self.cursor.lock().unpoison().clone();
        self.unheard_since(cursor.as_deref(), dispatch).await
    }

    /// Other processes' invalidations since `cursor`, and those of ours that have yet to revoke tokens here.
    pub(super) async fn unheard_since(
        &self,
        cursor: Option<&str>,
        dispatch: &Dispatch,
    ) -> Result<Vec<Target>, BackendError> {
        let Some(cursor) = cursor else { return Ok(vec![Target::All]) };
        let changes = dispatch.changes(self, cursor).await?;
        let Some(logged) = changes.invalidations else { return Ok(vec![Target::All]) };
        let theirs = logged.into_iter().filter(|invalidation| !self.has_made(invalidation));
        let ours = self.unsent.lock().unpoison().on_their_way();
        Ok(theirs.map(|invalidation| invalidation.target).chain(ours).collect())
    }

    async fn holds_answer_of(&self, token: &InvalidationToken) -> Result<bool, BackendError> {
        let slot = Slot {
            namespace: self.namespace.clone(),
            key: token.key.name.clone(),
            tags: token.tags.to_vec(),
        };
        let record = self.request_one(self.driver.get(&[Arc::new(slot)], Caller::Task)).await?;
        Ok(record.is_some_and(|record| token.has_record(&record)))
    }
}
