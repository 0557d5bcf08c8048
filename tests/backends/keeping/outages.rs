//! Redis is away for a while, and comes back with its data.

use std::thread::sleep;
use std::time::Duration;

use a2a_cache::{CacheManager, Source, Target};
use a2a_cache_tests::eventually;

use super::{BLIP, PAST_A_LEASE, SECOND, SHORT_TERM, Scene};

#[test]
fn runs_that_begin_during_a_pause_are_joined_and_stored() {
    let scene = Scene::new();
    let (holder, other) = (scene.process(), scene.process());
    scene.redis.signal("STOP");
    let runs = scene.start(&holder, 0..20);
    sleep(BLIP);
    scene.redis.signal("CONT");
    scene.await_leases(20);
    let joiners = [scene.start(&holder, 0..20), scene.start(&other, 0..20)];
    sleep(Duration::from_millis(1200));
    let answers = runs.finish();
    for calls in joiners {
        assert_eq!(calls.finish(), answers);
    }
    scene.assert_paid_once(&answers);
}

#[test]
fn a_stall_takes_from_memory_only_what_was_invalidated_meanwhile() {
    let scene = Scene::new();
    let cache = scene.process();
    let answers = scene.ask_each(&cache, 0..1000);
    scene.proxy.hold();
    scene.bystander().invalidate(Target::tag("paid:0")).unwrap();
    sleep(Duration::from_millis(900));
    scene.proxy.resume();
    eventually(|| scene.ask(&cache, 0).0 != answers[0]);
    let kept = (1..)
        .zip(&answers[1..])
        .filter(|(n, answer)| scene.ask(&cache, *n) == (**answer, Source::Memory));
    assert_eq!(kept.count(), 999);
}

/// Ten runs begin before the outage and ten during it. All end during it.
fn stores_what_ended_during(
    mut scene: Scene,
    length: Duration,
    fault: fn(&mut Scene),
    cure: fn(&mut Scene),
) {
    let cache =
        CacheManager::builder().url(&scene.proxy.url()).lease_term(SHORT_TERM).build().unwrap();
    scene.await_contact(&cache);
    let early = scene.start(&cache, 0..10);
    scene.await_leases(10);
    fault(&mut scene);
    let answers = [early.finish(), scene.start(&cache, 10..20).finish()].concat();
    sleep(length);
    cure(&mut scene);
    scene.await_stored(20);
    scene.assert_paid_once(&answers);
    assert_eq!(scene.ask_each(&cache, 0..20), answers);
}

#[test]
fn runs_that_end_during_a_stall_are_stored_after_it() {
    stores_what_ended_during(Scene::new(), SECOND, |it| it.proxy.hold(), |it| it.proxy.resume());
}

#[test]
fn runs_that_end_during_a_restart_that_loses_nothing_are_stored_after_it() {
    let scene = Scene::with("appendonly yes\nappendfsync always");
    stores_what_ended_during(scene, SECOND, |it| it.redis.kill(), |it| it.redis.restart());
}

#[test]
fn runs_that_end_during_an_outage_that_outlasts_their_leases_are_stored_after_it() {
    let scene = Scene::new();
    stores_what_ended_during(scene, PAST_A_LEASE, |it| it.proxy.cut(), |it| it.proxy.resume());
}

fn waiters_outlast(fault: fn(&Scene), cure: fn(&Scene)) {
    let scene = Scene::new();
    let (holder, other) = (scene.bystander(), scene.process());
    let runs = scene.start(&holder, 0..10);
    scene.await_leases(10);
    let waiters = scene.start(&other, 0..10);
    sleep(SECOND);
    fault(&scene);
    sleep(BLIP);
    cure(&scene);
    sleep(SECOND);
    let answers = runs.finish();
    assert_eq!(waiters.finish(), answers);
    scene.assert_paid_once(&answers);
}

#[test]
fn waiters_in_another_process_go_on_waiting_through_a_pause() {
    waiters_outlast(|it| it.redis.signal("STOP"), |it| it.redis.signal("CONT"));
}

#[test]
fn waiters_in_another_process_go_on_waiting_while_their_connections_are_cut() {
    waiters_outlast(|it| it.proxy.cut(), |it| it.proxy.resume());
}
