//! Three processes on one Redis, while it suffers each [`Fault`] and two of them are killed.
//!
//! `SOAK_SECONDS` and `SOAK_SEED` change the run. The seed fixes the choices, and not their timing.

#![cfg(target_os = "linux")]

mod batches;
mod check;
mod cost;
mod faults;
mod history;
mod streams;
mod worker;

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;
use std::{env, fs};

use a2a_cache_tests::setting;
use a2a_cache_tests::{Process, Proxy, Redis, child, is_child};
use fastrand::Rng;
use tempfile::NamedTempFile;

use self::check::{Violation, peaks, violations};
use self::cost::Cost;
use self::faults::Fault;
use self::history::{Ending, History, now};
use self::worker::Orders;

const ORDERS: &str = "SOAK_ORDERS";

/// Returns what happened, and the id of the worker that was never killed.
fn soak(seed: u64, length: Duration, is_faulty: bool) -> (History, u32) {
    let (mut rng, mut history, mut logs) =
        (Rng::with_seed(seed), History { length, ..History::default() }, Vec::new());
    let mut redis =
        if rng.bool() { Redis::with("appendonly yes\nappendfsync always") } else { Redis::start() };
    let proxy = Proxy::to(&redis);
    let url = proxy.url();
    let mut start = |seed| {
        let log = NamedTempFile::new().unwrap().into_temp_path();
        let orders = Orders { url: url.clone(), log: log.to_path_buf(), seed, is_faulty };
        logs.push(log);
        let mut command = child();
        command.env(ORDERS, serde_json::to_string(&orders).unwrap());
        Process(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    };
    let mut workers = [(); 3].map(|()| start(rng.u64(..)));
    let (end, mut faults) = (now() + length, Vec::new());
    loop {
        sleep(Duration::from_millis(rng.u64(500..4000)).min(end.saturating_sub(now())));
        for worker in &mut workers {
            assert_eq!(worker.0.try_wait().unwrap(), None, "a worker ended");
        }
        if now() >= end {
            break;
        }
        // Dealt like cards, so that a short run meets most kinds. `None` kills a worker.
        if faults.is_empty() {
            faults = Fault::ALL.map(Some).into_iter().chain([None]).collect();
            rng.shuffle(&mut faults);
        }
        match faults.pop().unwrap() {
            // An outage could clear away the answers that outlive their TTL.
            _ if is_faulty => {}
            None => {
                workers[rng.usize(1..3)] = start(rng.u64(..));
                history.killed += 1;
            }
            Some(fault) => history.outages.extend(fault.inflict(&mut redis, &proxy, &mut rng)),
        }
    }
    let survivor = workers[0].0.id();
    drop(workers);
    for log in logs {
        // A kill may cut the last line short.
        for line in fs::read_to_string(log)
            .unwrap()
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
        {
            history.add(serde_json::from_str(line).unwrap());
        }
    }
    (history, survivor)
}

fn serve() {
    worker::serve(&serde_json::from_str(&env::var(ORDERS).unwrap()).unwrap());
}

#[test]
fn no_fault_brings_a_wrong_answer_a_hang_or_a_leak() {
    if is_child() {
        return serve();
    }
    let (seed, seconds) = (setting("SOAK_SEED", 1), setting("SOAK_SECONDS", 25));
    let (history, survivor) = soak(seed, Duration::from_secs(seconds), false);
    let hits = history.calls.iter().filter(|call| call.answer.run.began < call.span.began).count();
    println!(
        "seed {seed}: {} calls, {hits} hits, {} invalidations, {} outages, {} kills, longest wait {:.1?}, KiB {:?}, files {:?}",
        history.calls.len(),
        history.invalidations.len(),
        history.outages.len(),
        history.killed,
        history.health.iter().map(|health| health.waiting).max().unwrap(),
        peaks(&history, survivor, |health| health.resident_kib),
        peaks(&history, survivor, |health| health.open_files),
    );
    let ended = |ending| history.readings.iter().filter(|it| it.ending == ending).count();
    let kinds = [
        ("streams read whole", ended(Ending::Finished)),
        ("streams dropped", ended(Ending::Dropped)),
        ("streams that failed", ended(Ending::Failed)),
        ("streams joined live", history.readings.iter().filter(|it| it.joined_live()).count()),
        ("batches", history.batches.len()),
        ("batches that joined a run", history.batches.iter().filter(|it| it.joined()).count()),
    ];
    println!("seed {seed}: {}", kinds.map(|(kind, count)| format!("{count} {kind}")).join(", "));
    println!("seed {seed}: {}", Cost::of(&history));
    let found = violations(&history, survivor);
    assert!(found.is_empty(), "{} violations, such as {:#?}", found.len(), found[0]);
    let shared = history.calls.iter().filter(|call| call.answer.worker != call.worker).count();
    assert!(shared > 100 && !history.invalidations.is_empty(), "too little happened");
    assert!(kinds.iter().all(|(_, count)| *count > 0), "too little happened: {kinds:?}");
}

#[test]
fn the_checker_catches_planted_faults() {
    if is_child() {
        return serve();
    }
    let (history, survivor) = soak(1, Duration::from_secs(10), true);
    let found = violations(&history, survivor);
    assert!(found.iter().any(|it| matches!(it, Violation::WrongAnswer(_))));
    assert!(found.iter().any(|it| matches!(it, Violation::Expired(_))));
    assert!(found.iter().any(|it| matches!(it, Violation::NotRefreshed(_))));
    for is_own in [true, false] {
        assert!(found.iter().any(|it| matches!(it, Violation::Invalidated(call, by) if (call.worker == by.worker) == is_own)));
    }
    assert!(found.iter().any(|it| matches!(it, Violation::WrongStream(_))));
    assert!(found.iter().any(|it| matches!(it, Violation::Splice(_))));
    assert!(found.iter().any(|it| matches!(it, Violation::EarlyEnd(_))));
    assert!(found.iter().any(|it| matches!(it, Violation::NeedlessError(_))));
    assert!(found.iter().any(|it| matches!(it, Violation::WrongIndex(_))));
    assert!(found.iter().any(|it| matches!(it, Violation::Hang(_))));
    assert!(found.iter().any(|it| matches!(it, Violation::MemoryGrowth(_))));
    assert!(found.iter().any(|it| matches!(it, Violation::FileGrowth(_))));
}
