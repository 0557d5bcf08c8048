//! Push notifications under `Replica`.

use std::sync::{Arc, Mutex};

use a2a::{Part, TaskState, error_code};
use a2a_cache::server::Replica;
use a2a_cache_tests::echo::{Echo, Served, chunk, status};
use a2a_cache_tests::{Gate, Redis, Runs};
use a2a_server::{ExecutorContext, RequestHandler};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::damage::tapped;
use crate::executor::{say, with};
use crate::layer::{Script, burst, by_token, pairs, sent, webhook};
use crate::turns::answer;
use crate::{bearer, code, from, text};

/// A webhook that answers no post until its gate opens.
#[derive(Clone, Default)]
struct Slow {
    gate: Gate,
    posts: Runs,
    bodies: Arc<Mutex<Vec<Value>>>,
}

impl Slow {
    async fn config(&self) -> Value {
        let hook = self.clone();
        let receive = async move |axum::Json(body)| {
            hook.bodies.lock().unwrap().push(body);
            hook.posts.tick();
            hook.gate.pass().await;
        };
        let unlimited = axum::extract::DefaultBodyLimit::disable();
        let url =
            Served::start(|_| axum::Router::new().fallback(receive).layer(unlimited)).await.url;
        json!({"id": "hook", "url": url})
    }

    async fn request(&self) -> Value {
        with(
            say("hi"),
            "/configuration",
            json!({"taskPushNotificationConfig": self.config().await}),
        )
    }
}

/// Waits until every queued notification has been sent.
async fn flush(replica: &Replica) {
    replica.shutdown(std::time::Duration::from_mins(1)).await;
}

#[tokio::test]
async fn a_run_never_waits_for_its_webhook_which_still_gets_every_event_in_order() {
    let (redis, (_, sender, ..)) = (Redis::start(), webhook().await);
    for [replica, _] in pairs(&redis, || {
        by_token(Script(|context| burst(&context, 200))).push_notifications(sender())
    }) {
        let hook = Slow::default();
        let task = sent(&replica, &bearer("alice"), hook.request().await).await;
        assert!(task.status.state == TaskState::Completed && hook.posts.count() <= 1);
        hook.gate.open();
        flush(&replica).await;
        let bodies = hook.bodies.lock().unwrap();
        let chunks = bodies
            .iter()
            .filter_map(|body| body["artifactUpdate"]["artifact"]["parts"][0]["text"].as_str());
        assert_eq!((bodies.len(), chunks.collect::<String>()), (201, text(&task)));
    }
}

#[tokio::test]
async fn a_replica_that_is_behind_never_pushes_an_older_state_than_another_has() {
    let (redis, (_, sender, ..), alice) = (Redis::start(), webhook().await, &bearer("alice"));
    let [_, [home, away]] =
        pairs(&redis, || by_token(Echo::default()).push_notifications(sender()));
    let hook = Slow::default();
    let asked =
        sent(&home, alice, with(hook.request().await, "/message/parts/0/text", json!("ask"))).await;
    hook.posts.reach(1).await;
    sent(&away, alice, answer(&asked, "blue")).await;
    hook.posts.reach(2).await;
    hook.gate.open();
    futures::join!(flush(&home), flush(&away));
    let bodies = json!(*hook.bodies.lock().unwrap()).to_string();
    assert!(!bodies.contains("INPUT_REQUIRED") && bodies.contains("COMPLETED"), "{bodies}");
}

#[tokio::test]
async fn a_deleted_webhook_gets_nothing_more() {
    let (redis, (_, sender, ..), alice) = (Redis::start(), webhook().await, &bearer("alice"));
    for [home, away] in pairs(&redis, || {
        by_token(Script(|context| burst(&context, 20))).push_notifications(sender())
    }) {
        let hook = Slow::default();
        let id = sent(&home, alice, hook.request().await).await.id;
        hook.posts.reach(1).await;
        away.delete_push_config(alice, from(json!({"taskId": id, "id": "hook"}))).await.unwrap();
        hook.gate.open();
        flush(&home).await;
        assert_eq!(hook.posts.count(), 1);
    }
}

#[tokio::test]
async fn a_failed_read_of_the_configs_drops_no_event() {
    let (redis, (configuration, sender, posts, bodies), reads) =
        (Redis::start(), webhook().await, Runs::default());
    let every_other_read =
        move |command: &str| command.contains("\nbegin_push\r") && reads.tick() % 2 == 1;
    let replica = by_token(Echo::default()).store("agent", tapped(&redis, every_other_read).await);
    let replica = replica.push_notifications(sender()).build();
    sent(&replica, &bearer("alice"), with(say("a b"), "/configuration", configuration)).await;
    flush(&replica).await;
    assert_eq!(posts.count(), 5);
    assert_eq!(
        bodies.lock().unwrap()[4]["statusUpdate"]["status"]["state"],
        "TASK_STATE_COMPLETED"
    );
}

#[tokio::test]
async fn a_webhook_that_falls_too_far_behind_gets_the_whole_task_instead() {
    let drafts = Script(|context: ExecutorContext| {
        let draft = chunk(&context, "a", vec![Part::text("x".repeat(1 << 20))], false);
        let end = [
            chunk(&context, "a", vec![Part::text("final")], false),
            status(&context, TaskState::Completed, ""),
        ];
        stream::repeat(draft).take(70).chain(stream::iter(end)).map(Ok).boxed()
    });
    let ((_, sender, ..), hook) = (webhook().await, Slow::default());
    let replica = by_token(drafts).push_notifications(sender()).build();
    let task = sent(&replica, &bearer("alice"), hook.request().await).await;
    hook.gate.open();
    flush(&replica).await;
    let bodies = hook.bodies.lock().unwrap();
    let last = bodies.last().unwrap();
    assert!(
        bodies.len() < 20
            && (last["task"] == json!(task)
                || last["statusUpdate"]["status"] == json!(task.status))
    );
    assert!(bodies.iter().any(|body| body.get("task").is_some()));
}

#[tokio::test]
async fn with_push_off_its_calls_say_so_before_any_look_at_the_task() {
    let (replica, alice) = (by_token(Echo::default()).build(), &bearer("alice"));
    let named = || json!({"id": "c", "taskId": "missing", "url": "https://hook.example"});
    let codes = [
        code(replica.create_push_config(alice, from(named())).await),
        code(replica.get_push_config(alice, from(named())).await),
        code(replica.list_push_configs(alice, from(named())).await),
        code(replica.delete_push_config(alice, from(named())).await),
    ];
    assert_eq!(codes, [Some(error_code::PUSH_NOTIFICATION_NOT_SUPPORTED); 4]);
}
