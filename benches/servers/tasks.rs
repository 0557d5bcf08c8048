//! The task store beside a bare `SET` and `GET`, and a page of a short and of a long list.

use a2a_cache::a2a::{ListTasksRequest, Task};
use a2a_cache::a2a_server::TaskStore;
use a2a_cache::server::RedisTaskStore;
use a2a_cache_benches::{Contender, Table, race};
use a2a_cache_tests::Redis;
use redis::AsyncCommands;
use serde_json::json;
use tokio::runtime::Runtime;

/// About 2 KB of JSON.
fn task(id: &str, tick: usize) -> Task {
    let part = json!([{"text": "First gather the sources, then compare them. ".repeat(19)}]);
    let timestamp = format!("2026-01-01T00:00:00.{:06}Z", tick % 1_000_000);
    let task = json!({
        "id": id, "contextId": id, "status": {"state": "TASK_STATE_WORKING", "timestamp": timestamp},
        "history": [{"messageId": "m", "role": "ROLE_USER", "parts": part}],
        "artifacts": [{"artifactId": "a", "parts": part}],
    });
    serde_json::from_value(task).unwrap()
}

fn repeated<'a>(runtime: &'a Runtime, call: impl AsyncFn(usize) + Sync + 'a) -> Contender<'a> {
    Box::new(move |_, calls| {
        runtime.block_on(async {
            for number in 0..calls {
                call(number).await;
            }
        });
    })
}

fn row(table: &Table, name: &str, contenders: &[Contender<'_>; 2]) {
    let times = race(1, contenders);
    let [first, second] = [times[0], times[1]].map(|nanos| format!("{:.0}", nanos / 1e3));
    table.row(&[name, &first, &second, &format!("{:.2}×", times[0] / times[1])]);
}

fn main() {
    let (runtime, redis) = (&Runtime::new().unwrap(), Redis::start());
    let store = RedisTaskStore::new(&redis.url()).unwrap();
    let bare = runtime
        .block_on(redis::Client::open(redis.url()).unwrap().get_multiplexed_async_connection())
        .unwrap();
    let versions = [task("t", 1), task("t", 2)];
    let bytes = serde_json::to_vec(&versions[0]).unwrap();
    runtime.block_on(store.create(versions[0].clone())).unwrap();

    let table = Table::new(
        &format!("A task of {} bytes, in µs.", bytes.len()),
        &["operation       ", "store", "bare", "ratio"],
    );
    for (name, step) in [("save, new status", 1), ("save, same status", 0)] {
        let save = repeated(runtime, async |n| {
            _ = store.update(versions[n * step % 2].clone()).await.unwrap();
        });
        row(
            &table,
            name,
            &[save, repeated(runtime, async |_| bare.clone().set("bare", &bytes).await.unwrap())],
        );
    }
    let get = repeated(runtime, async |_| _ = store.get("t").await.unwrap().unwrap());
    row(
        &table,
        "get",
        &[
            get,
            repeated(runtime, async |_| _ = bare.clone().get::<_, Vec<u8>>("bare").await.unwrap()),
        ],
    );

    let stores = [100_000, 1000].map(|count| {
        let store = store.clone().with_prefix(&format!("{count}:"));
        let fill = |first| {
            let store = store.clone();
            runtime.spawn(async move {
                for number in (first..count).step_by(32) {
                    store.create(task(&number.to_string(), number)).await.unwrap();
                }
            })
        };
        (0..32)
            .map(fill)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|filling| runtime.block_on(filling).unwrap());
        store
    });
    let request: &ListTasksRequest =
        &serde_json::from_value(json!({"status": "TASK_STATE_WORKING"})).unwrap();
    let pages = stores.each_ref().map(|store| {
        repeated(runtime, async move |_| {
            assert_eq!(store.list(request).await.unwrap().tasks.len(), 50);
        })
    });
    row(
        &Table::new(
            "A page of 50 tasks, in µs.",
            &["operation", "of 100,000", "of 1,000", "ratio"],
        ),
        "list",
        &pages,
    );
}
