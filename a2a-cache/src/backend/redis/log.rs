//! The log of invalidations, which also shows when Redis has gone back in time.
//!
//! A restart from an old snapshot, or a failover to a replica that lagged, can bring back guards that
//! were deleted. It also loses the log entries since. So each new connection first looks for the
//! newest entry that we know of and, if that is gone, invalidates the whole namespace.

use std::collections::HashMap;
use std::sync::{LazyLock, RwLock};

use redis::{RedisResult, Script};

use super::names::{self, SHARDS};
use super::{delete, following_redirects};
use crate::backend::{Changes, Invalidation};
use crate::policy::Target;
use crate::redis::{Blocking, Link};
use crate::util::sync::Unpoison;

static LOG: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("log.lua")));

/// What is known of each namespace's log.
#[derive(Default)]
pub(super) struct Logs(RwLock<HashMap<String, Witness>>);

#[derive(Clone, Default)]
struct Witness {
    /// The newest id seen.
    id: String,
    /// How many connections had been opened when it was last found.
    opened: u64,
}

/// An entry's id, origin and target. Damage to those two must not fail the reply, or no cursor would
/// ever get past the entry.
type Entry = (String, Vec<u8>, Vec<u8>);

pub(super) fn delete_guards(
    link: &Link,
    redis: &mut Blocking,
    namespace: &str,
    guard: &str,
) -> RedisResult<()> {
    let key = |shard| format!("{}guard:{guard}", names::prefix(namespace, shard));
    delete(link, redis, "DEL", &SHARDS.chars().map(key).collect::<Vec<_>>())
}

/// Appends an invalidation of no manager's to the log at `key`.
pub(super) fn append_at(redis: &mut Blocking, key: &str, target: &Target) -> RedisResult<()> {
    following_redirects(|| LOG.key(key).arg(&["", "", "", &target.to_string()]).invoke(redis))
}

fn age_order(id: &str) -> Option<(u64, u64)> {
    let (millis, serial) = id.split_once('-')?;
    Some((millis.parse().ok()?, serial.parse().ok()?))
}

impl Logs {
    /// Whether every open connection is known to lead to a Redis that has lost nothing.
    pub(super) fn is_verified(&self, link: &Link, namespace: &str) -> bool {
        self.0
            .read()
            .unpoison()
            .get(namespace)
            .is_some_and(|witness| witness.opened == link.opened())
    }

    pub(super) fn verify(
        &self,
        link: &Link,
        redis: &mut Blocking,
        namespace: &str,
    ) -> RedisResult<()> {
        if self.is_verified(link, namespace) {
            Ok(())
        } else {
            self.visit(link, redis, namespace, "", None).map(drop)
        }
    }

    pub(super) fn append(
        &self,
        link: &Link,
        redis: &mut Blocking,
        namespace: &str,
        invalidation: &Invalidation,
    ) -> RedisResult<()> {
        let entry = [invalidation.origin.clone(), invalidation.target.to_string()];
        self.visit(link, redis, namespace, "", Some(&entry)).map(drop)
    }

    pub(super) fn changes(
        &self,
        link: &Link,
        redis: &mut Blocking,
        namespace: &str,
        cursor: Option<&str>,
    ) -> RedisResult<Changes> {
        let (newest, entries) =
            self.visit(link, redis, namespace, cursor.unwrap_or_default(), None)?;
        let mut entries = entries.into_iter();
        let unbroken = entries.next().map(|(id, ..)| id).as_deref() == cursor;
        let invalidations = entries.map(|(_, origin, target)| {
            let target = str::from_utf8(&target).ok()?.parse().ok()?;
            Some(Invalidation { origin: String::from_utf8(origin).ok()?, target })
        });
        Ok(Changes {
            invalidations: invalidations.collect::<Option<_>>().filter(|_| unbroken),
            cursor: newest,
        })
    }

    fn visit(
        &self,
        link: &Link,
        redis: &mut Blocking,
        namespace: &str,
        cursor: &str,
        append: Option<&[String; 2]>,
    ) -> RedisResult<(String, Vec<Entry>)> {
        let opened = link.opened();
        let known = self.0.read().unpoison().get(namespace).cloned().unwrap_or_default();
        let mut call = LOG.key(names::log(namespace));
        call.arg(&known.id).arg(cursor).arg(append);
        let (intact, newest, entries): (bool, String, _) =
            following_redirects(|| call.invoke(redis))?;
        if !intact {
            delete_guards(link, redis, namespace, "all")?;
            // Processes that never saw what was lost may have read a revived entry by now.
            append_at(redis, &names::log(namespace), &Target::All)?;
            tracing::info!(
                "Redis has lost writes, so all that it holds for the namespace is dropped"
            );
        }
        let mut witnesses = self.0.write().unpoison();
        let witness = witnesses.entry(namespace.to_owned()).or_default();
        if !intact || age_order(&newest) > age_order(&witness.id) {
            witness.id.clone_from(&newest);
        }
        witness.opened = witness.opened.max(opened);
        Ok((newest, entries))
    }
}
