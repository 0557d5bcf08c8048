//! The daily totals, as tables or JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use a2a_cache::command::store::{DAYS_KEPT, Day, Figures, SECONDS_PER_DAY};
use a2a_cache::command::util::{format_amount, table_lines};
use serde_json::{Value, json};

use super::Failure;
use super::output::{Output, print, printable};
use crate::store::Store;

const BAR_WIDTH: u8 = 20;
const HITS: [&str; 4] = ["memory_hits", "shared_hits", "joined", "stale"];

#[derive(clap::Args)]
pub(super) struct Savings {
    /// How many days to show, up to today
    #[arg(long, default_value_t = DAYS_KEPT, value_parser = clap::value_parser!(u32).range(1..=i64::from(DAYS_KEPT)))]
    days: u32,
}

/// One day of one agent, or of all.
struct Row {
    date: String,
    agent: String,
    figures: Figures,
}

impl Row {
    fn hits(&self) -> f64 {
        HITS.iter().map(|name| self.figures.get(name)).sum()
    }

    /// The calls that used the cache, which leaves out bypasses.
    fn calls(&self) -> f64 {
        self.hits() + self.figures.get("misses") + self.figures.get("would_hit")
    }

    fn rate(&self, count: f64) -> f64 {
        (count / self.calls().max(1.0)).min(1.0)
    }

    fn amounts(&self, kind: &str) -> BTreeMap<&str, f64> {
        let named =
            self.figures.0.iter().filter_map(|(name, sum)| Some((name.split_once(':')?, *sum)));
        named.filter(|((of, _), _)| *of == kind).map(|((_, unit), sum)| (unit, sum)).collect()
    }

    fn json(&self) -> Value {
        #[expect(
            clippy::cast_possible_truncation,
            clippy::cast_sign_loss,
            reason = "it is a count"
        )]
        let whole = |count: f64| count as u64;
        let count = |name| whole(self.figures.get(name));
        json!({
            "day": self.date,
            "agent": self.agent,
            "hits": whole(self.hits()),
            "misses": count("misses"),
            "bypassed": count("bypassed"),
            "hit_rate": self.rate(self.hits()),
            "seconds_saved": self.figures.get("seconds_saved"),
            "spent": self.amounts("spent"),
            "saved": self.amounts("saved"),
            "would_hit": count("would_hit"),
            "would_differ": count("would_differ"),
            "would_save_seconds": self.figures.get("would_save_seconds"),
            "would_save": self.amounts("would_save"),
        })
    }
}

impl Savings {
    pub(super) fn run(self, store: &Store, namespace: &str, output: Output) -> Result<(), Failure> {
        let (today, mut rows, mut days) = (Day::of(SystemTime::now()), Vec::new(), Vec::new());
        // An agent's clock may be past midnight before this one is.
        for day in (today.first_of_last(self.days).0..=today.0 + 1).map(Day) {
            let mut all =
                Row { date: date(day), agent: String::new(), figures: Figures::default() };
            for (agent, figures) in store.0.totals(namespace, day)? {
                figures.0.iter().for_each(|(name, amount)| all.figures.add(name, *amount));
                rows.push(Row { date: all.date.clone(), agent, figures });
            }
            days.extend(Some(all).filter(|all| !all.figures.0.is_empty()));
        }
        let lines = if output.json {
            rows.iter().map(|row| row.json().to_string()).collect()
        } else if rows.is_empty() {
            vec![format!("no totals in the namespace {namespace}")]
        } else {
            [agent_table(&rows), vec![String::new()], day_bars(&days)].concat()
        };
        Ok(print(lines)?)
    }
}

fn date(day: Day) -> String {
    let start = UNIX_EPOCH + Duration::from_secs(SECONDS_PER_DAY.into()) * day.0;
    humantime::format_rfc3339_seconds(start).to_string()[.."1970-01-01".len()].to_owned()
}

fn percent(rate: f64) -> String {
    format!("{:.1}%", rate * 100.0)
}

/// It has columns for a dry run, and for each unit, only where some row has a figure for them.
fn agent_table(rows: &[Row]) -> Vec<String> {
    let mut table = vec![Vec::new(); rows.len() + 1];
    let mut column = |title: &str, cell: &dyn Fn(&Row) -> String| {
        let cells = std::iter::once(title.to_owned()).chain(rows.iter().map(cell));
        table.iter_mut().zip(cells).for_each(|(line, cell)| line.push(printable(&cell)));
    };
    column("day", &|row| row.date.clone());
    column("agent", &|row| row.agent.clone());
    column("calls", &|row| row.calls().to_string());
    column("hits", &|row| row.hits().to_string());
    column("hit rate", &|row| percent(row.rate(row.hits())));
    column("time saved", &|row| format!("{:.1}s", row.figures.get("seconds_saved")));
    if rows.iter().any(|row| row.figures.get("would_hit") > 0.0) {
        column("would hit", &|row| row.figures.get("would_hit").to_string());
        column("would differ", &|row| row.figures.get("would_differ").to_string());
        column("would save time", &|row| format!("{:.1}s", row.figures.get("would_save_seconds")));
    }
    for (kind, title) in [("spent", "spent"), ("saved", "saved"), ("would_save", "would save")] {
        let units: BTreeSet<_> =
            rows.iter().flat_map(|row| row.amounts(kind).into_keys()).collect();
        for unit in units {
            let name = format!("{kind}:{unit}");
            column(&format!("{title} {unit}"), &|row| format_amount(row.figures.get(&name)));
        }
    }
    table_lines(&table, 2).collect()
}

/// Each day's hit rate over all agents, and after it what a dry run would have added.
fn day_bars(days: &[Row]) -> Vec<String> {
    let line = |day: &Row| {
        let (hit, would_hit) = (day.rate(day.hits()), day.rate(day.figures.get("would_hit")));
        let cell = |at: u8| match (f64::from(at) + 0.5) / f64::from(BAR_WIDTH) {
            middle if middle < hit => '█',
            middle if middle < hit + would_hit => '▒',
            _ => '·',
        };
        let bar: String = (0..BAR_WIDTH).map(cell).collect();
        let dry_run = (would_hit > 0.0).then(|| format!(", {} would hit", percent(would_hit)));
        format!("{}  {bar}  {:>6} hit{}", day.date, percent(hit), dry_run.unwrap_or_default())
    };
    days.iter().map(line).collect()
}
