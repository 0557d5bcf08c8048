//! The tags by which an answer depends on those that it was built on. They are stored.
//!
//! | An answer has | If it was built on | And goes with |
//! |---|---|---|
//! | `built-on:key:KEY` | that answer | that key |
//! | `built-on:agent:AGENT` | an answer of that agent | that agent |
//! | `built-on:any-key:AGENT` | too many answers to name, some of that agent | any key of that agent |
//! | `built-on:any-tag` | answers with too many tags to name | any tag |

use std::collections::BTreeSet;

use super::tags::MAX_TAGS;
use super::{CacheKey, Target};

/// A read from the backend checks each tag, so an answer names no more keys than this.
const MAX_KEYS: usize = 100;

const PREFIX: &str = "built-on:";
const KEY: &str = "built-on:key:";
pub(crate) const ANY_TAG: &str = "built-on:any-tag";

fn agent(agent: &str) -> String {
    format!("{PREFIX}agent:{agent}")
}

fn any_key(agent: &str) -> String {
    format!("{PREFIX}any-key:{agent}")
}

/// The tags for having used the answer at `key`.
pub(crate) fn answer(key: &CacheKey) -> [String; 2] {
    [format!("{KEY}{key}"), agent(key.agent())]
}

/// `own` and `inherited` together, sorted. Inherited ones that are too many give way to wider ones.
pub(crate) fn fit(own: &[String], inherited: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut tags: BTreeSet<_> = inherited.into_iter().collect();
    let agents = tags.iter().filter_map(|tag| Some(tag.strip_prefix(KEY)?.rsplit_once(':')?.0));
    if agents.clone().count() > MAX_KEYS {
        let wider: BTreeSet<_> = agents.map(any_key).collect();
        tags.retain(|tag| !tag.starts_with(KEY));
        tags.extend(wider);
    }
    tags.extend(own.iter().cloned());
    if tags.len() > MAX_TAGS {
        tags.retain(|tag| tag.starts_with(PREFIX));
        tags.extend(own.iter().cloned().chain([ANY_TAG.to_owned()]));
    }
    tags.into_iter().collect()
}

impl Target {
    /// The tags of the answers that are built on what this names. They are to be invalidated after it,
    /// so that no run builds on an old answer in between.
    pub(crate) fn dependents(&self) -> Vec<Self> {
        let tags = match self {
            Self::Key(key) => vec![format!("{KEY}{key}"), any_key(key.agent())],
            Self::Agent(name) => vec![agent(name)],
            Self::Tag(tag) if !tag.starts_with(PREFIX) => vec![ANY_TAG.to_owned()],
            Self::Tag(_) | Self::All => Vec::new(),
        };
        tags.into_iter().map(Self::Tag).collect()
    }

    /// This, and then its [`dependents`](Self::dependents).
    pub(crate) fn and_dependents(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::once(self.clone()).chain(self.dependents())
    }
}
