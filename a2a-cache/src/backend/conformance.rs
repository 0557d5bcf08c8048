//! The checks that every [`Backend`] must pass, ours and yours.
//!
//! ```no_run
//! # fn my_backend() -> Box<dyn a2a_cache::backend::Backend> { panic!() }
//! a2a_cache::backend::conformance::check(&*my_backend(), &*my_backend());
//! ```

use std::thread::{self, sleep};
use std::time::Duration;

use super::{Backend, Invalidation, Release, Slot};
use crate::policy::{CacheKey, Target, Ttl};
use crate::util::ids::unique_id;

const LONG: Duration = Duration::from_mins(1);
const SHORT: Duration = Duration::from_millis(500);
const ENTRY: &[u8] = r#"{"text":"é \" \n }"}"#.as_bytes();
/// Names that a careless backend would take for patterns, or run together.
const NAMES: [&str; 9] = ["a", "a:b", "a*", "*", "%", "A", "{a}", "a%3Ab", "é \"'\n\\?[a]"];

/// Runs every check, through two handles to one store that stand for two processes.
///
/// It takes a few seconds, and uses namespaces of its own.
///
/// # Panics
///
/// At the first thing that the backend gets wrong.
pub fn check(ours: &dyn Backend, theirs: &dyn Backend) {
    for check in [
        Rig::an_entry_comes_back_whole_and_only_in_its_slot,
        Rig::one_of_many_claims_is_granted,
        Rig::entries_and_leases_expire_unless_renewed,
        Rig::an_old_holder_cannot_touch_a_newer_lease,
        Rig::failures_are_counted_until_an_entry_is_stored,
        Rig::an_invalidation_voids_entries_and_leases,
        Rig::an_invalidation_touches_only_what_it_names,
        Rig::a_renewal_adds_tags,
        Rig::changes_list_each_invalidation_once,
    ] {
        check(&Rig { ours, theirs, namespace: format!("conformance-{}", unique_id()) });
    }
}

struct Rig<'a> {
    ours: &'a dyn Backend,
    theirs: &'a dyn Backend,
    namespace: String,
}

impl Rig<'_> {
    fn slot(&self, agent: &str, number: u8, tags: &[&str]) -> Slot {
        let tags = tags.iter().map(|tag| (*tag).to_owned()).collect();
        Slot {
            namespace: self.namespace.as_str().into(),
            key: CacheKey::new(agent, [number; 32]),
            tags,
        }
    }

    fn claims(&self, slot: &Slot, holder: &str, term: Duration) -> bool {
        self.ours.claim(slot, holder, term).unwrap().granted
    }

    fn stores(&self, slot: &Slot, holder: &str, keep: Duration) -> bool {
        self.ours
            .release(slot, holder, Release::Stored { entry: ENTRY, keep: Ttl::After(keep) })
            .unwrap()
    }

    fn fill(&self, slot: &Slot, keep: Duration) {
        let holder = unique_id();
        assert!(self.claims(slot, &holder, LONG) && self.stores(slot, &holder, keep), "{slot:?}");
    }

    fn has(&self, slot: &Slot) -> bool {
        self.theirs.get(slot).unwrap().inspect(|entry| assert_eq!(entry, ENTRY)).is_some()
    }

    fn invalidate(&self, target: Target) -> Invalidation {
        let invalidation = Invalidation { target, origin: unique_id() };
        self.theirs.invalidate(&self.namespace, &invalidation).unwrap();
        invalidation
    }

    fn an_entry_comes_back_whole_and_only_in_its_slot(&self) {
        self.ours.check(&self.namespace).unwrap();
        let slot = self.slot("agent", 1, &["tag"]);
        assert!(!self.has(&slot));
        self.fill(&slot, LONG);
        assert!(self.has(&slot));
        assert!(self.has(&self.slot("agent", 1, &["another"])), "a reader's tags don't matter");
        assert!(!self.has(&self.slot("agent", 2, &[])) && !self.has(&self.slot("other", 1, &[])));
        assert!(!self.has(&Slot { namespace: unique_id().into(), ..slot }));
    }

    fn one_of_many_claims_is_granted(&self) {
        let slot = &self.slot("agent", 1, &[]);
        let granted = thread::scope(|threads| {
            let claim =
                |backend: &dyn Backend| backend.claim(slot, &unique_id(), LONG).unwrap().granted;
            let claims: Vec<_> = [self.ours, self.theirs]
                .repeat(8)
                .into_iter()
                .map(|b| threads.spawn(move || claim(b)))
                .collect();
            claims.into_iter().map(|claim| usize::from(claim.join().unwrap())).sum::<usize>()
        });
        assert_eq!(granted, 1);
    }

    fn entries_and_leases_expire_unless_renewed(&self) {
        let [brief, lasting, lapsed, renewed] =
            [1, 2, 3, 4].map(|n| self.slot("agent", n, &["tag"]));
        self.fill(&brief, SHORT);
        assert!(self.claims(&lasting, "a", SHORT));
        assert!(
            self.ours
                .release(&lasting, "a", Release::Stored { entry: ENTRY, keep: Ttl::Never })
                .unwrap()
        );
        assert!(self.claims(&lapsed, "b", SHORT) && self.claims(&renewed, "c", SHORT));
        self.ours.renew(&renewed, "c", LONG).unwrap();
        sleep(SHORT * 3 / 2);
        assert!(!self.has(&brief) && self.has(&lasting));
        assert!(!self.stores(&lapsed, "b", LONG) && self.claims(&lapsed, "d", LONG));
        let claim = self.theirs.claim(&renewed, "d", LONG).unwrap();
        assert!(!claim.granted && claim.age >= SHORT, "{claim:?}");
        assert!(self.stores(&renewed, "c", LONG) && self.has(&renewed));
        self.invalidate(Target::All);
    }

    fn an_old_holder_cannot_touch_a_newer_lease(&self) {
        let slot = self.slot("agent", 1, &[]);
        assert!(self.claims(&slot, "old", LONG));
        assert!(self.ours.release(&slot, "old", Release::Abandoned).unwrap());
        assert!(self.claims(&slot, "new", LONG));
        self.ours.renew(&slot, "old", Duration::from_millis(1)).unwrap();
        sleep(Duration::from_millis(5));
        assert!(!self.ours.release(&slot, "old", Release::Abandoned).unwrap());
        assert!(!self.stores(&slot, "old", LONG) && !self.has(&slot));
        assert!(!self.claims(&slot, "third", LONG) && self.stores(&slot, "new", LONG));
    }

    fn failures_are_counted_until_an_entry_is_stored(&self) {
        let slot = self.slot("agent", 1, &[]);
        for failures in 0..2 {
            let claim = self.ours.claim(&slot, "a", LONG).unwrap();
            assert_eq!((claim.granted, claim.failures), (true, failures));
            assert_eq!(self.theirs.claim(&slot, "b", LONG).unwrap().failures, failures);
            assert!(self.ours.release(&slot, "a", Release::Failed).unwrap());
        }
        self.fill(&slot, LONG);
        assert_eq!(self.ours.claim(&slot, "a", LONG).unwrap().failures, 0);
    }

    fn an_invalidation_voids_entries_and_leases(&self) {
        let slot = self.slot("agent", 1, &["one", "two"]);
        let untagged = self.slot("agent", 1, &[]);
        for target in
            [Target::key(slot.key.clone()), Target::tag("two"), Target::agent("agent"), Target::All]
        {
            self.fill(&slot, LONG);
            assert!(self.claims(&slot, "before", LONG));
            self.invalidate(target.clone());
            assert!(!self.has(&slot) && !self.has(&untagged), "{target:?}");
            assert!(self.claims(&slot, "after", LONG), "nobody waits for a void lease: {target:?}");
            assert!(!self.has(&slot), "a new lease revives nothing: {target:?}");
            self.invalidate(target.clone());
            assert!(!self.stores(&slot, "after", LONG) && !self.has(&slot), "{target:?}");
        }
    }

    fn an_invalidation_touches_only_what_it_names(&self) {
        let by_agent = NAMES.map(|name| self.slot(name, 1, &[]));
        let by_tag: Vec<_> =
            (0..).zip(NAMES).map(|(n, name)| self.slot("tagged", n, &[name])).collect();
        let elsewhere =
            Slot { namespace: format!("{}:a", self.namespace).into(), ..by_tag[0].clone() };
        by_agent.iter().chain(&by_tag).chain([&elsewhere]).for_each(|slot| self.fill(slot, LONG));
        for (slots, target) in
            [(&by_agent[..], Target::Agent as fn(_) -> _), (&by_tag, Target::Tag)]
        {
            for (done, name) in NAMES.iter().enumerate() {
                self.invalidate(target((*name).to_owned()));
                for (number, slot) in slots.iter().enumerate() {
                    assert_eq!(self.has(slot), number > done, "{slot:?} after {name:?}");
                }
            }
        }
        self.invalidate(Target::All);
        assert!(self.has(&elsewhere));
    }

    fn a_renewal_adds_tags(&self) {
        let (narrow, wide) =
            (self.slot("agent", 1, &["first"]), self.slot("agent", 1, &["added", "first"]));
        for tag in ["added", "first"] {
            assert!(self.claims(&narrow, "a", LONG));
            for slot in [&wide, &narrow] {
                self.ours.renew(slot, "a", LONG).unwrap();
            }
            assert!(self.stores(&narrow, "a", LONG) && self.has(&narrow));
            self.invalidate(Target::tag(tag));
            assert!(!self.has(&narrow), "{tag}");
        }
    }

    fn changes_list_each_invalidation_once(&self) {
        self.invalidate(Target::All);
        let start = self.ours.changes(&self.namespace, None).unwrap();
        assert_eq!(start.invalidations, Some(Vec::new()));
        let key = Target::key(self.slot(NAMES[8], 1, &[]).key);
        let made = [key, Target::tag(NAMES[8]), Target::agent(""), Target::All]
            .map(|t| self.invalidate(t));
        self.theirs.invalidate(&unique_id(), &made[0]).unwrap();
        let heard = self.ours.changes(&self.namespace, Some(&start.cursor)).unwrap();
        let logged = |all: &[Invalidation]| -> Vec<_> {
            all.iter().map(|one| (one.target.to_log(), one.origin.clone())).collect()
        };
        assert_eq!(heard.invalidations.as_deref().map(logged), Some(logged(&made)));
        let after = self.ours.changes(&self.namespace, Some(&heard.cursor)).unwrap();
        assert_eq!(after.invalidations, Some(Vec::new()));
    }
}
