//! Lost replies, late requests and damaged tasks.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a::{TaskState, error_code};
use a2a_cache::server::RedisTaskStore;
use a2a_cache_tests::echo::Echo;
use a2a_cache_tests::{Redis, Runs, eventually};
use a2a_server::{RequestHandler, TaskStore};
use futures::{StreamExt, TryStreamExt, stream};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, RedisFuture, Value};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::executor::with;
use crate::layer::{Script, by_token, message, sent};
use crate::{bearer, code, from, store, task, text};

/// Shows each request that succeeds to a function, which says whether its reply is lost.
#[derive(Clone)]
struct Tapped(MultiplexedConnection, Arc<dyn Fn(&Cmd) -> bool + Send + Sync>);

impl ConnectionLike for Tapped {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async {
            match self.0.req_packed_command(command).await? {
                reply if !matches!(reply, Value::ServerError(_)) && self.1(command) => {
                    Err(std::io::Error::from(std::io::ErrorKind::TimedOut).into())
                }
                reply => Ok(reply),
            }
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        all: &'a redis::Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.0.req_packed_commands(all, offset, count)
    }

    fn get_db(&self) -> i64 {
        0
    }
}

/// A store that loses the reply to each request whose text `is_lost` accepts.
pub(crate) async fn tapped(
    redis: &Redis,
    is_lost: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> RedisTaskStore {
    with_tap(redis, move |command| is_lost(&String::from_utf8_lossy(&command.get_packed_command())))
        .await
}

async fn with_tap(
    redis: &Redis,
    tap: impl Fn(&Cmd) -> bool + Send + Sync + 'static,
) -> RedisTaskStore {
    let client = redis::Client::open(redis.url()).unwrap();
    let connection = client.get_multiplexed_async_connection().await.unwrap();
    RedisTaskStore::from_connection(Tapped(connection, Arc::new(tap)))
}

#[tokio::test]
async fn a_message_whose_acknowledgement_is_lost_still_runs() {
    let (redis, echo, writes) = (Redis::start(), Echo::default(), Runs::default());
    let counter = writes.clone();
    let first_beginning =
        move |command: &str| command.contains("\n\"turn_began\"") && counter.tick() == 1;
    let replica =
        by_token(echo.clone()).store("agent", tapped(&redis, first_beginning).await).build();
    assert_eq!(text(&sent(&replica, &bearer("alice"), message("m", "hi")).await), "hi");
    assert_eq!((echo.runs.count(), writes.count()), (1, 2));
}

#[tokio::test]
async fn a_late_copy_of_an_update_does_not_undo_a_later_one() {
    let (redis, writes) = (Redis::start(), Arc::<Mutex<Vec<Cmd>>>::default());
    let kept = writes.clone();
    let store =
        with_tap(&redis, move |command| (kept.lock().unwrap().push(command.clone()), false).1)
            .await;
    store.create(task("t", "c", "SUBMITTED", 0)).await.unwrap();
    for (second, state) in (1..).zip(["WORKING", "WORKING", "INPUT_REQUIRED"]) {
        store.update(task("t", "c", state, second)).await.unwrap();
    }
    for write in writes.lock().unwrap().iter().rev() {
        write.exec(&mut redis.connect()).unwrap();
    }
    assert_eq!(store.get("t").await.unwrap(), Some(task("t", "c", "INPUT_REQUIRED", 3)));
}

#[tokio::test]
async fn a_follow_up_that_a_damaged_task_keeps_refusing_is_an_error() {
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    let replica = by_token(Echo::default()).store("agent", store(&redis)).build();
    let id = sent(&replica, alice, message("m", "ask")).await.id;
    let key = format!("a2a:task:{{v1}}:task:{id}");
    while redis.query(&format!("HEXISTS {key} holder")) {
        tokio::task::yield_now().await;
    }
    redis.run(&format!("HSET {key} holder nobody"));
    let follow_up = with(message("n", "yes"), "/message/taskId", json!(id));
    assert_eq!(
        code(replica.send_message(alice, from(follow_up)).await),
        Some(error_code::INTERNAL_ERROR)
    );
}

#[test]
fn the_turns_of_a_dead_replica_end_whatever_became_of_their_tasks_or_of_the_first_runtime() {
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    let replica =
        || by_token(Script(|_| stream::pending().boxed())).store("agent", store(&redis)).build();
    let (survivor, [sound, corrupt]) = Runtime::new().unwrap().block_on(async {
        let doomed = replica();
        let start = async |id| {
            let request =
                with(message(id, "hi"), "/configuration", json!({"returnImmediately": true}));
            sent(&doomed, alice, request).await.id
        };
        (replica(), [start("a").await, start("b").await])
    });
    Runtime::new().unwrap().block_on(async {
        let subscribe =
            async |id| survivor.subscribe_to_task(alice, from(json!({"id": id}))).await.unwrap();
        let streams = [subscribe(&sound).await, subscribe(&corrupt).await];
        redis.run(&format!("HSET a2a:task:{{v1}}:task:{corrupt} snapshot {{broken"));
        let ends = futures::future::join_all(streams.map(TryStreamExt::try_collect::<Vec<_>>));
        let ends = tokio::time::timeout(Duration::from_mins(1), ends).await.unwrap();
        assert!(ends.into_iter().map(code).eq([None, Some(error_code::TASK_NOT_FOUND)]));
        assert_eq!(
            store(&redis).get(&sound).await.unwrap().unwrap().status.state,
            TaskState::Failed
        );
        eventually(|| redis.keys("*:turns").is_empty());
    });
}
