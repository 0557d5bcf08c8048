//! Bearer tokens that expire: where they come from, and when they are renewed.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reqwest::header::HeaderValue;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::{Instant, timeout};

use crate::{Access, Cause, ClientCredentials, Error, ErrorKind, Http};

/// A token is renewed this long before it expires, or with a quarter of its life left if that is later.
const MARGIN: Duration = Duration::from_mins(1);
/// The longest that a call waits to renew a token that is still valid.
const EARLY_RENEWAL_TIMEOUT: Duration = Duration::from_secs(3);
/// After a failed renewal, a token that is still valid serves for this long without another try.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A peer that refuses a new token too causes no other renewal for this long.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(30);
/// How many of the latest tokens are masked in what a peer says.
const MASKED_TOKENS: usize = 16;

/// A bearer token. Its `Debug` output does not show it.
#[derive(Clone, Debug)]
pub struct Token {
    secret: SecretString,
    lifetime: Option<Duration>,
}

impl Token {
    /// A token that is used until a peer refuses it.
    pub fn new(token: impl Into<String>) -> Self {
        Self { secret: token.into().trim().into(), lifetime: None }
    }

    /// Has it renewed before `lifetime` is over.
    #[must_use]
    pub fn expires_in(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }
}

/// The future of [`TokenSource::token`].
pub type TokenFuture<'a> = Pin<
    Box<dyn Future<Output = Result<Token, Box<dyn std::error::Error + Send + Sync>>> + Send + 'a>,
>;

/// A source of bearer tokens, such as a cloud's SDK or a file that is rotated.
pub trait TokenSource: Send + Sync + 'static {
    /// Whom the tokens stand for, such as a service account and its scopes. Cached sends and cards are
    /// shared by all sources with one identity, so it must differ wherever their rights do.
    fn identity(&self) -> String;

    /// A new token. One call is made at a time, and all who need a token share its result.
    fn token(&self) -> TokenFuture<'_>;
}

impl fmt::Debug for dyn TokenSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenSource")
    }
}

/// Where tokens come from.
#[derive(Clone, Debug)]
pub enum Issuer {
    /// An OAuth 2 token endpoint.
    OAuth(Box<ClientCredentials>),
    /// The user's own code.
    Source(Arc<dyn TokenSource>),
}

/// The tokens for one call.
#[derive(Clone, Debug)]
pub struct Tokens {
    /// Where new ones come from.
    pub issuer: Issuer,
    /// A digest of whom they stand for.
    pub identity: String,
    /// The current one, which outlives the call.
    pub cache: Arc<TokenCache>,
}

/// The current token of one configured issuer.
#[derive(Default)]
pub struct TokenCache {
    state: Mutex<State>,
    /// Held by the call that is getting a token.
    renewing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    current: Option<Current>,
    /// How many renewals have ended, and the last one's error if it failed.
    renewals: u64,
    failure: Option<Error>,
    latest: VecDeque<SecretString>,
    /// The peers that have refused a new token, and the end of each one's pause.
    refusers: HashMap<String, Instant>,
}

#[derive(Clone)]
struct Current {
    identity: String,
    header: HeaderValue,
    /// `None`, as for `expires`, if that is never.
    due: Option<Instant>,
    expires: Option<Instant>,
}

fn has_come(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time <= Instant::now())
}

impl fmt::Debug for TokenCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TokenCache").finish_non_exhaustive()
    }
}

impl Tokens {
    fn state(&self) -> MutexGuard<'_, State> {
        self.cache.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The current token, unless it has expired or is another identity's.
    fn valid(&self) -> Option<Current> {
        let current = self.state().current.clone();
        current.filter(|token| token.identity == self.identity && !has_come(token.expires))
    }

    /// All that must not be repeated to a log or a model.
    pub(crate) fn secrets(&self) -> Vec<SecretString> {
        let mut secrets = Vec::from(self.state().latest.clone());
        if let Issuer::OAuth(client) = &self.issuer {
            secrets.extend(client.secrets());
        }
        secrets
    }

    /// Forgets a token that `peer` has refused, unless it has been replaced already. Returns whether another is worth a try.
    pub(crate) fn discard(&self, refused: &HeaderValue, peer: &str) -> bool {
        let mut state = self.state();
        let is_worth_it = state.refusers.get(peer).is_none_or(|end| has_come(Some(*end)));
        state.current.take_if(|token| is_worth_it && token.header == refused);
        is_worth_it
    }

    pub(crate) fn note_second_refusal(&self, peer: &str) {
        let refusers = &mut self.state().refusers;
        refusers.retain(|_, end| !has_come(Some(*end)));
        refusers.insert(peer.into(), Instant::now() + PAUSE_AFTER_REFUSAL);
    }

    /// The value of `Authorization`.
    pub(crate) async fn header(&self, http: &Http, access: &Access) -> Result<HeaderValue, Error> {
        let renewals = self.state().renewals;
        let _renewing = match self.valid() {
            Some(token) if !has_come(token.due) => return Ok(token.header),
            // Only the call that renews a token early waits for that.
            Some(token) => match self.cache.renewing.try_lock() {
                Ok(renewing) => renewing,
                Err(_) => return Ok(token.header),
            },
            None => self.cache.renewing.lock().await,
        };
        let (is_renewed, failure) = {
            let state = self.state();
            (state.renewals != renewals, state.failure.clone())
        };
        match (self.valid(), failure) {
            (Some(token), _) if is_renewed => Ok(token.header),
            (None, Some(failure)) if is_renewed => Err(failure.of_peer(&access.peer)),
            _ => self.renew(http, access).await,
        }
    }

    async fn renew(&self, http: &Http, access: &Access) -> Result<HeaderValue, Error> {
        let (asked, limit) = (Instant::now(), access.limits.token_timeout);
        let limit = self.valid().map_or(limit, |_| limit.min(EARLY_RENEWAL_TIMEOUT));
        let fetched = timeout(limit, self.fetch(http, access))
            .await
            .unwrap_or_else(|_| Err(access.quoting(ErrorKind::Token, ErrorKind::Timeout(limit))));
        let renewed = fetched.and_then(|token| Ok((self.current(&token, asked, access)?, token)));
        let still_valid = self.valid();
        let mut state = self.state();
        (state.renewals, state.failure) = (state.renewals + 1, renewed.as_ref().err().cloned());
        match renewed {
            Ok((current, token)) => {
                state.latest.push_front(token.secret);
                state.latest.truncate(MASKED_TOKENS);
                Ok(state.current.insert(current).header.clone())
            }
            Err(error) => {
                let due = Some(Instant::now() + PAUSE_AFTER_FAILURE);
                let kept = Current { due, ..still_valid.ok_or(error)? };
                Ok(state.current.insert(kept).header.clone())
            }
        }
    }

    async fn fetch(&self, http: &Http, access: &Access) -> Result<Token, Error> {
        match &self.issuer {
            Issuer::OAuth(client) => client.fetch(http, access).await,
            // The source's error may hold secrets that we don't know, so it stays out of the message.
            Issuer::Source(source) => source
                .token()
                .await
                .map_err(|cause| access.error(ErrorKind::Token).with_source(Cause::new(cause))),
        }
    }

    fn current(&self, token: &Token, asked: Instant, access: &Access) -> Result<Current, Error> {
        let text = token.secret.expose_secret();
        let header = HeaderValue::try_from(format!("Bearer {text}")).ok();
        let mut header =
            header.filter(|_| !text.is_empty() && text.is_ascii()).ok_or_else(|| {
                access.quoting(ErrorKind::Token, "the token is not one line of ASCII text")
            })?;
        header.set_sensitive(true);
        let expires = token.lifetime.and_then(|lifetime| asked.checked_add(lifetime));
        let due = expires.zip(token.lifetime).map(|(end, lifetime)| end - MARGIN.min(lifetime / 4));
        Ok(Current { identity: self.identity.clone(), header, due, expires })
    }
}
