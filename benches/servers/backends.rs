//! Redis and disk, beside `cached`'s stores and a bare `GET`. It starts a `redis-server` of its own.

#![allow(clippy::unnecessary_wraps, clippy::unused_async, reason = "the peer's macro needs both")]

use std::convert::Infallible;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use a2a_cache::{CacheManager, Source, Target, a2a_cached, a2a_invalidates};
use a2a_cache_benches::{Chat, Contender, ROTATION, Reply, Table, chats, race};
use a2a_cache_tests::Redis;
use cached::macros::concurrent_cached;
use cached::{AsyncRedisCache, RedbCache, RedisCache};
use redis::{AsyncCommands, Commands};
use tokio::runtime::Runtime;

const HOUR: Duration = Duration::from_hours(1);

static SERVER: OnceLock<(String, std::path::PathBuf)> = OnceLock::new();

/// The payload and a number that makes it new.
type Request<'a> = (&'a Chat, usize);

fn text(request: Request<'_>) -> String {
    serde_json::to_string(&request).unwrap()
}

#[a2a_cached(cache = cache, skip(cache))]
fn ours(cache: &CacheManager, request: Request<'_>) -> Reply {
    Reply::default()
}

#[a2a_cached(cache = cache, skip(cache))]
async fn ours_async(cache: &CacheManager, request: Request<'_>) -> Reply {
    Reply::default()
}

#[concurrent_cached(
    ty = "RedisCache<String, Reply>",
    create = { RedisCache::builder("sync").ttl(HOUR).connection_string(&SERVER.wait().0).build().unwrap() },
    convert = { text(request) },
    map_error = |error| -> Infallible { panic!("{error}") }
)]
fn peer(request: Request<'_>) -> Result<Reply, Infallible> {
    _ = request;
    Ok(Reply::default())
}

#[concurrent_cached(
    ty = "AsyncRedisCache<String, Reply>",
    create = {
        AsyncRedisCache::builder("async").ttl(HOUR).connection_string(&SERVER.wait().0).build().await.unwrap()
    },
    convert = { text(request) },
    map_error = |error| -> Infallible { panic!("{error}") }
)]
async fn peer_async(request: Request<'_>) -> Result<Reply, Infallible> {
    _ = request;
    Ok(Reply::default())
}

#[concurrent_cached(
    ty = "RedbCache<String, Reply>",
    create = { RedbCache::builder("disk").ttl(HOUR).durable(false).disk_dir(&SERVER.wait().1).build().unwrap() },
    convert = { text(request) },
    map_error = |error| -> Infallible { panic!("{error}") }
)]
fn peer_disk(request: Request<'_>) -> Result<Reply, Infallible> {
    _ = request;
    Ok(Reply::default())
}

/// Makes the requests of one row: the same 256 for hits, or ever new ones for misses.
#[derive(Clone, Copy)]
struct Load {
    chats: &'static [Chat],
    misses: bool,
}

impl Load {
    fn request(self, call: usize) -> Request<'static> {
        static NEW: AtomicUsize = AtomicUsize::new(1);
        (&self.chats[call % ROTATION], if self.misses { NEW.fetch_add(1, Relaxed) } else { 0 })
    }

    fn sync<'a, T>(self, call: impl Fn(Request<'static>) -> T + Sync + 'a) -> Contender<'a> {
        Box::new(move |_, calls| {
            (0..calls).for_each(|number| _ = black_box(call(self.request(number))));
        })
    }

    fn tasks<F>(
        self,
        runtime: &Runtime,
        tasks: usize,
        call: impl Fn(Request<'static>) -> F + Send + Sync + 'static,
    ) -> Contender<'_>
    where
        F: Future + Send,
    {
        let call = Arc::new(call);
        Box::new(move |_, calls| {
            let spawn = |task| {
                let call = call.clone();
                runtime.spawn(async move {
                    for number in (task..calls).step_by(tasks) {
                        black_box(call(self.request(number)).await);
                    }
                })
            };
            let running: Vec<_> = (0..tasks).map(spawn).collect();
            runtime.block_on(async {
                for task in running {
                    task.await.unwrap();
                }
            });
        })
    }
}

fn cache(url: &str, memory: bool) -> &'static CacheManager {
    let builder = CacheManager::builder().url(url);
    Box::leak(Box::new(if memory { builder } else { builder.without_memory() }.build().unwrap()))
}

/// An argument picks the rows that contain it.
fn is_chosen(row: &str) -> bool {
    std::env::args().skip(1).all(|argument| argument.starts_with("--") || row.contains(&argument))
}

fn calls(redis: &Redis) {
    let runtime = &Runtime::new().unwrap();
    let (bare, layered) = (cache(&redis.url(), false), cache(&redis.url(), true));
    let disk = cache(&format!("disk://{}", redis.path("cache.db").display()), false);
    let client = redis::Client::open(redis.url()).unwrap();
    let blocking = std::sync::Mutex::new(client.get_connection().unwrap());
    let multiplexed = runtime.block_on(client.get_multiplexed_async_connection()).unwrap();
    redis
        .connect()
        .set::<_, _, ()>("floor", serde_json::to_string(&Reply::default()).unwrap())
        .unwrap();

    let header = [
        "request",
        "case                      ",
        "bare GET",
        "a2a-cache",
        "cached",
        "ours ÷ cached",
    ];
    let table = Table::new("A call on a shared backend, in µs.", &header);
    for (size, bytes) in [("100 B", 100), ("1 KB", 1000)] {
        let hits = Load { chats: chats(bytes).leak(), misses: false };
        let misses = Load { misses: true, ..hits };
        let sync = |load: Load, cache: &'static CacheManager| {
            let floor = load.sync(|_| blocking.lock().unwrap().get::<_, Vec<u8>>("floor").unwrap());
            vec![load.sync(move |request| ours(cache, request)), load.sync(peer), floor]
        };
        let tasks = |load: Load, cache: &'static CacheManager, tasks| {
            let multiplexed = multiplexed.clone();
            let get = move |_| {
                let mut connection = multiplexed.clone();
                async move { connection.get::<_, Vec<u8>>("floor").await.unwrap() }
            };
            let ours = load.tasks(runtime, tasks, move |request| ours_async(cache, request));
            vec![ours, load.tasks(runtime, tasks, peer_async), load.tasks(runtime, tasks, get)]
        };
        let on_disk =
            |load: Load| vec![load.sync(move |request| ours(disk, request)), load.sync(peer_disk)];
        for (case, contenders) in [
            ("Redis hit, sync", sync(hits, bare)),
            ("Redis hit, async", tasks(hits, bare, 1)),
            ("Redis hit, 64 tasks", tasks(hits, bare, 64)),
            ("Redis with memory, sync", sync(hits, layered)),
            ("Redis with memory, async", tasks(hits, layered, 1)),
            ("Redis miss, sync", sync(misses, bare)),
            ("Redis miss, async", tasks(misses, bare, 1)),
            ("disk hit, sync", on_disk(hits)),
            ("disk miss, sync", on_disk(misses)),
        ] {
            if !is_chosen(case) {
                continue;
            }
            let times = race(1, &contenders);
            let micros = |at: usize| {
                times.get(at).map_or_else(String::new, |nanos| format!("{:.1}", nanos / 1e3))
            };
            table.row(&[
                size,
                case,
                &micros(2),
                &micros(0),
                &micros(1),
                &format!("{:.3}×", times[0] / times[1]),
            ]);
        }
    }
    assert!([bare, layered, disk].iter().all(|cache| cache.stats().total().errors == 0));
}

/// From the end of a run under one manager to the return of a call that waited under another.
fn handover(redis: &Redis) {
    #[a2a_cached(cache = cache, skip(cache, ended))]
    fn slow(cache: &CacheManager, round: u64, ended: &OnceLock<Instant>) {
        thread::sleep(Duration::from_millis(100 + round));
        ended.set(Instant::now()).unwrap();
    }

    let caches = [(); 2].map(|()| cache(&redis.url(), true));
    let round = |round| {
        let ended = &OnceLock::new();
        thread::scope(|threads| {
            caches.map(|cache| _ = threads.spawn(move || slow(cache, round, ended)))
        });
        ended.wait().elapsed()
    };
    let mut delays: Vec<_> = (0..41).map(round).collect();
    delays.sort();
    Table::new("A waiter's delay after the answer is stored.", &["median ", "longest"])
        .row(&[delays[20], delays[40]].map(|delay| format!("{delay:.1?}")));
}

/// What another client sees while a million entries are invalidated and freed.
fn wide_invalidation(redis: &Redis) {
    redis.run("FLUSHALL");
    let (cache, mut connection) = (cache(&redis.url(), false), redis.connect());
    let chat = &chats(100)[0];
    for number in 0..256 {
        ours(cache, (chat, number));
    }
    let copy = "for i = 1, ARGV[1] do redis.call('COPY', KEYS[1], KEYS[1] .. i) end";
    for key in redis.keys("*:entry:*") {
        redis::cmd("EVAL")
            .arg(copy)
            .arg(1)
            .arg(key)
            .arg(1_000_000 / 256)
            .exec(&mut connection)
            .unwrap();
    }
    let mut watch = |until: &dyn Fn(usize) -> bool| {
        let mut times = Vec::new();
        loop {
            let start = Instant::now();
            let keys = redis::cmd("DBSIZE").query(&mut connection).unwrap();
            times.push(start.elapsed());
            if until(keys) {
                times.sort();
                return [times[times.len() * 99 / 100], times[times.len() - 1]];
            }
            thread::sleep(Duration::from_micros(200));
        }
    };
    let start = Instant::now();
    let before = watch(&|_| start.elapsed() > Duration::from_secs(3));
    let start = Instant::now();
    cache.invalidate(Target::agent("default")).unwrap();
    let (acknowledged, during) = (start.elapsed(), watch(&|keys| keys < 100));
    let header =
        ["invalidate", "all freed", "others' p99 before", "longest", "p99 during", "longest"];
    let times = [acknowledged, start.elapsed(), before[0], before[1], during[0], during[1]];
    Table::new("Invalidating an agent with a million entries.", &header)
        .row(&times.map(|t| format!("{t:.1?}")));
}

/// The hits of unrelated keys in one process, while another writes and Redis holds a million other keys.
fn writes(redis: &Redis) {
    #[a2a_cached(cache = cache, skip(cache), tags(format!("order:{id}")))]
    fn read(cache: &CacheManager, id: u64) {
        thread::sleep(Duration::from_millis(2));
    }
    #[a2a_invalidates(format!("order:{id}"), cache = cache)]
    fn write(cache: &CacheManager, id: u64) {}

    const SECONDS: u64 = 10;
    redis.run("FLUSHALL");
    for part in 0..20 {
        let fill = "for i = 1, 50000 do redis.call('SET', ARGV[1] .. ':' .. i, '') end";
        redis::cmd("EVAL").arg(fill).arg(0).arg(part).exec(&mut redis.connect()).unwrap();
    }
    let header = ["asked a second", "made a second", "p99 of a write", "unrelated hits", "scans"];
    let table = Table::new("Writes beside a million keys.", &header);
    let (reader, writer) = (cache(&redis.url(), true), cache(&redis.url(), true));
    // A new namespace is swept once.
    writer.erase(Target::tag("unused")).unwrap();
    for (round, rate) in (1..).zip([0, 1000, 5000]) {
        redis.run("CONFIG RESETSTAT");
        let start = Instant::now();
        let writing = thread::spawn(move || {
            let paced = |id| {
                thread::sleep(
                    (Duration::from_micros(id * 1_000_000 / rate)).saturating_sub(start.elapsed()),
                );
                let began = Instant::now();
                write(writer, id);
                began.elapsed()
            };
            ((0..rate * SECONDS).map(paced).collect::<Vec<_>>(), start.elapsed())
        });
        // Each key is read ten times, so nine in ten can hit.
        let hit = |call: u64| {
            a2a_cache::observe(|| read(reader, (round << 32) + call / 10)).1.unwrap().source
                != Source::Handler
        };
        let hits: Vec<_> = (0..u64::MAX)
            .take_while(|call| call % 10 > 0 || start.elapsed().as_secs() < SECONDS)
            .map(hit)
            .collect();
        let (mut times, took) = writing.join().unwrap();
        times.sort();
        let stats: String = redis.query("INFO commandstats");
        let scans =
            stats.split_once("cmdstat_scan:calls=").and_then(|(_, rest)| rest.split(',').next());
        let per_mille = hits.iter().filter(|hit| **hit).count() * 1000 / hits.len();
        table.row(&[
            rate.to_string(),
            (times.len() as u128 * 1000 / took.as_millis().max(1)).to_string(),
            format!("{:.1?}", times.get(times.len() * 99 / 100).copied().unwrap_or_default()),
            format!("{}.{}%", per_mille / 10, per_mille % 10),
            scans.unwrap_or("0").to_owned(),
        ]);
    }
}

/// What a frozen Redis costs the calls that meet it, and how soon they use it again.
fn outage(redis: &Redis) {
    let (cache, chat) = (cache(&redis.url(), false), &chats(100)[0]);
    let hits = || a2a_cache::observe(|| ours(cache, (chat, 0))).1.unwrap().source == Source::Shared;
    while !hits() {}
    redis.signal("STOP");
    let call = |_| {
        let start = Instant::now();
        hits();
        start.elapsed()
    };
    let calls: Vec<_> = (0..400).map(call).collect();
    redis.signal("CONT");
    let resumed = Instant::now();
    while !hits() {}
    let times = [*calls.iter().max().unwrap(), calls.iter().sum(), resumed.elapsed()];
    Table::new("A frozen Redis.", &["longest call", "400 calls", "first hit after it"])
        .row(&times.map(|t| format!("{t:.1?}")));
}

fn main() {
    let redis = Redis::start();
    SERVER.set((redis.url(), redis.path(""))).unwrap();
    calls(&redis);
    if is_chosen("waiter") {
        handover(&redis);
    }
    if is_chosen("outage") {
        outage(&redis);
    }
    if is_chosen("writes") {
        writes(&redis);
    }
    if is_chosen("invalidate") {
        wide_invalidation(&redis);
    }
}
