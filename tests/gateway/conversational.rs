//! `--conversational`: first turns hit, and the agent learns of them when the conversation goes on.

use a2a_cache_tests::{Gateway, Redis, operator_command, until};
use futures::future::join_all;
use serde_json::{Value, json};

use crate::parrot::Parrot;
use crate::scripted::{Asked, BLOCKING, Reply, STREAM, Scripted};
use crate::shop::{Order, gateway, order, serve_agent};

const TOLD: &str = "[For context, earlier in this conversation the user said:\nred\nAnd you answered:\n[red]\n\nThe user now says:\n";

async fn start(redis: Option<&Redis>) -> (Parrot, [Gateway; 2]) {
    let (parrot, cache) = (Parrot::default(), redis.map_or("memory://".into(), Redis::url));
    let url = serve_agent(parrot.clone()).await;
    (
        parrot,
        [(); 2].map(|()| gateway(&url, &["--conversational", "--behind-auth", "--url", &cache])),
    )
}

fn say(text: &str, context: &Value) -> Order {
    if context.is_null() {
        order("ann", text)
    } else {
        order("ann", text).with("contextId", context)
    }
}

/// Opens conversations with `red` until one is a hit, and returns its context.
async fn begin_with_a_hit(gateway: &Gateway, choose: impl Fn() -> Value) -> Value {
    let mut context = Value::Null;
    until(async || {
        let reply = say("red", &choose()).send(gateway).await;
        context = reply.task()["contextId"].take();
        reply.header("cache-status").starts_with("a2a-cache; hit")
    })
    .await;
    context
}

#[tokio::test(flavor = "multi_thread")]
async fn the_agent_is_told_of_a_hit_once_on_any_replica_and_the_caller_never_sees_that() {
    let redis = Redis::start();
    let (parrot, pair) = start(Some(&redis)).await;
    for choose in [|| Value::Null, || a2a::new_context_id().into()] {
        for method in [BLOCKING, STREAM] {
            let context = begin_with_a_hit(&pair[0], choose).await;
            let (runs, next) = (parrot.runs.count(), say("which", &context));
            assert_eq!(next.send_as(&pair[1], method).await.text(), format!("{TOLD}which]"));
            let third = say("red", &context).send(&pair[0]).await;
            assert_eq!(
                (third.text(), &third.task()["contextId"]),
                (format!("{TOLD}which][red]"), &context)
            );
            assert_eq!(parrot.runs.count(), runs + 2);

            let listed = Reply::to(next.call(
                &pair[0].url,
                "ListTasks",
                &json!({"contextId": context, "historyLength": 9}),
            ))
            .await;
            assert!(
                listed.body.contains(r#"[{"text":"which"}]"#) && !listed.body.contains("leading"),
                "{}",
                listed.body
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn of_messages_that_overlap_after_a_hit_only_one_tells_the_agent() {
    let redis = Redis::start();
    let (_parrot, pair) = start(Some(&redis)).await;
    let context = begin_with_a_hit(&pair[0], || Value::Null).await;
    for reply in join_all((0..6).map(|n| say("which", &context).send(&pair[n % 2]))).await {
        assert!(
            reply.text().starts_with(TOLD) && reply.text().matches("For context").count() == 1,
            "{}",
            reply.body
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_later_turn_is_neither_served_nor_stored() {
    let redis = Redis::start();
    for (redis, other) in [(None, 0), (Some(&redis), 1)] {
        let (_parrot, pair) = start(redis).await;
        for (colour, chosen) in
            [("green", Value::Null), ("blue", json!("my-own")), ("pink", Value::Null)]
        {
            let context = say(colour, &chosen).send(&pair[0]).await.task()["contextId"].take();
            let next = say("which", &context).send(&pair[other]).await;
            assert_eq!(next.text(), format!("[{colour}][which]"));
            assert_eq!(next.header("cache-status"), r#"a2a-cache; fwd=bypass; detail="LaterTurn""#);
            assert_eq!(say("which", &Value::Null).send(&pair[0]).await.text(), "[which]");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conversation_from_before_the_gateway_began_is_not_shared() {
    let (_parrot, [earlier, later]) = start(None).await;
    let context = say("1234", &Value::Null).send(&earlier).await.task()["contextId"].take();
    assert_eq!(say("which", &context).send(&later).await.text(), "[1234][which]");
    assert_eq!(say("which", &Value::Null).send(&later).await.text(), "[which]");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_in_an_unknown_context_is_not_stored_unless_the_agent_or_a_flag_says_it_is_new() {
    for (flags, second) in [(&[][..], "run 2"), (&["--trust-new-contexts"], "run 1")] {
        let agent = Scripted::start(Asked::numbered).await;
        let gateway =
            gateway(&agent.url, &[&["--conversational", "--behind-auth"], flags].concat());
        assert_eq!(say("which", &json!("one")).send(&gateway).await.text(), "run 1");
        assert_eq!(say("which", &json!("other")).send(&gateway).await.text(), second);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_fails_is_told_again() {
    let (parrot, [gateway, _]) = start(None).await;
    for method in [BLOCKING, STREAM] {
        let context = begin_with_a_hit(&gateway, || Value::Null).await;
        say("fail", &context).send_as(&gateway, method).await;
        parrot.memory.lock().unwrap().clear();
        assert_eq!(say("which", &context).send(&gateway).await.text(), format!("{TOLD}which]"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_that_is_gone_or_another_callers_is_an_error_and_no_run() {
    let redis = Redis::start();
    let ((parrot, [gateway, _]), (_, [stranger, _])) =
        (start(Some(&redis)).await, start(None).await);
    let ours = begin_with_a_hit(&gateway, || Value::Null).await;
    let chosen = begin_with_a_hit(&gateway, || a2a::new_context_id().into()).await;
    let runs = parrot.runs.count();
    let says = async |send: Order, gateway, why| {
        let reply = send.send(gateway).await;
        assert!(
            reply.body.contains(why) && reply.body.contains("begin a new conversation"),
            "{}",
            reply.body
        );
    };
    says(order("bob", "which").with("contextId", &ours), &gateway, "another credential").await;
    says(say("which", &ours), &stranger, "no longer known").await;
    let mut purge = operator_command();
    assert!(
        purge
            .args(["purge", "all", "--yes", "--url", &redis.url()])
            .output()
            .unwrap()
            .status
            .success()
    );
    order("ann", "so that it has heard of the purge").send(&gateway).await;
    says(say("which", &chosen), &gateway, "no longer known").await;
    assert_eq!(parrot.runs.count(), runs + 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_marks_of_conversations_in_format_1_open() {
    let redis = Redis::start();
    let url = serve_agent(Parrot::default()).await;
    let flags = [
        "--conversational",
        "--behind-auth",
        "--conversation-window",
        "1000years",
        "--agent",
        "parrot",
        "--url",
        &redis.url(),
    ];
    for (key, value) in
        crate::canned::parsed(include_str!("golden/conversations-1.json")).as_object().unwrap()
    {
        let () = redis::Commands::set(&mut redis.connect(), key, value.as_str().unwrap()).unwrap();
    }
    let gateway = gateway(&url, &flags);
    assert_eq!(say("next", &json!("untold")).send(&gateway).await.text(), format!("{TOLD}next]"));
    assert_eq!(say("next", &json!("told")).send(&gateway).await.text(), "[next]");
}
