//! Which entry leaves memory next.
//!
//! | An entry that is | goes |
//! |---|---|
//! | expired | first, even if there is room |
//! | recent: among the last stored | last, oldest first |
//! | unproven: asked for once | by its [`worth`] |
//! | proven: asked for again | by its worth, but after the unproven while the proven are few |
//!
//! A hit only counts itself on its entry. Inserts add those counts to the entries' demand: a few
//! entries in turn, and any that is about to go.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Entry;
use super::entry::Rank;
use crate::policy::CacheKey;
use crate::policy::worth::{self, Cost, PROVEN_PART, PastDemand, RECENT_PART, TypicalCost};
use crate::util::sync::Unpoison;

/// How many entries have their hits collected at each insert.
const COLLECTED_PER_INSERT: usize = 2;
/// How many entries one report of hits looks at. Inserts wait meanwhile.
const VISITED_PER_REPORT: usize = 1024;

/// The entries whose cost is in one unit, least worth first.
#[derive(Default)]
struct Unit {
    name: &'static str,
    typical: TypicalCost,
    unproven: BTreeMap<(i64, u64), Arc<Entry>>,
    proven: BTreeMap<(i64, u64), Arc<Entry>>,
}

impl Unit {
    fn queue(&mut self, is_proven: bool) -> &mut BTreeMap<(i64, u64), Arc<Entry>> {
        if is_proven { &mut self.proven } else { &mut self.unproven }
    }
}

/// When an entry is over, in nanoseconds since 1970, and its serial number.
type Expiry = (u64, u64);

fn expiry(entry: &Entry, serial: u64) -> Expiry {
    let freshness = &entry.freshness;
    let created = freshness.created.duration_since(UNIX_EPOCH).unwrap_or(Duration::ZERO);
    let end = created.saturating_add(freshness.ttl).saturating_add(freshness.grace);
    (u64::try_from(end.as_nanos()).unwrap_or(u64::MAX), serial)
}

/// The order of the entries. Its caller holds every entry that it passes in, so none is dropped here.
#[derive(Default)]
pub(super) struct Queues {
    max_bytes: u64,
    /// Every entry is here, and also in `recent` or in one queue of a unit.
    by_expiry: BTreeMap<Expiry, Arc<Entry>>,
    recent: BTreeMap<u64, Arc<Entry>>,
    units: Vec<Unit>,
    bytes: u64,
    recent_bytes: u64,
    proven_bytes: u64,
    past: PastDemand,
    clock: f64,
    serials: u64,
    last_collected: Expiry,
    last_reported: Expiry,
}

impl Queues {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { max_bytes: max_bytes as u64, ..Self::default() }
    }

    pub(super) fn push(&mut self, entry: &Arc<Entry>) {
        let bytes = entry.weight as u64;
        self.clock += worth::time_to_store(bytes, self.max_bytes);
        self.serials += 1;
        let cost = Cost::of(entry.spending(), entry.freshness.cost);
        let (unit, past) = (self.unit(cost.unit), self.past.take(entry.key.hash));
        // Cheap answers return more often than dear ones, and would drag the typical cost down.
        if past.is_none() || self.units[unit].typical.samples == 0 {
            self.units[unit].typical.add(cost);
        }
        let rank = Rank {
            serial: self.serials,
            cost_per_byte: cost.per_byte(bytes),
            demand: past.map_or(worth::first_call(self.clock), |demand| {
                worth::add_calls(demand, 1, self.clock)
            }),
            unit,
            unreported: 0,
            is_proven: past.is_some(),
            is_recent: true,
        };
        self.by_expiry.insert(expiry(entry, rank.serial), entry.clone());
        self.bytes += bytes;
        self.enqueue(entry, rank);
        self.settle_recent(0);
        self.collect_in_turn();
    }

    pub(super) fn remove(&mut self, entry: &Arc<Entry>) {
        self.collect_hits(entry);
        let rank = self.dequeue(entry);
        self.by_expiry.remove(&expiry(entry, rank.serial));
        self.bytes -= entry.weight as u64;
        self.past.put(entry.key.hash, rank.demand, self.by_expiry.len());
    }

    /// The next entry to go so that `needed` more bytes fit: an expired one even if they do.
    pub(super) fn victim(&mut self, needed: usize, now: SystemTime) -> Option<Arc<Entry>> {
        let (_, first) = self.by_expiry.first_key_value()?;
        if first.freshness.is_over(now) {
            return Some(first.clone());
        }
        if self.bytes <= self.max_bytes - needed as u64 {
            return None;
        }
        self.settle_recent(needed as u64);
        // Hits may mark entries as fast as this collects them, so the second chances are counted.
        let mut chances = self.by_expiry.len();
        loop {
            let entry = self.least_worth().or_else(|| self.recent.values().next())?.clone();
            if chances == 0 || !self.collect_hits(&entry) {
                return Some(entry);
            }
            chances -= 1;
        }
    }

    /// The hits on the next entries in turn, since each was last reported.
    pub(super) fn take_hits(&mut self) -> Vec<(CacheKey, u32)> {
        let later = self.by_expiry.range((Excluded(self.last_reported), Unbounded));
        let turn = later.chain(&self.by_expiry).take(self.by_expiry.len().min(VISITED_PER_REPORT));
        let turn: Vec<_> = turn.map(|(expiry, entry)| (*expiry, entry.clone())).collect();
        let mut report = Vec::new();
        for (expiry, entry) in turn {
            self.last_reported = expiry;
            self.collect_hits(&entry);
            let hits = std::mem::take(&mut entry.eviction.rank.lock().unpoison().unreported);
            report.extend((hits > 0).then(|| (entry.key.name.clone(), hits)));
        }
        report
    }

    fn least_worth(&self) -> Option<&Arc<Entry>> {
        let least = |with_proven: bool| {
            let heads = self.units.iter().flat_map(|unit| {
                let proven = unit.proven.values().next().filter(|_| with_proven);
                let heads = unit.unproven.values().next().into_iter().chain(proven);
                heads.map(|entry| (Rank::of(entry).worth() - unit.typical.amount, entry))
            });
            heads.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, entry)| entry)
        };
        least(self.proven_bytes > self.max_bytes / PROVEN_PART).or_else(|| least(true))
    }

    /// Moves the oldest recent entries to their units, until `needed` more bytes can be recent.
    fn settle_recent(&mut self, needed: u64) {
        while self.recent_bytes + needed > self.max_bytes / RECENT_PART
            && let Some(entry) = self.recent.values().next().cloned()
        {
            let rank = self.dequeue(&entry);
            self.enqueue(&entry, Rank { is_recent: false, ..rank });
        }
    }

    /// Without this, hits from long ago would count as new when their entry is about to go.
    fn collect_in_turn(&mut self) {
        for _ in 0..COLLECTED_PER_INSERT {
            let later = self.by_expiry.range((Excluded(self.last_collected), Unbounded));
            let Some((&expiry, entry)) = later.chain(&self.by_expiry).next() else { return };
            self.last_collected = expiry;
            self.collect_hits(&entry.clone());
        }
    }

    /// Adds the entry's hits to its demand, and returns whether there were any.
    fn collect_hits(&mut self, entry: &Arc<Entry>) -> bool {
        let hits = entry.eviction.hits.swap(0, Relaxed);
        if hits > 0 {
            let rank = self.dequeue(entry);
            let demand = worth::add_calls(rank.demand, hits.into(), self.clock);
            let unreported = rank.unreported.saturating_add(hits.into());
            self.enqueue(entry, Rank { demand, unreported, is_proven: true, ..rank });
        }
        hits > 0
    }

    fn unit(&mut self, name: &'static str) -> usize {
        self.units.iter().position(|unit| unit.name == name).unwrap_or_else(|| {
            self.units.push(Unit { name, ..Unit::default() });
            self.units.len() - 1
        })
    }

    fn enqueue(&mut self, entry: &Arc<Entry>, rank: Rank) {
        *entry.eviction.rank.lock().unpoison() = rank;
        let bytes = entry.weight as u64;
        if rank.is_recent {
            self.recent.insert(rank.serial, entry.clone());
            self.recent_bytes += bytes;
        } else {
            self.units[rank.unit].queue(rank.is_proven).insert(rank.place(), entry.clone());
            self.proven_bytes += if rank.is_proven { bytes } else { 0 };
        }
    }

    fn dequeue(&mut self, entry: &Entry) -> Rank {
        let (rank, bytes) = (Rank::of(entry), entry.weight as u64);
        if rank.is_recent {
            self.recent.remove(&rank.serial);
            self.recent_bytes -= bytes;
        } else {
            self.units[rank.unit].queue(rank.is_proven).remove(&rank.place());
            self.proven_bytes -= if rank.is_proven { bytes } else { 0 };
        }
        rank
    }
}
