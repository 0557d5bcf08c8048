//! Constants as the values of `ttl` and the stale options.

use std::time::Duration;

use a2a_cache::{CacheManager, TestClock, Ttl, a2a_cached, aobserve};
use a2a_cache_tests::{Gate, Runs};
use async_trait::async_trait;
use futures::executor::block_on;
use futures::poll;

const MINUTE: Duration = Duration::from_mins(1);

mod config {
    pub(super) const TTL: a2a_cache::Ttl = a2a_cache::Ttl::After(super::MINUTE.saturating_mul(2));
}

fn cache() -> (CacheManager, TestClock) {
    let clock = TestClock::new();
    (CacheManager::builder().clock(clock.clone()).build().unwrap(), clock)
}

/// The minutes after which `handler` runs again, if it does within two hours.
fn minutes_fresh(handler: impl Fn(&Runs) -> usize) -> Option<usize> {
    let ((cache, clock), runs) = (cache(), Runs::default());
    (0..120).find(|_| {
        let run = cache.scope(|| handler(&runs));
        clock.advance(MINUTE);
        run > 1
    })
}

#[test]
fn a_ttl_can_be_any_constant_expression() {
    macro_rules! minutes_fresh_with {
        ($ttl:expr) => {{
            #[a2a_cached(ttl = $ttl)]
            fn handler(runs: &Runs) -> usize {
                runs.tick()
            }
            minutes_fresh(handler)
        }};
    }

    assert_eq!(minutes_fresh_with!(MINUTE), Some(1));
    assert_eq!(minutes_fresh_with!(config::TTL), Some(2));
    assert_eq!(minutes_fresh_with!(Duration::from_mins(3)), Some(3));
    assert_eq!(minutes_fresh_with!(if cfg!(test) { MINUTE } else { Duration::MAX }), Some(1));
    assert_eq!(minutes_fresh_with!("4m"), Some(4));
    assert_eq!(minutes_fresh_with!(Ttl::Never), None);
    assert_eq!(minutes_fresh_with!(Duration::MAX), None);
}

#[test]
fn each_implementor_of_a_trait_has_its_own_ttl() {
    #[async_trait]
    trait Agent {
        const TTL: Duration;

        #[a2a_cached(ttl = Self::TTL)]
        async fn answer(runs: &Runs) -> usize {
            runs.tick()
        }
    }

    struct Every<const MINUTES: u64>;

    impl<const MINUTES: u64> Agent for Every<MINUTES> {
        const TTL: Duration = Duration::from_mins(MINUTES);
    }

    assert_eq!(minutes_fresh(|runs| block_on(Every::<3>::answer(runs))), Some(3));
    assert_eq!(minutes_fresh(|runs| block_on(Every::<7>::answer(runs))), Some(7));
}

#[test]
fn a_constant_sets_how_long_a_stale_answer_stands_in_for_an_error() {
    #[a2a_cached(ttl = MINUTE, stale_if_error = config::TTL, skip(result))]
    fn flaky(result: Result<u8, ()>) -> Result<u8, ()> {
        result
    }

    let (cache, clock) = cache();
    cache.scope(|| {
        assert_eq!(flaky(Ok(1)), Ok(1));
        clock.advance(2 * MINUTE);
        assert_eq!(flaky(Err(())), Ok(1));
        clock.advance(MINUTE);
        assert_eq!(flaky(Err(())), Err(()));
    });
}

#[tokio::test]
async fn a_constant_sets_how_long_a_stale_answer_is_served_during_a_new_run() {
    #[a2a_cached(ttl = MINUTE, stale_while_revalidate = Duration::from_mins(2), skip(gate))]
    async fn slow(gate: Option<&Gate>) {
        if let Some(gate) = gate {
            gate.pass().await;
        }
    }

    let ((cache, clock), gate) = (cache(), Gate::default());
    let test = async {
        slow(None).await;
        clock.advance(2 * MINUTE);
        let mut leader = Box::pin(slow(Some(&gate)));
        assert!(poll!(&mut leader).is_pending());
        assert!(aobserve(slow(None)).await.1.unwrap().stale);
        clock.advance(MINUTE);
        assert!(poll!(Box::pin(slow(None))).is_pending());
    };
    cache.ascope(test).await;
}
