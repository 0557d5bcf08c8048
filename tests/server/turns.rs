//! How a turn begins and ends: repeated tasks, cancels and shutdowns.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use a2a::{StreamResponse, Task, TaskState, TaskStatus, error_code};
use a2a_cache::server::{Callers, Replica};
use a2a_cache_tests::echo::{Echo, Events, status};
use a2a_cache_tests::{Gate, Redis, Runs};
use a2a_server::{AgentExecutor, ExecutorContext, RequestHandler};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::executor::{headers, say, with};
use crate::layer::{Script, by_token, message, pairs, sent};
use crate::{bearer, code, from, store};

pub(crate) fn at_once(text: &str) -> Value {
    with(say(text), "/configuration", json!({"returnImmediately": true}))
}

pub(crate) fn answer(task: &Task, text: &str) -> Value {
    with(say(text), "/message/taskId", json!(task.id))
}

fn said(status: &TaskStatus) -> (TaskState, &str) {
    (status.state.clone(), status.message.as_ref().and_then(a2a::Message::text).unwrap_or_default())
}

#[tokio::test]
async fn a_question_in_a_task_event_stands_whatever_its_clock_says() {
    let asks = Script(|context: ExecutorContext| {
        let mut task = context.stored_task.unwrap();
        let text = context.message.as_ref().unwrap().text().unwrap();
        if text != "echo" {
            let question =
                json!({"messageId": text, "role": "ROLE_AGENT", "parts": [{"text": text}]});
            task.status = from(json!({"state": "TASK_STATE_INPUT_REQUIRED", "message": question}));
        }
        task.status.timestamp = from(json!("2020-01-01T00:00:00Z"));
        stream::iter([Ok(StreamResponse::Task(task))]).boxed()
    });
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    for [replica, _] in pairs(&redis, || by_token(asks.clone())) {
        let task = sent(&replica, alice, say("first?")).await;
        assert_eq!(said(&task.status), (TaskState::InputRequired, "first?"));
        for text in ["second?", "echo"] {
            let next = sent(&replica, alice, answer(&task, text)).await;
            assert_eq!(said(&next.status), (TaskState::InputRequired, "second?"));
        }
    }
}

#[tokio::test]
async fn a_repeat_of_a_question_without_words_is_known_though_its_time_was_rounded() {
    let executor = Script(|context: ExecutorContext| {
        let mut task = context.stored_task.clone().unwrap();
        task.status.timestamp = from(json!("2020-01-01T00:00:00Z"));
        let next = if task.status.state == TaskState::Submitted {
            TaskState::InputRequired
        } else {
            TaskState::Completed
        };
        stream::iter([StreamResponse::Task(task), status(&context, next, "")]).map(Ok).boxed()
    });
    let (replica, alice) = (by_token(executor).build(), &bearer("alice"));
    let asked = sent(&replica, alice, say("hi")).await;
    let mut events =
        replica.send_streaming_message(alice, from(answer(&asked, "blue"))).await.unwrap();
    assert!(
        matches!(events.next().await, Some(Ok(StreamResponse::Task(task))) if task.status.state == TaskState::Submitted)
    );
}

#[tokio::test]
async fn a_follow_up_stream_opens_with_the_whole_task_and_not_the_old_question() {
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    for [home, away] in pairs(&redis, || by_token(Echo::default())) {
        let asked = sent(&home, alice, say("ask")).await;
        let events =
            away.send_streaming_message(alice, from(answer(&asked, "blue"))).await.unwrap();
        let events: Vec<_> = events.try_collect().await.unwrap();
        let StreamResponse::Task(task) = &events[0] else { panic!("{events:?}") };
        let history: Vec<_> =
            task.history.iter().flatten().filter_map(a2a::Message::text).collect();
        assert_eq!(
            (&task.status.state, history),
            (&TaskState::Submitted, vec!["ask", "Which colour?", "blue"])
        );
    }
}

/// Works until its gate opens, and keeps what its `cancel` is given.
#[derive(Clone, Default)]
struct Worker {
    gate: Gate,
    cancels: Runs,
    told: Arc<Mutex<Option<ExecutorContext>>>,
}

impl AgentExecutor for Worker {
    fn execute(&self, context: ExecutorContext) -> Events {
        let (gate, text) = (self.gate.clone(), context.message.as_ref().unwrap().text().unwrap());
        let first = match text {
            "auth" => status(&context, TaskState::AuthRequired, "Who are you?"),
            _ => status(&context, TaskState::Working, ""),
        };
        let ends = text == "gated";
        let last = stream::once(async move {
            if ends {
                gate.pass().await;
            } else {
                std::future::pending::<()>().await;
            }
            status(&context, TaskState::Completed, "")
        });
        stream::iter([first]).chain(last).map(Ok).boxed()
    }

    fn cancel(&self, context: ExecutorContext) -> Events {
        *self.told.lock().unwrap() = Some(context);
        self.cancels.tick();
        stream::empty().boxed()
    }
}

#[tokio::test]
async fn cancel_gets_the_cancel_requests_own_metadata_and_headers_and_redis_no_credential() {
    let (redis, worker) = (Redis::with("appendonly yes\nappendfsync always"), Worker::default());
    let callers = Callers::by(|_| Some("alice".to_owned()));
    let [[alone, _], [home, away]] =
        pairs(&redis, || Replica::builder(worker.clone(), callers.clone()));
    let cases =
        [(&alone, &alone, "secret-2"), (&home, &home, "secret-2"), (&home, &away, "secret-1")];
    for (round, (runs, cancels, credential)) in (1..).zip(cases) {
        let sending = headers(&[("authorization", "secret-1"), ("x-sent", "1")]);
        let id = sent(runs, &sending, with(at_once("work"), "/metadata", json!({"from": "send"})))
            .await
            .id;
        let canceling = headers(&[("authorization", "secret-2"), ("x-reason", "bored")]);
        cancels
            .cancel_task(&canceling, from(json!({"id": id, "metadata": {"from": "cancel"}})))
            .await
            .unwrap();
        worker.cancels.reach(round).await;
        let told = worker.told.lock().unwrap().take().unwrap();
        assert_eq!(told.metadata, from(json!({"from": "cancel"})));
        assert_eq!(
            told.service_params,
            headers(&[("authorization", credential), ("x-reason", "bored")])
        );
    }
    let files = std::fs::read_dir(redis.path("appendonlydir")).unwrap();
    let written: Vec<_> =
        files.flat_map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    let written = String::from_utf8_lossy(&written);
    assert!(written.contains("bored") && !written.contains("secret-"));
}

#[tokio::test]
async fn a_shutdown_takes_no_new_turns_and_returns_when_the_running_ones_have_finished() {
    let (redis, worker, alice) = (Redis::start(), Worker::default(), &bearer("alice"));
    let [home, away] =
        [(); 2].map(|()| by_token(worker.clone()).store("agent", store(&redis)).build());
    let request = message("m", "gated");
    let mut events = home.send_streaming_message(alice, from(request.clone())).await.unwrap();
    events.next().await;
    let meanwhile = async {
        let refusal = home.send_message(alice, from(say("gated"))).await.unwrap_err();
        assert!(refusal.message.contains("shutting down"), "{refusal}");
        worker.gate.open();
        sent(&home, alice, request).await
    };
    let ((), retried) = futures::join!(home.shutdown(Duration::MAX), meanwhile);
    assert_eq!(retried.status.state, TaskState::Completed);
    assert_eq!(away.list_tasks(alice, from(json!({}))).await.unwrap().tasks, [retried]);
}

#[tokio::test]
async fn after_the_grace_a_shutdown_fails_the_running_tasks_and_keeps_their_questions() {
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    for [home, away] in pairs(&redis, || by_token(Worker::default())) {
        let (working, asking) =
            (sent(&home, alice, at_once("work")).await, sent(&home, alice, say("auth")).await);
        home.shutdown(Duration::from_millis(50)).await;
        let get =
            async |task: &Task| away.get_task(alice, from(json!({"id": task.id}))).await.unwrap();
        assert_eq!(
            [said(&get(&working).await.status), said(&get(&asking).await.status)],
            [
                (TaskState::Failed, "the replica that was running this task was shut down"),
                (TaskState::AuthRequired, "Who are you?")
            ]
        );
        let waiting = home.subscribe_to_task(alice, from(json!({"id": asking.id}))).await.unwrap();
        assert_eq!(code(waiting.try_collect::<Vec<_>>().await), Some(error_code::INTERNAL_ERROR));
    }
    assert!(redis.keys("*:turns").is_empty());
}
