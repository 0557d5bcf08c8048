//! The subcommands that count, list, show and purge entries, and the check of a backend.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use a2a_cache::command::store::{BackendUrl, Day, Risk};
use a2a_cache::{CacheKey, Target};
use serde_json::json;

use super::output::{Output, confirm};
use super::{Failure, tasks};
use crate::store::{Listing, Store, agent_of};

const ENTRY_COLUMNS: [&str; 5] = ["key", "bytes", "age", "time left", "tags"];

fn entry_cells(found: &Listing) -> [String; 5] {
    let span = |seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string();
    let [age, left, tags] = match &found.details {
        Some(details) => [
            details.age_seconds.map_or_else(|| "unknown".to_owned(), span),
            details.seconds_left.map_or_else(|| "no end".to_owned(), span),
            details.tags.join(", "),
        ],
        None => ["unreadable", "", ""].map(String::from),
    };
    [found.key.clone(), found.bytes.to_string(), age, left, tags]
}

pub(super) fn stats(store: &Store, namespace: Option<&str>, output: Output) -> Result<(), Failure> {
    #[derive(Default, serde::Serialize)]
    struct Sum {
        namespace: String,
        agent: String,
        entries: usize,
        bytes: usize,
    }

    let mut sums = BTreeMap::new();
    store.each(namespace, &Target::All, |namespace, agent, found| {
        let sum = sums.entry((namespace.to_owned(), agent.to_owned())).or_insert_with_key(
            |(namespace, agent)| Sum {
                namespace: namespace.clone(),
                agent: agent.clone(),
                ..Sum::default()
            },
        );
        sum.entries += 1;
        sum.bytes += found.bytes;
    })?;
    let cells = |sum: &Sum| {
        [sum.namespace.clone(), sum.agent.clone(), sum.entries.to_string(), sum.bytes.to_string()]
    };
    Ok(output.table(
        ["namespace", "agent", "entries", "bytes"],
        &sums.into_values().collect::<Vec<_>>(),
        cells,
    )?)
}

pub(super) fn list(
    store: &Store,
    namespace: &str,
    target: &Target,
    output: Output,
) -> Result<(), Failure> {
    let mut entries = Vec::new();
    store.each(Some(namespace), target, |_, _, found| entries.push(found))?;
    Ok(output.table(ENTRY_COLUMNS, &entries, entry_cells)?)
}

pub(super) fn show(
    store: &Store,
    namespace: &str,
    key: CacheKey,
    output: Output,
) -> Result<(), Failure> {
    let found = store.read(namespace, key)?.ok_or(Failure::NotFound)?;
    let value = found
        .details
        .iter()
        .flat_map(|details| &details.value)
        .map(|value| ("value", value.to_string()));
    let fields = ENTRY_COLUMNS.into_iter().zip(entry_cells(&found)).chain(value);
    Ok(output.one(&found, fields.map(|(name, text)| format!("{name:<11}{text}")))?)
}

/// An agent is known by its entries, and by the calls that it has had since yesterday.
fn check_agent(store: &Store, namespace: &str, target: &Target) -> Result<(), Failure> {
    let Some(agent) = agent_of(target) else { return Ok(()) };
    if matches!(target, Target::Key(key) if store.read(namespace, key.clone())?.is_some()) {
        return Ok(());
    }
    let today = Day::of(SystemTime::now());
    let totals =
        [today, Day(today.0 - 1)].map(|day| store.0.totals(namespace, day).unwrap_or_default());
    let mut known: BTreeSet<_> = totals.into_iter().flat_map(BTreeMap::into_keys).collect();
    if !known.contains(agent) {
        store.0.scan(Some(namespace), &mut |_, key| _ = known.insert(key.agent().to_owned()))?;
    }
    if known.contains(agent) {
        Ok(())
    } else {
        Err(Failure::UnknownAgent { agent: agent.into(), known })
    }
}

pub(super) fn purge(
    store: &Store,
    namespace: &str,
    target: &Target,
    is_confirmed: bool,
    output: Output,
) -> Result<(), Failure> {
    check_agent(store, namespace, target)?;
    let what = format!("{target} in the namespace {namespace}");
    if !is_confirmed && !matches!(target, Target::Key(_)) {
        let mut count = 0;
        store.each(Some(namespace), target, |_, _, _| count += 1)?;
        confirm(&format!("Purge {what}? Entries: {count}."))?;
    }
    a2a_cache::command::store::purge(&*store.0, namespace, target)?;
    Ok(output.one(
        &json!({"purged": target.to_string(), "namespace": namespace}),
        [format!("purged {what}")],
    )?)
}

fn advice(risk: Risk) -> &'static str {
    match risk {
        Risk::HiddenSettings => "let this user run INFO, without which the settings can't be read",
        Risk::NoPersistence => "set appendonly to yes, or a restart loses tasks",
        Risk::Eviction => "set maxmemory-policy to noeviction, or a full server evicts tasks",
        Risk::Full => "raise maxmemory; the server is full, and refuses new tasks and answers",
    }
}

pub(super) fn check(
    store: &Store,
    url: &str,
    namespace: &str,
    output: Output,
) -> Result<(), Failure> {
    store.0.check(namespace)?;
    let mut risks: Vec<_> = store.0.risks()?.into_iter().map(advice).collect();
    if matches!(BackendUrl::parse(url)?, BackendUrl::Redis) && !tasks::can_be_stored(url)? {
        risks.push("a task could not be stored; let this user run scripts on the keys a2a:task:*");
    }
    let lines = ["connected"].iter().chain(&risks).map(ToString::to_string);
    output.one(&json!({"connected": true, "risks": risks}), lines)?;
    if risks.is_empty() { Ok(()) } else { Err(Failure::Unsuited) }
}
