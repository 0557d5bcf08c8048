//! Work and memory grow no faster than the job, and stop at their limits.

use a2a::{Part, StreamResponse, TaskState, error_code};
use a2a_cache::server::Replica;
use a2a_cache_tests::Redis;
use a2a_cache_tests::echo::{Echo, chunk, status};
use a2a_server::{ExecutorContext, RequestHandler};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::executor::say;
use crate::layer::{Script, burst, by_token, pairs, sent};
use crate::turns::{answer, at_once};
use crate::{bearer, code, from, store, text};

/// The bytes that Redis has read and written.
fn traffic(redis: &Redis) -> [u64; 2] {
    let stats: redis::InfoDict = redis.query("INFO stats");
    ["input", "output"].map(|way| stats.get(&format!("total_net_{way}_bytes")).unwrap())
}

/// What Redis reads and writes during `work`.
async fn traffic_of<T>(redis: &Redis, work: impl Future<Output = T>) -> [u64; 2] {
    let before = traffic(redis);
    work.await;
    let after = traffic(redis);
    [0, 1].map(|way| after[way] - before[way])
}

/// A replica that has already sent Redis its scripts.
async fn warm(redis: &Redis, executor: impl a2a_server::AgentExecutor) -> Replica {
    let replica = by_token(executor).store("agent", store(redis)).build();
    for _ in 0..3 {
        sent(&replica, &bearer("warm"), at_once("x")).await;
    }
    replica
}

#[tokio::test]
async fn ten_times_the_chunks_move_at_most_fifteen_times_the_bytes() {
    let redis = Redis::start();
    let moved = async |chunks| {
        let one_by_one = Script(move |context: ExecutorContext| {
            let chunks =
                if context.message.as_ref().unwrap().text() == Some("x") { 1 } else { chunks };
            burst(&context, chunks)
                .then(async |event| (tokio::task::yield_now().await, event).1)
                .boxed()
        });
        let replica = warm(&redis, one_by_one).await;
        traffic_of(&redis, sent(&replica, &bearer("alice"), say("go"))).await.iter().sum::<u64>()
    };
    let (few, many) = (moved(200).await, moved(2000).await);
    println!("200 chunks moved {few} bytes, and 2,000 moved {many}");
    assert!(many <= 15 * few);
}

#[tokio::test]
async fn ten_times_the_turns_write_at_most_fifteen_times_the_bytes() {
    // It repeats the task, as many executors do, and adds an artifact in each turn.
    let chatty = Script(|context: ExecutorContext| {
        let note =
            chunk(&context, &a2a::new_artifact_id(), vec![Part::text("y".repeat(1000))], false);
        let question = status(&context, TaskState::InputRequired, "And?");
        stream::iter([StreamResponse::Task(context.stored_task.unwrap()), note, question])
            .map(Ok)
            .boxed()
    });
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    let replica = warm(&redis, chatty).await;
    let talk = async |turns: usize| {
        let mut task = sent(&replica, alice, say("hi")).await;
        for _ in 1..turns {
            task = sent(&replica, alice, answer(&task, &"x".repeat(1000))).await;
        }
        assert_eq!((text(&task).len(), task.history.unwrap().len()), (1000 * turns, 2 * turns - 1));
    };
    let ([few, _], [many, _]) =
        (traffic_of(&redis, talk(10)).await, traffic_of(&redis, talk(100)).await);
    println!("10 turns wrote {few} bytes, and 100 wrote {many}");
    assert!(many <= 15 * few);
}

#[tokio::test]
async fn ten_times_the_metadata_writes_at_most_fifteen_times_the_bytes() {
    let annotates = Script(|context: ExecutorContext| {
        let count = context.message.as_ref().unwrap().text().unwrap().parse().unwrap_or(0);
        let updates = (0..=count).map(move |n: usize| {
            let state = if n == count { TaskState::Completed } else { TaskState::Working };
            let StreamResponse::StatusUpdate(mut update) = status(&context, state, "") else {
                unreachable!()
            };
            update.metadata = from(json!({n.to_string(): "x".repeat(200), "last": n}));
            Ok(StreamResponse::StatusUpdate(update))
        });
        stream::iter(updates).then(async |event| (tokio::task::yield_now().await, event).1).boxed()
    });
    let redis = Redis::start();
    let replica = warm(&redis, annotates).await;
    let annotate = async |count: usize| {
        let metadata =
            sent(&replica, &bearer("alice"), say(&count.to_string())).await.metadata.unwrap();
        assert_eq!((metadata.len(), &metadata["last"]), (count + 2, &json!(count)));
    };
    let ([few, _], [many, _]) =
        (traffic_of(&redis, annotate(50)).await, traffic_of(&redis, annotate(500)).await);
    assert!(many <= 15 * few, "{few} and {many}");
}

#[tokio::test]
async fn a_read_costs_what_it_asks_for_and_not_what_the_task_holds_or_has_been_through() {
    let drafts = Script(|context: ExecutorContext| {
        let text = context.message.as_ref().unwrap().text().unwrap().to_owned();
        let steps = if text == "drafts" { 2000 } else { 1 };
        let step = [
            chunk(&context, "a", vec![Part::text(text)], false),
            status(&context, TaskState::Working, "busy"),
        ];
        let last = status(&context, TaskState::AuthRequired, "");
        stream::iter(step)
            .cycle()
            .take(2 * steps)
            .chain(stream::iter([last]))
            .map(Ok)
            .chain(stream::pending())
            .boxed()
    });
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    let replica = warm(&redis, drafts).await;
    let running = sent(&replica, alice, say("drafts")).await;
    let large = sent(&replica, alice, say(&"x".repeat(1 << 20))).await;
    let reads = async {
        assert_eq!(
            replica.get_task(alice, from(json!({"id": running.id}))).await.unwrap(),
            running
        );
        let page = replica.list_tasks(alice, from(json!({"historyLength": 0}))).await.unwrap();
        assert_eq!(
            page.tasks.iter().map(|task| &task.status).collect::<Vec<_>>(),
            [&large.status, &running.status]
        );
    };
    let [_, read] = traffic_of(&redis, reads).await;
    println!("the reads took {read} bytes");
    assert!(read < 20_000);
}

#[tokio::test]
async fn in_memory_ended_tasks_go_first_and_when_only_open_ones_are_left_new_ones_are_refused() {
    let (replica, alice) = (by_token(Echo::default()).max_bytes(4 << 20).build(), &bearer("alice"));
    let padded = |text: &str| {
        let mut request = say(text);
        request["message"]["metadata"] = json!({"padding": "x".repeat(100_000)});
        request
    };
    let is_kept = async |id: &str| replica.get_task(alice, from(json!({"id": id}))).await.is_ok();
    let mut waiting = vec![sent(&replica, alice, padded("ask")).await];
    let mut ended = Vec::new();
    for _ in 0..100 {
        ended.push(sent(&replica, alice, padded("hi")).await.id);
    }
    assert_eq!([is_kept(&ended[0]).await, is_kept(&ended[99]).await], [false, true]);

    let refusal = loop {
        match replica.send_message(alice, from(padded("ask"))).await {
            Ok(a2a::SendMessageResponse::Task(task)) if waiting.len() < 42 => waiting.push(task),
            outcome => break outcome.unwrap_err(),
        }
    };
    assert!(waiting.len() > 25 && refusal.message.contains("full of open tasks"), "{refusal}");
    for task in &waiting {
        assert_eq!(text(&sent(&replica, alice, answer(task, "blue")).await), "blue");
    }
    assert_eq!(sent(&replica, alice, padded("ask")).await.status.state, TaskState::InputRequired);
}

#[tokio::test]
async fn a_run_that_would_pass_a_limit_fails_with_the_reason() {
    let endless = Script(|context: ExecutorContext| {
        let part = chunk(&context, "a", vec![Part::text("x".repeat(4 << 20))], true);
        stream::repeat(part)
            .then(async |event| (tokio::task::yield_now().await, Ok(event)).1)
            .boxed()
    });
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    let [[in_memory, _], [on_redis, _]] = pairs(&redis, || by_token(endless.clone()));
    let small = by_token(endless).max_bytes(16 << 20).build();
    for (replica, reason) in
        [(in_memory, "64 MiB"), (on_redis, "64 MiB"), (small, "full of open tasks")]
    {
        let status = sent(&replica, alice, say("hi")).await.status;
        assert!(
            status.state == TaskState::Failed
                && status.message.unwrap().text().unwrap().contains(reason)
        );
    }
    let replica = by_token(Echo::default()).build();
    let too_large = replica.send_message(alice, from(say(&"x".repeat(65 << 20)))).await;
    assert_eq!(code(too_large), Some(error_code::INVALID_PARAMS));
}
