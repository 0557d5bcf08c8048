//! Two gateways on one Redis, while Redis, the agent and one of the gateways are killed in turn.
//!
//! `SOAK_SECONDS` and `SOAK_SEED` change the run. The seed fixes the choices, and not their timing.

#![cfg(target_os = "linux")]

mod agent;
mod callers;

use std::collections::HashSet;
use std::fs;
use std::ops::Range;
use std::thread::sleep;
use std::time::{Duration, Instant};

use a2a_cache_tests::gateway::Gateway;
use a2a_cache_tests::{Redis, free_port, is_child, setting};
use fastrand::Rng;

use self::callers::{CALLERS, Call, Outcome};

const TTL: Duration = Duration::from_secs(3);
/// How late a busy machine may be with a store, or with the news that a process is back.
const TIME_SLACK: Duration = Duration::from_secs(2);
const MEMORY_SLACK_KIB: usize = 8 << 10;
/// The gateway that is never killed, and the one that is.
const SURVIVOR: usize = 0;
const MORTAL: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Redis,
    Agent,
    Gateway,
}

#[derive(Debug)]
struct Outage {
    victim: Victim,
    span: Range<Instant>,
}

impl Outage {
    /// Whether the call may fail for it. None may for Redis, or for a gateway that it did not use.
    fn excuses(&self, call: &Call) -> bool {
        let is_needed = match self.victim {
            Victim::Redis => false,
            Victim::Agent => true,
            Victim::Gateway => call.gateway == MORTAL,
        };
        is_needed && call.span.start < self.span.end + TIME_SLACK && self.span.start < call.span.end
    }
}

struct History {
    calls: Vec<Call>,
    outages: Vec<Outage>,
    /// The survivor's memory, ten times a second.
    resident_kib: Vec<usize>,
}

fn resident_kib(process: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let resident = status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1);
    resident.expect("the gateway ended").parse().unwrap()
}

fn soak(seed: u64, length: Duration) -> History {
    let (mut rng, mut redis) = (Rng::with_seed(seed), Redis::start());
    let [agent_address, addresses @ ..] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let mut agent = agent::start(&agent_address);
    let (upstream, cache) = (format!("http://{agent_address}"), redis.url());
    let ttl = format!("{}s", TTL.as_secs());
    let start = |index: usize| {
        let flags = ["--stateless", "--url", &cache, "--ttl", &ttl, "--listen", &addresses[index]];
        Gateway::start(&upstream, &flags)
    };
    let mut gateways = [SURVIVOR, MORTAL].map(start);

    let (runtime, end) = (tokio::runtime::Runtime::new().unwrap(), Instant::now() + length);
    let urls = addresses.each_ref().map(|address| format!("http://{address}/rpc"));
    // Each caller has three connections, so that its requests meet.
    let callers: Vec<_> = (0..CALLERS * 3)
        .map(|n| runtime.spawn(callers::call_until(end, n % CALLERS, urls.clone(), rng.fork())))
        .collect();
    let survivor = gateways[SURVIVOR].process.0.id();
    let memory = std::thread::spawn(move || {
        let mut samples = Vec::new();
        while Instant::now() < end {
            samples.push(resident_kib(survivor));
            sleep(Duration::from_millis(100));
        }
        samples
    });

    let mut outages = Vec::new();
    while Instant::now() < end {
        let mut victims = [Victim::Redis, Victim::Agent, Victim::Gateway];
        rng.shuffle(&mut victims);
        for victim in victims {
            sleep(Duration::from_millis(rng.u64(2000..4000)));
            if Instant::now() >= end {
                break;
            }
            let (began, downtime) = (Instant::now(), Duration::from_millis(rng.u64(100..1000)));
            match victim {
                Victim::Redis => redis.kill(),
                Victim::Agent => agent.kill(),
                Victim::Gateway => gateways[MORTAL].process.kill(),
            }
            sleep(downtime);
            match victim {
                Victim::Redis => redis.restart(),
                Victim::Agent => agent = agent::start(&agent_address),
                Victim::Gateway => gateways[MORTAL] = start(MORTAL),
            }
            outages.push(Outage { victim, span: began..Instant::now() });
        }
    }
    let calls = callers.into_iter().flat_map(|caller| runtime.block_on(caller).unwrap()).collect();
    History { calls, outages, resident_kib: memory.join().unwrap() }
}

#[test]
fn no_death_brings_a_wrong_answer_a_needless_failure_or_a_leak() {
    if is_child() {
        return agent::serve();
    }
    let (seed, seconds) = (setting("SOAK_SEED", 1), setting("SOAK_SECONDS", 15));
    let History { calls, outages, resident_kib } = soak(seed, Duration::from_secs(seconds));

    let (mut hits, mut failures, mut runs, mut violations) = (0, 0, HashSet::new(), Vec::new());
    for call in &calls {
        match &call.outcome {
            Outcome::Answered { run, is_hit } => {
                hits += usize::from(*is_hit);
                runs.insert(run);
            }
            Outcome::Failed(_) if outages.iter().any(|outage| outage.excuses(call)) => {
                failures += 1;
            }
            _ => violations.push(call),
        }
    }
    let (early, late) = resident_kib.split_at(resident_kib.len() / 2);
    let [early, late] = [early, late].map(|half| *half.iter().max().unwrap());
    println!(
        "seed {seed}: {} calls, {hits} hits, {} runs, {failures} failed in an outage, {} kills, longest call {:.1?}, KiB {early} then {late}",
        calls.len(),
        runs.len(),
        outages.len(),
        calls.iter().map(|call| call.span.end - call.span.start).max().unwrap(),
    );
    let examples = &violations[..violations.len().min(5)];
    assert!(
        examples.is_empty(),
        "{} violations, such as {examples:#?} {outages:?}",
        violations.len()
    );
    assert!(late < early + MEMORY_SLACK_KIB, "memory grew from {early} to {late} KiB");
    assert!(hits > 50 && failures > 0, "too little happened");
}
