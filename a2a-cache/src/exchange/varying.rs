//! Names what makes a send miss though a recent one asked the same. It keeps hashes, and never values.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, LazyLock, Mutex};

use hashlink::LruCache;
use serde_json::Value;

use super::audience::Audience;
use super::content::Content;
use super::headers::{Headers, is_credential};
use crate::util::recent::Recent;
use crate::util::sync::Unpoison;

const MISSES_BEFORE_WARNING: u32 = 10;
/// Callers choose the names, so all that is kept of them is bounded.
const MAX_SUSPECTS: usize = 16;
const MAX_PARTS: usize = 32;
const MAX_NAME_BYTES: usize = 96;

static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);

/// A part of a send's key, other than what its message asks.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Varied {
    Credential,
    Header(Box<str>),
    /// A path with dots, in the metadata of the message or of the request.
    Metadata(Box<str>),
}

impl fmt::Display for Varied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Credential => f.write_str("the credential"),
            Self::Header(name) => write!(f, "header {}", name.escape_default()),
            Self::Metadata(path) => write!(f, "metadata {}", path.escape_default()),
        }
    }
}

/// The hashes of a send's parts.
#[derive(Default)]
pub struct Outline {
    parts: BTreeMap<Varied, u64>,
    /// Of all that has no name.
    rest: u64,
}

impl Outline {
    /// `rest` is whatever else is in its key.
    pub fn new(content: &Content, audience: &Audience<'_>, rest: impl Hash) -> Self {
        let mut this = Self { rest: HASHER.hash_one((rest, &audience.sites)), ..Self::default() };
        audience.caller.inspect(|caller| this.add(Varied::Credential, caller));
        for (name, values) in &audience.headers {
            let part = if is_credential(name) {
                Varied::Credential
            } else {
                Varied::Header(name.as_str().into())
            };
            this.add(part, (name, values));
        }
        for (name, value) in content.fields() {
            match value {
                Value::Object(fields) if name.ends_with("_metadata") => {
                    fields.iter().for_each(|(path, value)| this.add_metadata(name, path, value));
                }
                _ => this.rest ^= HASHER.hash_one((name, value)),
            }
        }
        this
    }

    fn add_metadata(&mut self, holder: &str, path: &str, value: &Value) {
        match value.as_object().filter(|fields| !fields.is_empty() && path.len() < MAX_NAME_BYTES) {
            Some(fields) => fields.iter().for_each(|(name, value)| {
                self.add_metadata(holder, &format!("{path}.{name}"), value);
            }),
            None => self.add(Varied::Metadata(path.into()), (holder, value)),
        }
    }

    fn add(&mut self, part: Varied, value: impl Hash) {
        let is_long = matches!(&part, Varied::Header(name) | Varied::Metadata(name) if name.len() > MAX_NAME_BYTES);
        let hash = HASHER.hash_one((&part, value));
        *(if is_long { &mut self.rest } else { self.parts.entry(part).or_default() }) ^= hash;
        if self.parts.len() > MAX_PARTS {
            self.rest ^= self.parts.pop_last().map_or(0, |(_, hash)| hash);
        }
    }

    /// What it has in common with the same send, with those of the same credential, and with all that ask the same.
    fn likenesses(&self) -> [u64; 3] {
        let credential = self.parts.get(&Varied::Credential);
        [
            HASHER.hash_one((self.rest, &self.parts)),
            HASHER.hash_one((self.rest, credential)),
            self.rest,
        ]
    }

    fn difference(&self, other: &Self) -> Vec<Varied> {
        let changed = self.parts.iter().filter(|(part, hash)| other.parts.get(part) != Some(hash));
        let gone = other.parts.iter().filter(|(part, _)| !self.parts.contains_key(part));
        changed.chain(gone).map(|(part, _)| part.clone()).collect()
    }
}

/// The recent sends whose answers could be stored, each with a `T`.
pub struct Varying<T> {
    recent: Recent<Arc<(Outline, T)>, 16_384>,
    /// The misses that were due to these parts alone.
    suspects: Mutex<LruCache<Vec<Varied>, u32>>,
    reported: Mutex<Vec<Varied>>,
    /// How to leave a header, and how to leave a field of metadata, out of the key.
    options: [&'static str; 2],
}

impl<T: Clone> Varying<T> {
    pub fn new(options: [&'static str; 2]) -> Self {
        let (recent, reported) = Default::default();
        Self { recent, suspects: Mutex::new(LruCache::new(MAX_SUSPECTS)), reported, options }
    }

    /// The parts in which the most similar send differs, and its `T`.
    pub fn nearest(&self, send: &Outline) -> Option<(Vec<Varied>, T)> {
        let similar = send.likenesses().into_iter().filter_map(|hash| self.recent.get(hash));
        similar
            .map(|it| (send.difference(&it.0), it.1.clone()))
            .min_by_key(|(parts, _)| parts.len())
    }

    /// Notes a run that could be stored. Warns once of parts that keep making equal requests miss.
    pub fn ran(&self, agent: &str, send: Outline, note: T) {
        let parts = self.nearest(&send).map(|(parts, _)| parts).unwrap_or_default();
        let seen = Arc::new((send, note));
        for hash in seen.0.likenesses() {
            self.recent.replace(hash, seen.clone());
        }
        let mut reported = self.reported.lock().unpoison();
        let is_known = |part: &Varied| *part == Varied::Credential || reported.contains(part);
        if parts.is_empty() || reported.len() >= MAX_SUSPECTS || parts.iter().any(is_known) {
            return;
        }
        let mut suspects = self.suspects.lock().unpoison();
        let misses = suspects.remove(&parts).unwrap_or(0) + 1;
        if misses < MISSES_BEFORE_WARNING {
            suspects.insert(parts, misses);
            return;
        }
        for part in parts {
            let option = self.options[usize::from(matches!(part, Varied::Metadata(_)))];
            tracing::warn!(
                agent,
                "equal requests keep missing the cache because {part} differs each time; if it can't \
                 change the answer and doesn't say who is asking, name it in {option}"
            );
            reported.push(part);
        }
    }

    /// Stops suspecting the headers of a request that hit, since their values do repeat, and all metadata.
    pub fn hit(&self, headers: &Headers) {
        let repeats =
            |part: &Varied| !matches!(part, Varied::Header(name) if !headers.contains_key(&**name));
        for (parts, misses) in &mut *self.suspects.lock().unpoison() {
            if parts.iter().all(repeats) {
                *misses = 0;
            }
        }
    }
}
