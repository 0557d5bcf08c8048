//! What keeps agents, callers and conversations apart.

use a2a::{ListTasksResponse, TaskState, error_code};
use a2a_cache::server::{Callers, Replica};
use a2a_cache_tests::Redis;
use a2a_cache_tests::echo::Echo;
use a2a_server::{RequestHandler, ServiceParams};
use serde_json::{Value, json};

use crate::executor::{say, with};
use crate::layer::{by_token, message, pairs, sent};
use crate::{bearer, code, from, store};

pub(crate) async fn list(replica: &Replica, who: &ServiceParams, request: Value) -> Vec<String> {
    let ListTasksResponse { tasks, total_size, .. } =
        replica.list_tasks(who, from(request)).await.unwrap();
    assert_eq!(usize::try_from(total_size), Ok(tasks.len()));
    tasks.into_iter().map(|task| task.id).collect()
}

pub(crate) async fn enters(replica: &Replica, token: &str, context: &str) -> bool {
    let request = with(say("hi"), "/message/contextId", json!(context));
    let refusal = code(replica.send_message(&bearer(token), from(request)).await);
    assert!(refusal.is_none_or(|code| code == error_code::INVALID_PARAMS));
    refusal.is_none()
}

#[tokio::test]
async fn agents_with_different_names_share_no_task_list_retry_or_context() {
    for callers in [Callers::anonymous(), Callers::by_bearer_token()] {
        let (redis, alice) = (Redis::start(), &bearer("alice"));
        let [(translator, translations), (summarizer, summaries)] = ["translator", "summarizer"]
            .map(|name| {
                let echo = Echo::default();
                (
                    Replica::builder(echo.clone(), callers.clone())
                        .store(name, store(&redis))
                        .build(),
                    echo.runs,
                )
            });
        let translated = sent(&translator, alice, message("m", "ask")).await;
        let summary = sent(&summarizer, alice, message("m", "ask")).await;
        assert_eq!((translations.count(), summaries.count()), (1, 1));
        assert_eq!(list(&summarizer, alice, json!({})).await, [summary.id]);

        let follow_up = with(say("blue"), "/message/taskId", json!(translated.id));
        let codes = [
            code(summarizer.get_task(alice, from(json!({"id": translated.id}))).await),
            code(summarizer.cancel_task(alice, from(json!({"id": translated.id}))).await),
            code(summarizer.send_message(alice, from(follow_up)).await),
        ];
        assert_eq!(codes, [Some(error_code::TASK_NOT_FOUND); 3]);

        // An orchestrator passes one agent's ids on to the next.
        sent(
            &summarizer,
            alice,
            with(say("hi"), "/message/referenceTaskIds", json!([translated.id])),
        )
        .await;
        assert!(enters(&summarizer, "bob", &translated.context_id).await);
        assert!(
            enters(&translator, "alice", "chosen").await
                && enters(&summarizer, "bob", "chosen").await
        );
    }
}

#[tokio::test]
async fn a_context_is_its_first_callers_unless_contexts_are_shared() {
    for shares in [false, true] {
        let redis = Redis::start();
        let builder = || by_token(Echo::default());
        for [home, away] in
            pairs(&redis, || if shares { builder().share_contexts() } else { builder() })
        {
            let minted = sent(&home, &bearer("alice"), say("hi")).await.context_id;
            assert!(minted.len() == 36 && enters(&home, "alice", "chosen").await);
            for context in [&minted, "chosen"] {
                assert!(enters(&away, "alice", context).await);
                assert_eq!(enters(&away, "bob", context).await, shares);
            }
        }
    }
}

#[tokio::test]
async fn a_minted_context_stays_its_callers_and_a_chosen_one_is_freed_with_its_last_task() {
    let (redis, alice) = (Redis::start(), &bearer("alice"));
    let replica = by_token(Echo::default()).store("agent", store(&redis)).build();
    let minted = sent(&replica, alice, say("hi")).await;
    let chosen = || sent(&replica, alice, with(say("hi"), "/message/contextId", json!("chosen")));
    let (first, second) = (chosen().await, chosen().await);
    store(&redis).delete(&minted.id).await.unwrap();
    store(&redis).delete(&first.id).await.unwrap();
    assert!(!enters(&replica, "bob", "chosen").await);

    // As when it expires, before the index has caught up.
    redis.run(&format!("DEL a2a:task:{{v1}}:task:{}", second.id));
    assert!(enters(&replica, "bob", "chosen").await && !enters(&replica, "alice", "chosen").await);
    assert!(!enters(&replica, "bob", &minted.context_id).await);
    assert!(enters(&replica, "alice", &minted.context_id).await);
}

#[tokio::test]
async fn of_callers_who_race_for_a_context_one_gets_it() {
    let redis = Redis::start();
    for pair in pairs(&redis, || by_token(Echo::default())) {
        let tokens: Vec<_> = (0..20).map(|n: usize| n.to_string()).collect();
        let race =
            tokens.iter().enumerate().map(|(n, token)| enters(&pair[n % 2], token, "contested"));
        assert_eq!(futures::future::join_all(race).await.into_iter().filter(|won| *won).count(), 1);
    }
}

#[tokio::test]
async fn guests_list_only_a_context_that_was_minted_for_them() {
    let (redis, guest) = (Redis::start(), &ServiceParams::new());
    let builder = || Replica::builder(Echo::default(), Callers::by_bearer_token().or_anonymous());
    for [replica, _] in pairs(&redis, builder) {
        let task = sent(&replica, guest, say("hi")).await;
        sent(&replica, guest, with(say("hi"), "/message/contextId", json!("guessable"))).await;
        for request in [json!({}), json!({"contextId": "guessable"})] {
            assert!(list(&replica, guest, request).await.is_empty());
        }
        assert_eq!(list(&replica, guest, json!({"contextId": task.context_id})).await, [&*task.id]);
        assert_eq!(replica.get_task(guest, from(json!({"id": task.id}))).await.unwrap(), task);
    }
}

#[tokio::test]
async fn guests_who_pick_the_same_message_id_get_tasks_of_their_own() {
    let (redis, guest) = (Redis::start(), &ServiceParams::new());
    let builder = || Replica::builder(Echo::default(), Callers::by_bearer_token().or_anonymous());
    for [home, away] in pairs(&redis, builder) {
        let first = sent(&home, guest, message("1", "hello")).await;
        assert_ne!(sent(&away, guest, message("1", "hello")).await.context_id, first.context_id);
        let next = || with(message("2", "hello"), "/message/contextId", json!(first.context_id));
        assert_eq!(sent(&home, guest, next()).await, sent(&away, guest, next()).await);
    }
}

#[tokio::test]
async fn named_agents_in_memory_take_each_others_context_ids() {
    let [planner, writer] =
        ["planner", "writer"].map(|name| by_token(Echo::default()).name(name).build());
    let context = sent(&planner, &bearer("alice"), say("hi")).await.context_id;
    assert!(enters(&writer, "planner", &context).await && !enters(&planner, "bob", &context).await);
}

#[tokio::test]
async fn a_reference_to_a_task_that_is_gone_is_no_error() {
    let redis = Redis::start();
    for [replica, _] in pairs(&redis, || by_token(Echo::default())) {
        let request = with(say("hi"), "/message/referenceTaskIds", json!(["expired"]));
        assert_eq!(
            sent(&replica, &bearer("alice"), request).await.status.state,
            TaskState::Completed
        );
    }
}

#[tokio::test]
async fn a_task_that_was_continued_or_canceled_is_a_retry_only_for_an_identified_caller() {
    for (callers, is_identified) in
        [(Callers::by_bearer_token(), true), (Callers::anonymous(), false)]
    {
        let (redis, who) = (Redis::start(), &bearer("alice"));
        for [home, away] in pairs(&redis, || Replica::builder(Echo::default(), callers.clone())) {
            let continued = sent(&home, who, message("one", "ask")).await;
            sent(&home, who, with(message("one", "blue"), "/message/taskId", json!(continued.id)))
                .await;
            let canceled = sent(&home, who, message("two", "ask")).await;
            home.cancel_task(who, from(json!({"id": canceled.id}))).await.unwrap();
            for (id, earlier) in [("one", continued), ("two", canceled)] {
                let again = sent(&away, who, message(id, "ask")).await;
                assert_eq!(again.id == earlier.id, is_identified);
                if !is_identified {
                    store(&redis).delete(&earlier.id).await.unwrap();
                }
                assert_eq!(sent(&home, who, message(id, "ask")).await.id, again.id);
            }
        }
    }
}
