//! The replica layer's rules, in memory and on Redis alike.

use std::sync::{Arc, Mutex};

use a2a::{A2AError, Part, SendMessageResponse, StreamResponse, Task, TaskState, error_code};
use a2a_cache::client::Binding;
use a2a_cache::server::{Callers, Replica, ReplicaBuilder};
use a2a_cache_tests::echo::{Echo, Events, Served, chunk, status};
use a2a_cache_tests::{Redis, Runs, client_cases};
use a2a_server::{
    AgentExecutor, ExecutorContext, HttpPushSender, HttpPushSenderConfig, RequestHandler,
    ServiceParams,
};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{bearer, code, from, store, text};

pub(crate) fn message(id: &str, text: &str) -> Value {
    json!({"message": {"messageId": id, "role": "ROLE_USER", "parts": [{"text": text}]}})
}

pub(crate) async fn sent(
    replica: &impl RequestHandler,
    headers: &ServiceParams,
    request: Value,
) -> Task {
    let response = replica.send_message(headers, from(request)).await.unwrap();
    let SendMessageResponse::Task(task) = response else { panic!("{response:?}") };
    task
}

/// An executor from a function.
#[derive(Clone)]
pub(crate) struct Script<F>(pub F);

impl<F: Fn(ExecutorContext) -> Events + Send + Sync + 'static> AgentExecutor for Script<F> {
    fn execute(&self, context: ExecutorContext) -> Events {
        self.0(context)
    }

    fn cancel(&self, _: ExecutorContext) -> Events {
        stream::empty().boxed()
    }
}

pub(crate) fn burst(context: &ExecutorContext, chunks: usize) -> Events {
    let chunks = (0..chunks).map(|n| chunk(context, "a", vec![Part::text(format!("{n} "))], n > 0));
    stream::iter(
        chunks.chain([status(context, TaskState::Completed, "")]).map(Ok).collect::<Vec<_>>(),
    )
    .boxed()
}

/// One replica in memory as both of a pair, and then two on Redis.
pub(crate) fn pairs(redis: &Redis, make: impl Fn() -> ReplicaBuilder) -> [[Replica; 2]; 2] {
    let alone = make().build();
    [[alone.clone(), alone], [(); 2].map(|()| make().store("agent", store(redis)).build())]
}

pub(crate) fn by_token(executor: impl AgentExecutor) -> ReplicaBuilder {
    Replica::builder(executor, Callers::by_bearer_token())
}

#[tokio::test]
async fn it_serves_the_clients_cases_as_the_sdks_handler_does() {
    let redis = Redis::start();
    for [replica, _] in pairs(&redis, || by_token(Echo::default())) {
        let agent = Served::handler(replica).await;
        client_cases::check(&agent.url, Binding::JsonRpc).await;
        client_cases::check(&agent.url, Binding::HttpJson).await;
    }
}

#[tokio::test]
async fn to_another_caller_or_tenant_a_task_does_not_exist() {
    let redis = Redis::start();
    for [home, away] in
        pairs(&redis, || by_token(Echo::default()).push_notifications(HttpPushSender::new(None)))
    {
        let id = sent(&home, &bearer("alice"), message("m", "ask")).await.id;
        for (replica, who, tenant) in
            [(&home, "bob", ""), (&away, "bob", ""), (&away, "alice", "other")]
        {
            let who = &bearer(who);
            let named =
                || json!({"id": id, "taskId": id, "tenant": tenant, "url": "https://hook.example"});
            let send = |field: &str, value| {
                let mut request = message("m2", "blue");
                (request["message"][field], request["tenant"]) = (value, json!(tenant));
                replica.send_message(who, from(request))
            };
            let codes = [
                code(replica.get_task(who, from(named())).await),
                code(replica.cancel_task(who, from(named())).await),
                code(replica.subscribe_to_task(who, from(named())).await),
                code(send("taskId", json!(id)).await),
                code(send("referenceTaskIds", json!([id])).await),
                code(replica.create_push_config(who, from(named())).await),
                code(replica.get_push_config(who, from(named())).await),
                code(replica.list_push_configs(who, from(named())).await),
                code(replica.delete_push_config(who, from(named())).await),
            ];
            assert_eq!(codes, [Some(error_code::TASK_NOT_FOUND); 9]);
            assert_eq!(
                replica.list_tasks(who, from(json!({"tenant": tenant}))).await.unwrap().total_size,
                0
            );
        }
        assert_eq!(
            away.list_tasks(&bearer("alice"), from(json!({}))).await.unwrap().tasks[0].id,
            id
        );
        assert_ne!(sent(&away, &bearer("bob"), message("m", "ask")).await.id, id);
        assert_eq!(
            code(away.get_task(&ServiceParams::new(), from(json!({"id": id}))).await),
            Some(error_code::INVALID_REQUEST)
        );
    }
}

#[tokio::test]
async fn a_repeated_message_gets_the_same_answer_and_no_second_run() {
    let (redis, echo, alice) = (Redis::start(), Echo::default(), &bearer("alice"));
    for pair in pairs(&redis, || by_token(echo.clone())) {
        let before = echo.runs.count();
        let mut answer = message("m3", "blue");
        answer["message"]["taskId"] = json!(sent(&pair[0], alice, message("m0", "ask")).await.id);
        for request in [message("m1", "soon"), message("m2", "msg"), answer] {
            let send = |n: usize| pair[n % 2].send_message(alice, from(request.clone()));
            let during = join_all((0..10).map(send)).await;
            let after = send(1).await.unwrap();
            assert!(during.into_iter().all(|response| response.unwrap() == after));
        }
        assert_eq!(echo.runs.count() - before, 4);
        for _ in 0..2 {
            assert_eq!(text(&sent(&pair[1], alice, message("m1", "other")).await), "other");
            assert_eq!(text(&sent(&pair[0], alice, message("m1", "soon")).await), "soon");
        }
        assert_eq!(
            echo.runs.count() - before,
            5,
            "the same id with other content is a new message"
        );
    }
}

#[tokio::test]
async fn a_run_that_panics_fails_or_stops_short_fails_its_task_with_a_reason() {
    let broken = Script(|context: ExecutorContext| {
        let working = stream::iter([Ok(status(&context, TaskState::Working, ""))]);
        match context.message.unwrap().text().unwrap() {
            "at once" => panic!("secret"),
            "later" => working.chain(stream::poll_fn(|_| panic!("secret"))).boxed(),
            "error" => working.chain(stream::iter([Err(A2AError::internal("secret"))])).boxed(),
            "refusal" => stream::iter([Err(A2AError::content_type_not_supported())]).boxed(),
            _ => working.boxed(),
        }
    });
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    for [replica, _] in pairs(&redis, || by_token(broken.clone())) {
        for how in ["at once", "later", "error", "short"] {
            let status = sent(&replica, alice, message(how, how)).await.status;
            let reason = status.message.unwrap().text().unwrap().to_owned();
            assert!(
                status.state == TaskState::Failed
                    && reason.starts_with("the agent")
                    && !reason.contains("secret")
            );
        }
        let refused = replica.send_message(alice, from(message("r", "refusal"))).await;
        assert_eq!(code(refused), Some(error_code::CONTENT_TYPE_NOT_SUPPORTED));
    }
}

#[tokio::test]
async fn the_sdks_own_checks_still_apply() {
    let echo = Echo::default();
    let only_alice = |headers: &ServiceParams, task: Option<&str>| {
        (*headers == bearer("alice") && task != Some(""))
            .then_some(())
            .ok_or_else(|| A2AError::new(-32000, "no"))
    };
    let replica = by_token(echo.clone()).configure(|sdk| {
        sdk.with_authorizer(only_alice).with_default_input_modes(["text/plain".into()])
    });
    let (replica, mut image, mut hooked) = (replica.build(), message("m", "x"), message("m", "x"));
    image["message"]["parts"][0]["mediaType"] = json!("image/png");
    hooked["configuration"] =
        json!({"taskPushNotificationConfig": {"url": "https://hook.example"}});
    for (who, request, expected) in [
        ("bob", message("m", "x"), -32000),
        ("alice", image, error_code::CONTENT_TYPE_NOT_SUPPORTED),
        ("alice", hooked, error_code::PUSH_NOTIFICATION_NOT_SUPPORTED),
    ] {
        assert_eq!(code(replica.send_message(&bearer(who), from(request)).await), Some(expected));
    }
    assert_eq!(echo.runs.count(), 0);
}

/// A local webhook, the sender that may reach it, and what it has received.
pub(crate) async fn webhook() -> (Value, impl Fn() -> HttpPushSender, Runs, Arc<Mutex<Vec<Value>>>)
{
    let (posts, bodies) = (Runs::default(), Arc::<Mutex<Vec<Value>>>::default());
    let (counter, kept) = (posts.clone(), bodies.clone());
    let receive = async move |axum::Json(body)| {
        kept.lock().unwrap().push(body);
        counter.tick();
    };
    let url = Served::start(|_| axum::Router::new().fallback(receive)).await.url;
    let sender = || {
        HttpPushSender::new(Some(HttpPushSenderConfig {
            validate_urls: false,
            ..Default::default()
        }))
    };
    (json!({"taskPushNotificationConfig": {"url": url}}), sender, posts, bodies)
}

#[tokio::test]
async fn push_notifications_carry_every_event() {
    let (redis, (configuration, sender, posts, bodies)) = (Redis::start(), webhook().await);
    for (round, [replica, _]) in
        (1..).zip(pairs(&redis, || by_token(Echo::default()).push_notifications(sender())))
    {
        let mut request = message("m", "a b");
        request["configuration"] = configuration.clone();
        sent(&replica, &bearer("alice"), request).await;
        posts.reach(5 * round).await;
        assert_eq!(
            bodies.lock().unwrap().last().unwrap()["statusUpdate"]["status"]["state"],
            "TASK_STATE_COMPLETED"
        );
    }
}

#[tokio::test]
async fn a_reader_that_falls_far_behind_misses_nothing_and_holds_nobody_up() {
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    for [replica, other] in pairs(&redis, || by_token(Script(|context| burst(&context, 2000)))) {
        let unread = replica.send_streaming_message(alice, from(message("m", "x"))).await.unwrap();
        let whole = text(&sent(&other, alice, message("m", "x")).await);
        let events: Vec<_> = unread.try_collect().await.unwrap();
        let chunks = events.iter().filter_map(|event| {
            if let StreamResponse::ArtifactUpdate(u) = event {
                u.artifact.parts[0].as_text()
            } else {
                None
            }
        });
        assert_eq!((events.len(), chunks.collect::<String>()), (2002, whole));
    }
}
