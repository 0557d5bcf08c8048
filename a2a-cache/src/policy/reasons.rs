//! Why a call missed. None of these holds any text of the user's, which could be a payload.

/// Why a call ran its handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MissCause {
    /// This process knows of no answer for the key. An argument, the version or the code may differ.
    NewKey,
    /// The answer passed its TTL.
    Expired,
    /// An invalidation named the answer, or the run that made it.
    Invalidated,
    /// The answer was pushed out of memory, or the backend lost it.
    Evicted,
    /// The callers or readers of its last run all left before that ended.
    Abandoned,
    /// The last result was not stored.
    NotStorable(NotStorable),
    /// Memory does not hold the last result, and it was kept out of the backend.
    NotShareable(NotShareable),
    /// The stored entry is corrupt, of a newer format, or of another shape of its type.
    Unreadable,
    /// The backend could not be asked, or did not get the last result.
    BackendDown,
    /// The caller asked for a new answer.
    Refresh,
    /// The run that it waited for gave nothing to share.
    NothingShared,
    /// It gave up waiting for another's run.
    WaitedTooLong,
    /// It was called from within a run of the same key.
    Reentered,
    /// The arguments or tags make no key.
    NoKey(NoKey),
    /// The caller bypassed the cache, or a `CachedExecutor` left the request out.
    Bypassed,
    /// The cache is disabled.
    Disabled,
    /// Only because this is a dry run: the call would have hit, or joined an identical one.
    WouldHit,
    /// In a dry run, an enclosing call would have hit, so this one would not have been made.
    WithinWouldHit,
}

/// Why a call has no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NoKey {
    /// Its arguments pass the size limit.
    #[error("it is larger than the size limit")]
    TooLarge,
    /// Its arguments pass the depth limit.
    #[error("it is nested deeper than the depth limit")]
    TooDeep,
    /// An argument failed or panicked as it was written.
    #[error("it failed to serialize")]
    Unserializable,
    /// Its tags pass their limits.
    #[error("it has too many tags, or one that is too long")]
    Tags,
}

/// Why a result was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotStorable {
    /// It is an `Err`.
    #[error("it is an error")]
    IsErr,
    /// It is `None`.
    #[error("it is `None`")]
    IsNone,
    /// It is an A2A task that has not completed.
    #[error("it is a task that has not completed")]
    Unfinished,
    /// It is a stream that ended before `complete_if` accepted an item.
    #[error("its stream ended before `complete_if` accepted an item")]
    Incomplete,
    /// `cache_if` turned it down.
    #[error("`cache_if` turned it down")]
    CacheIf,
    /// The run called `do_not_cache`, was canceled, or used an answer that was stale or was kept out.
    #[error("its run, a cancel or an answer that it used kept it out")]
    DoNotCache,
    /// It shows an id or a credential of the request that made it.
    #[error("it shows an id or a credential of its request")]
    ShowsIds,
    /// An agent's answer is in a form that a hit could not repeat.
    #[error("it is in a form that a hit could not repeat")]
    UnknownFields,
    /// An agent's answer has no text, data or file.
    #[error("it has no text, data or file")]
    Empty,
    /// It has a file whose URL has a query, and its run set no TTL.
    #[error("it has a file URL with a query, which may expire, and its run set no `ttl`")]
    ExpiringLink,
    /// The agent's reply says `Cache-Control: no-store`.
    #[error("its reply says `Cache-Control: no-store`")]
    NoStore,
    /// The agent's reply says `Cache-Control: private`.
    #[error("its reply says `Cache-Control: private`")]
    Private,
    /// The `Vary` of the agent's reply names a header that is not in the key.
    #[error("the `Vary` of its reply names a header that is not in the key")]
    Varies,
    /// The agent's reply sets a cookie.
    #[error("its reply sets a cookie")]
    SetsCookie,
    /// It has no time left, by its reply's `Cache-Control`, `Expires` or `Age`, or by an answer that it used.
    #[error("it has no time left, by its reply's headers or by an answer that it used")]
    Stale,
    /// It passes the size limit.
    #[error("it is larger than the size limit")]
    TooLarge,
    /// It passes the depth limit.
    #[error("it is nested deeper than the depth limit")]
    TooDeep,
    /// Its `Serialize` failed or panicked.
    #[error("it failed to serialize")]
    Unserializable,
    /// Its tags, with those that it inherited, pass their limits.
    #[error("it has too many tags, or one that is too long")]
    Tags,
    /// It is larger than all the memory that the cache may use.
    #[error("it is larger than the memory bound")]
    NoRoom,
}

impl NotStorable {
    /// Whether the cache failed to store a result that should have been stored.
    pub(crate) fn is_a_fault(self) -> bool {
        matches!(self, Self::TooLarge | Self::TooDeep | Self::Unserializable | Self::Tags)
    }

    /// Whether an agent answered, and the cache chose not to repeat the answer.
    pub(crate) fn is_a_precaution(self) -> bool {
        matches!(
            self,
            Self::ShowsIds
                | Self::UnknownFields
                | Self::Empty
                | Self::ExpiringLink
                | Self::NoStore
                | Self::Private
                | Self::Varies
                | Self::SetsCookie
                | Self::Stale
        )
    }
}

/// Why a result stays in the process that computed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NotShareable {
    /// It would come back from JSON changed.
    #[error("it would not come back from JSON as it is")]
    Lossy,
    /// No trait of its type can show that it comes back from JSON unchanged.
    #[error(
        "nothing shows that it would come back from JSON as it is; derive `PartialEq` or `Debug` \
         for it, and have that as a bound on a type parameter"
    )]
    Unverified,
    /// Its handler is or takes a closure, which other processes can't tell from another.
    #[error("its handler is or takes a closure, which has no name outside this process")]
    Anonymous,
}
