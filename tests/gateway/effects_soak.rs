//! Two gateways on one Redis, in front of a shop. Callers read, write and retry, while gateways are killed.
//!
//! `SOAK_SECONDS` and `SOAK_SEED` change the run. The seed fixes the choices, and not their timing.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use a2a_cache_tests::{Redis, free_port, setting};
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use crate::scripted::{BLOCKING, Reply, STREAM};
use crate::shop::{Order, Shop, gateway, order, serve_agent};

const CALLERS: usize = 4;
const ORDERS: usize = 6;

#[derive(Debug)]
struct Call {
    caller: usize,
    number: usize,
    is_write: bool,
    span: Range<Instant>,
    /// How many writes the order had had. `None` if the caller was told that the outcome is unknown.
    count: Option<usize>,
    /// For such a write, its place among those of its order, if it had been made by then.
    made: Option<usize>,
    /// Whether a try of it reached the agent.
    ran: bool,
    retries: usize,
}

/// `None` unless the whole reply came.
async fn attempt(send: &Order, urls: &[String; 2], rng: &mut Rng) -> Option<Reply> {
    let request =
        send.call(&urls[rng.usize(..2)], [BLOCKING, STREAM][rng.usize(..2)], &send.params);
    let patience = if rng.u8(..8) == 0 { rng.u64(..20) } else { 60_000 };
    let whole = async {
        let response = request.send().await.ok()?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Some(Reply { status, headers, body: response.text().await.ok()? })
    };
    timeout(Duration::from_millis(patience), whole).await.ok()?
}

async fn call_until(
    end: Instant,
    caller: usize,
    urls: [String; 2],
    shop: Shop,
    mut rng: Rng,
) -> Vec<Call> {
    let mut calls = Vec::new();
    while Instant::now() < end {
        let (number, is_write, began) = (rng.usize(..ORDERS), rng.u8(..12) == 0, Instant::now());
        let verb = if is_write { "write" } else { "read" };
        let (send, mut retries) = (order(&caller.to_string(), &format!("{verb} {number}")), 0);
        let reply = loop {
            match attempt(&send, &urls, &mut rng).await {
                // Some callers lose a reply that came.
                Some(reply) if rng.u8(..10) > 0 => break reply,
                _ => retries += 1,
            }
            sleep(Duration::from_millis(5)).await;
        };
        let (span, id) =
            (began..Instant::now(), send.params["message"]["messageId"].as_str().unwrap());
        let count = reply.text().parse().ok();
        assert!(count.is_some() || reply.body.contains("its outcome is unknown"), "{}", reply.body);
        let made = shop
            .writes
            .lock()
            .unwrap()
            .get(&number.to_string())
            .and_then(|ids| ids.iter().position(|it| it == id));
        let ran = shop.seen.lock().unwrap().contains(id);
        calls.push(Call {
            caller,
            number,
            is_write,
            span,
            count,
            made: made.map(|at| at + 1),
            ran,
            retries,
        });
        sleep(Duration::from_millis(rng.u64(..20))).await;
    }
    calls
}

/// Whether `read` missed a write that was answered before it began, or its own caller's of unknown outcome.
fn is_stale(read: &Call, writes: &[&Call]) -> bool {
    let before =
        writes.iter().filter(|it| it.number == read.number && it.span.end < read.span.start);
    let known = before.filter_map(|it| it.count.or(it.made.filter(|_| it.caller == read.caller)));
    read.count.is_some_and(|count| known.max() > Some(count))
}

/// Whether its caller had had the same answer before, with no write of that order under way since.
fn could_hit(read: &Call, reads: &[&Call], writes: &[&Call]) -> bool {
    let same = reads.iter().filter(|it| (it.caller, it.number) == (read.caller, read.number));
    let last = same
        .filter(|it| it.count.is_some() && it.span.end < read.span.start)
        .map(|it| it.span.start)
        .max();
    last.is_some_and(|since| {
        !writes.iter().any(|it| {
            it.number == read.number && it.span.end > since && it.span.start < read.span.end
        })
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn no_effect_happens_twice_no_read_is_stale_and_few_hits_are_lost() {
    let (seed, seconds) = (setting("SOAK_SEED", 1), setting("SOAK_SECONDS", 20));
    let (mut rng, redis) = (Rng::with_seed(seed), Redis::start());
    let shop = Shop { pace: Duration::from_millis(10), ..Shop::default() };
    let (upstream, cache) = (serve_agent(shop.clone()).await, redis.url());
    let addresses = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
    let start = |at: usize| {
        gateway(
            &upstream,
            &["--stateless", "--safe-retries", "--url", &cache, "--listen", &addresses[at]],
        )
    };
    let mut gateways = [0, 1].map(start);
    let (urls, end) = (
        gateways.each_ref().map(|it| it.url.clone()),
        Instant::now() + Duration::from_secs(seconds),
    );
    // Each caller has two connections, so that its requests meet.
    let callers: Vec<_> = (0..CALLERS * 2)
        .map(|n| tokio::spawn(call_until(end, n % CALLERS, urls.clone(), shop.clone(), rng.fork())))
        .collect();
    let mut kills = 0;
    while Instant::now() + Duration::from_secs(4) < end {
        sleep(Duration::from_millis(rng.u64(2000..4000))).await;
        let victim = rng.usize(..2);
        gateways[victim].process.kill();
        (gateways[victim], kills) = (start(victim), kills + 1);
    }
    let calls: Vec<_> =
        futures::future::try_join_all(callers).await.unwrap().into_iter().flatten().collect();

    let (writes, reads): (Vec<_>, Vec<_>) = calls.iter().partition(|call| call.is_write);
    let possible: Vec<_> = reads.iter().filter(|read| could_hit(read, &reads, &writes)).collect();
    let hits = possible.iter().filter(|read| !read.ran && read.count.is_some()).count();
    let retries: usize = calls.iter().map(|call| call.retries).sum();
    println!(
        "seed {seed}: {} reads, {} writes, {retries} retries, {kills} kills, {} unknown outcomes, {hits} of {} possible hits",
        reads.len(),
        writes.len(),
        calls.iter().filter(|call| call.count.is_none()).count(),
        possible.len(),
    );
    for ids in shop.writes.lock().unwrap().values() {
        assert_eq!(ids.iter().collect::<HashSet<_>>().len(), ids.len(), "an effect happened twice");
    }
    let wrong = writes.iter().find(|write| write.count.is_some() && write.count != write.made);
    assert!(wrong.is_none(), "a write got another's outcome: {wrong:?}");
    let stale = reads.iter().find(|read| is_stale(read, &writes));
    assert!(stale.is_none(), "a read was stale: {stale:?}");
    assert!(hits * 100 >= possible.len() * 95);
    assert!(hits > 100 && writes.len() > 10 && retries > 10 && kills > 0, "too little happened");
}
