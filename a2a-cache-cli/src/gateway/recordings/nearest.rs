//! Says which recording is nearest to a missing one, and where the two differ.

use std::collections::BTreeMap;

use a2a_cache::{CacheKey, Target};
use serde_json::Value;

use super::conversation::Recordings;
use super::turn::Turn;
use crate::store::{Store, StoreError};

const SHOWN_DIFFERENCES: usize = 4;
const SHOWN_CHARS: usize = 120;

type Leaves = BTreeMap<String, String>;

fn add_leaves(path: &str, json: &Value, all: &mut Leaves) {
    match json {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, it)| add_leaves(&format!("{path}.{name}"), it, all));
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(at, it)| add_leaves(&format!("{path}[{at}]"), it, all)),
        leaf => _ = all.insert(path.trim_start_matches('.').to_owned(), leaf.to_string()),
    }
}

fn leaves(json: &str) -> Leaves {
    let mut all = Leaves::new();
    add_leaves("", &serde_json::from_str(json).unwrap_or_default(), &mut all);
    all
}

/// Each path at which the two differ, with both values.
fn differences<'a>(asked: &'a Leaves, recorded: &'a Leaves) -> Vec<(&'a str, [&'a str; 2])> {
    let paths = asked.keys().chain(recorded.keys().filter(|path| !asked.contains_key(*path)));
    let both = paths.map(|path| {
        (&**path, [asked, recorded].map(|it| it.get(path).map_or("absent", String::as_str)))
    });
    both.filter(|(_, [asked, recorded])| asked != recorded).collect()
}

fn common_start([one, other]: [&str; 2]) -> usize {
    one.chars().zip(other.chars()).take_while(|(one, other)| one == other).count()
}

/// The share of the longer text, in thousandths, that is in neither their common start nor their common end.
fn distance(texts: [&str; 2]) -> usize {
    let common_end = texts[0]
        .chars()
        .rev()
        .zip(texts[1].chars().rev())
        .take_while(|(one, other)| one == other)
        .count();
    let length = texts[0].chars().count().max(texts[1].chars().count());
    length.saturating_sub(common_start(texts) + common_end).max(1) * 1000 / length.max(1)
}

impl Recordings {
    fn read_all(&self, namespace: &str, agent: &str) -> Result<Vec<(CacheKey, Turn)>, StoreError> {
        let (store, mut keys) = (Store::open(self.url.as_deref().unwrap_or_default())?, Vec::new());
        store.each(Some(namespace), &Target::agent(agent), |_, _, it| {
            keys.extend(it.key.parse::<CacheKey>());
        })?;
        let turn = |key: CacheKey| {
            let value = store.read(namespace, key.clone()).ok()??.details?.value?;
            Some((key, serde_json::from_str(value.get()).ok()?))
        };
        Ok(keys.into_iter().filter_map(turn).collect())
    }

    /// The first call blocks, to read all the turns.
    pub(crate) fn nearest(
        &self,
        (namespace, agent): (&str, &str),
        after: &[String],
        request: &str,
    ) -> Option<String> {
        let (all, asked) = (
            self.all.get_or_init(|| self.read_all(namespace, agent).unwrap_or_default()),
            leaves(request),
        );
        let (key, turn) = all.iter().min_by_key(|(_, turn)| {
            let recorded = leaves(turn.request.get());
            (
                turn.after != after,
                differences(&asked, &recorded)
                    .into_iter()
                    .map(|(_, it)| distance(it))
                    .sum::<usize>(),
            )
        })?;
        let show = |(path, values): (&str, [&str; 2])| {
            let skipped = common_start(values).saturating_sub(SHOWN_CHARS / 2);
            let [here, there] =
                values.map(|it| it.chars().skip(skipped).take(SHOWN_CHARS).collect::<String>());
            format!("{path} is {here} here, and {there} there")
        };
        let mut places: Vec<_> = differences(&asked, &leaves(turn.request.get()))
            .into_iter()
            .take(SHOWN_DIFFERENCES)
            .map(show)
            .collect();
        places.extend(
            (turn.after != after)
                .then(|| "it follows other turns, or other answers to them".to_owned()),
        );
        Some(format!("The nearest is {}.json: {}.", key.digest(), places.join("; ")))
    }
}
