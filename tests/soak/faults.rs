//! What goes wrong with Redis, and with the way to it.

use std::thread::sleep;
use std::time::Duration;

use a2a_cache_tests::{Proxy, Redis};
use fastrand::Rng;

use crate::history::{Span, now};

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Restart,
    Freeze,
    Pause,
    Distance,
    Eviction,
    Flush,
}

impl Fault {
    pub(crate) const ALL: [Self; 6] =
        [Self::Restart, Self::Freeze, Self::Pause, Self::Distance, Self::Eviction, Self::Flush];

    /// Returns when the fault is over, with its span if it was an outage. Distance, eviction and a flush are
    /// not outages, so the checker makes no allowance for them.
    pub(crate) fn inflict(self, redis: &mut Redis, proxy: &Proxy, rng: &mut Rng) -> Option<Span> {
        let (began, mut millis) = (now(), |range| Duration::from_millis(rng.u64(range)));
        match self {
            Self::Restart => {
                redis.kill();
                sleep(millis(100..3000));
                redis.restart();
            }
            Self::Freeze => {
                redis.signal("STOP");
                sleep(millis(100..3000));
                redis.signal("CONT");
            }
            Self::Pause => {
                proxy.hold();
                sleep(millis(300..900));
                proxy.resume();
            }
            Self::Distance => {
                proxy.set_latency(millis(20..150));
                sleep(millis(2000..5000));
                proxy.set_latency(Duration::ZERO);
                return None;
            }
            Self::Eviction => {
                evict(redis, rng);
                return None;
            }
            Self::Flush => {
                redis.run("FLUSHALL");
                return None;
            }
        }
        Some(Span::since(began))
    }
}

/// For a second, deletes keys of every kind as `allkeys-random` would. Half the time the log follows.
fn evict(redis: &Redis, rng: &mut Rng) {
    for _ in 0..50 {
        if let Some(key) = redis.query::<Option<String>>("RANDOMKEY") {
            redis.run(&format!("DEL {key}"));
        }
        sleep(Duration::from_millis(20));
    }
    if rng.bool() {
        for log in redis.keys("*:log") {
            redis.run(&format!("DEL {log}"));
        }
    }
}
