//! Real processes on one backend.

use std::thread::sleep;
use std::time::Duration;

use a2a_cache_tests::replica::{LEASE_TERM, Order, Replica, World};
use a2a_cache_tests::within;

use crate::{Store, on_both};

const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn replicas<const N: usize>(url: &str, world: &World) -> [Replica; N] {
    [(); N].map(|()| Replica::start(env!("CARGO_BIN_EXE_replica"), url, world))
}

on_both! {
    three_hundred_calls_in_three_processes_run_once,
    a_lease_outlasts_its_term_while_its_holder_lives,
    a_dead_holder_is_replaced_when_its_lease_ends,
    a_frozen_holder_cannot_overwrite_its_successor,
    processes_do_not_take_turns_at_a_handler_that_fails,
    an_invalidation_reaches_the_memory_of_others_within_a_second,
    a_run_that_began_before_an_invalidation_elsewhere_is_not_stored,
}

fn three_hundred_calls_in_three_processes_run_once(store: &Store) {
    let world = World::default();
    let mut all = replicas::<3>(&store.url(), &world);
    for replica in &mut all {
        replica.send(&Order::Held(100));
    }
    world.await_runs(1);
    sleep(SECOND / 2);
    world.release();
    let outcomes: Vec<_> = all.iter_mut().flat_map(Replica::reply).collect();
    assert_eq!(outcomes.iter().filter(|o| o.answer.as_deref() == Some("old")).count(), 300);
    assert_eq!(world.runs(), 1);

    drop(all);
    let [mut restarted] = replicas(&store.url(), &world);
    assert_eq!(
        [restarted.call(), restarted.call()],
        [["old", "shared hit"], ["old", "memory hit"]]
    );
}

fn a_lease_outlasts_its_term_while_its_holder_lives(store: &Store) {
    let world = World::default();
    let [mut holder, mut waiter] = replicas(&store.url(), &world);
    holder.send(&Order::Held(1));
    world.await_runs(1);
    waiter.send(&Order::Call);
    sleep(LEASE_TERM + SECOND);
    world.release();
    assert_eq!((waiter.reply()[0].source.as_str(), world.runs()), ("joined", 1));
}

fn a_dead_holder_is_replaced_when_its_lease_ends(store: &Store) {
    let world = World::default();
    let [mut holder, mut a, mut b] = replicas(&store.url(), &world);
    holder.send(&Order::Held(1));
    world.await_runs(1);
    a.send(&Order::Call);
    b.send(&Order::Call);
    holder.process.kill();
    world.await_runs(2);
    assert_eq!(a.reply()[0].answer, b.reply()[0].answer);
    assert_eq!(world.runs(), 2);
}

fn a_frozen_holder_cannot_overwrite_its_successor(store: &Store) {
    let world = World::default();
    let [mut frozen, mut successor] = replicas(&store.url(), &world);
    frozen.send(&Order::Held(1));
    world.await_runs(1);
    sleep(SECOND / 10);
    frozen.process.signal("STOP");
    world.set_truth("new");
    assert_eq!(successor.call(), ["new", "miss"]);
    world.release();
    frozen.process.signal("CONT");
    assert_eq!(frozen.reply()[0].answer.as_deref(), Some("old"));
    assert_eq!(frozen.call(), ["new", "shared hit"]);
}

fn processes_do_not_take_turns_at_a_handler_that_fails(store: &Store) {
    let world = World::default();
    let mut all = replicas::<3>(&store.url(), &world);
    for replica in &mut all {
        replica.send(&Order::Failing(10, 30));
    }
    world.await_runs(1);
    sleep(SECOND);
    world.release();
    assert_eq!(all.iter_mut().flat_map(Replica::reply).filter(|o| o.answer.is_none()).count(), 30);
    assert!(world.have_failures_overlapped());
}

fn invalidations(key: &str) -> [Order; 5] {
    let [key, tag, agent, all] = [&format!("key:{key}"), "tag:tag", "agent:agent", "all"]
        .map(|target| Order::Invalidate(target.to_owned()));
    [key, tag, agent, all, Order::Refresh]
}

fn an_invalidation_reaches_the_memory_of_others_within_a_second(store: &Store) {
    let world = World::default();
    let [mut a, mut b] = replicas(&store.url(), &world);
    for order in invalidations(&b.ask(&Order::Call)[0].key) {
        within(SECOND, || b.call()[1] == "memory hit");
        let truth = format!("{order:?}");
        world.set_truth(&truth);
        a.ask(&order);
        within(SECOND, || b.call()[0] == truth);
    }
    assert_eq!(world.runs(), 6);
}

fn a_run_that_began_before_an_invalidation_elsewhere_is_not_stored(store: &Store) {
    let key = {
        let world = World::default();
        let [mut scout] = replicas(&store.url(), &world);
        scout.ask(&Order::Call).remove(0).key
    };
    for order in invalidations(&key) {
        let world = World::default();
        let [mut early, mut other] = replicas(&store.url(), &world);
        early.ask(&Order::Invalidate("all".to_owned()));
        early.send(&Order::Held(1));
        world.await_runs(1);
        world.set_truth("new");
        other.ask(&order);
        world.release();
        assert_eq!(early.reply()[0].answer.as_deref(), Some("old"));
        assert_eq!([&early.call()[0], &other.call()[0]], ["new", "new"], "{order:?}");
        assert_eq!(world.runs(), 2);
    }
}
