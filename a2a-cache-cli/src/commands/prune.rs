//! Deletes the recordings that a replay did not use.

use std::collections::HashSet;
use std::path::PathBuf;

use a2a_cache::command::store::purge;
use a2a_cache::{CacheKey, Target};
use serde_json::json;

use super::Failure;
use super::output::Output;
use crate::store::Store;

#[derive(clap::Args)]
pub(super) struct Prune {
    /// The file in which gateways have listed the recordings that they used. Agents that it does not name are left alone
    #[arg(long, env = "A2A_CACHE_USED", value_name = "FILE")]
    used: PathBuf,
    /// List what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

impl Prune {
    pub(super) fn run(self, store: &Store, namespace: &str, output: Output) -> Result<(), Failure> {
        let lines = std::fs::read_to_string(&self.used).map_err(Failure::Used)?;
        let lines =
            lines.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|it| !it.is_empty());
        let used = lines.map(str::parse).collect::<Result<HashSet<CacheKey>, _>>()?;
        let mut all = Vec::new();
        store.0.scan(Some(namespace), &mut |_, key| all.push(key))?;
        let (kept, mut unused): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|key| used.contains(key));
        let agents: HashSet<_> = kept.iter().map(CacheKey::agent).collect();
        if agents.is_empty() {
            return Err(Failure::NothingUsed);
        }
        unused.retain(|key| agents.contains(key.agent()));
        unused.sort_by_cached_key(ToString::to_string);
        for key in unused.iter().filter(|_| !self.dry_run) {
            purge(&*store.0, namespace, &Target::key(key.clone()))?;
        }
        let unused: Vec<_> = unused.iter().map(ToString::to_string).collect();
        let verb = if self.dry_run { "would delete" } else { "deleted" };
        let summary = format!("{verb} {} recordings, and kept {}", unused.len(), kept.len());
        Ok(output.one(
            &json!({"unused": unused, "kept": kept.len()}),
            unused.iter().cloned().chain([summary]),
        )?)
    }
}
