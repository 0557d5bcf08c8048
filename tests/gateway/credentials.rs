//! What becomes of a caller whom the agent no longer accepts.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use a2a_cache_tests::Gateway;
use axum::http::StatusCode;
use futures::future::join_all;

use crate::counting::{Agent, call, request, said, send, stateless};

async fn send_as(gateway: &Gateway, token: &str, text: &str) -> String {
    said(request(gateway, text).bearer_auth(token)).await
}

/// A gateway in front of an agent whose card asks for a token.
async fn with_tokens(flags: &[&str]) -> (Agent, Gateway) {
    let (agent, url) = Agent::start().await;
    agent.wants_token.store(true, SeqCst);
    (agent, stateless(&url, flags))
}

fn rechecking(url: &str, flags: &[&str]) -> Gateway {
    stateless(url, &[flags, &["--recheck-after", "8s"]].concat())
}

async fn rechecking_tokens(flags: &[&str]) -> (Agent, Gateway) {
    with_tokens(&[flags, &["--recheck-after", "8s"]].concat()).await
}

async fn until_the_recheck() {
    tokio::time::sleep(Duration::from_secs(8)).await;
}

async fn a_refused_caller_stops_hitting() {
    let (agent, url) = Agent::start().await;
    let gateway = rechecking(&url, &[]);
    assert_eq!([send(&gateway, "hi").await, send(&gateway, "hi").await], ["run 1"; 2]);
    agent.refuses.store(true, SeqCst);
    until_the_recheck().await;
    assert_eq!(join_all((0..5).map(|_| send(&gateway, "hi"))).await, ["401"; 5]);
    assert_eq!(agent.gets.count(), 1);
}

async fn where_only_sends_are_checked_a_caller_needs_a_recent_run() {
    let (agent, gateway) = rechecking_tokens(&[]).await;
    assert_eq!(join_all((0..5).map(|_| send_as(&gateway, "ann", "hi"))).await, ["run 1"; 5]);
    for (token, text, answer) in
        [("bob", "hi", "run 2"), ("cy", "hi", "run 3"), ("cy", "ho", "run 4")]
    {
        assert_eq!(send_as(&gateway, token, text).await, answer);
    }
    agent.revoked.lock().unwrap().extend(["ann", "bob"]);
    until_the_recheck().await;
    for (token, text, answer) in
        [("ann", "hi", "401"), ("bob", "hi", "200"), ("cy", "hi", "run 5"), ("cy", "ho", "run 4")]
    {
        for _ in 0..2 {
            assert_eq!(send_as(&gateway, token, text).await, answer, "{token}");
        }
    }
    assert!(gateway.log().contains("--behind-auth"));
}

/// Its card names no security scheme, and it has refused nobody yet.
async fn an_agent_that_looks_open_is_not_trusted_to_be() {
    let (agent, url) = Agent::start().await;
    let gateway = rechecking(&url, &[]);
    assert_eq!(
        [send_as(&gateway, "ann", "hi").await, send_as(&gateway, "ann", "hi").await],
        ["run 1"; 2]
    );
    agent.revoked.lock().unwrap().push("ann");
    until_the_recheck().await;
    assert_eq!(send_as(&gateway, "ann", "hi").await, "401");
}

async fn a_refused_send_stops_the_hits(token: &'static str, status: &str) {
    let (agent, url) = Agent::start().await;
    let gateway = rechecking(&url, &[]);
    assert_eq!(send_as(&gateway, token, "hi").await, "run 1");
    agent.revoked.lock().unwrap().push(token);
    for _ in 0..3 {
        let uncached = request(&gateway, "hi").header("a2a-cache-control", "no-store");
        assert_eq!(said(uncached.bearer_auth(token)).await, status);
    }
    until_the_recheck().await;
    assert_eq!(send_as(&gateway, token, "hi").await, status);
    assert!(agent.gets.count() <= 3);
}

async fn an_accepted_caller_goes_on_hitting() {
    let mut cases = vec![(rechecking_tokens(&["--behind-auth"]).await, 0)];
    for status in [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN] {
        let guarded = rechecking_tokens(&[]).await;
        *guarded.0.guards_gets.lock().unwrap() = Some(status);
        cases.push((guarded, 2));
    }
    for ((_, gateway), _) in &cases {
        assert_eq!(send_as(gateway, "ann", "hi").await, "run 1");
    }
    until_the_recheck().await;
    for ((agent, gateway), gets) in &cases {
        assert_eq!(
            (send_as(gateway, "ann", "hi").await, agent.gets.count()),
            ("run 1".into(), *gets)
        );
    }
}

async fn a_card_that_needs_a_credential_is_read_with_a_senders() {
    let (agent, url) = Agent::start().await;
    agent.guards_card.store(true, SeqCst);
    let gateway = rechecking(&url, &[]);
    // Its headers may be good for one use, until it has sent them twice.
    for answer in ["run 1", "run 2", "run 2"] {
        assert_eq!(send_as(&gateway, "mallory", "hi").await, "401");
        assert_eq!(send_as(&gateway, "ann", "hi").await, answer);
    }
    *agent.version.lock().unwrap() += 1;
    until_the_recheck().await;
    for _ in 0..2 {
        assert_eq!(send_as(&gateway, "ann", "hi").await, "run 3");
    }
}

/// The cases share their wait.
#[tokio::test(flavor = "multi_thread")]
async fn the_agents_word_on_a_caller_holds_for_until_the_recheck() {
    let cases = [
        tokio::spawn(a_refused_caller_stops_hitting()),
        tokio::spawn(an_agent_that_looks_open_is_not_trusted_to_be()),
        tokio::spawn(where_only_sends_are_checked_a_caller_needs_a_recent_run()),
        tokio::spawn(a_refused_send_stops_the_hits("ann", "401")),
        tokio::spawn(a_refused_send_stops_the_hits("dee", "403")),
        tokio::spawn(a_card_that_needs_a_credential_is_read_with_a_senders()),
        tokio::spawn(an_accepted_caller_goes_on_hitting()),
    ];
    join_all(cases).await.into_iter().for_each(Result::unwrap);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_public_where_the_agent_checks_only_sends() {
    let (agent, url) = Agent::start().await;
    let gateway = stateless(&url, &["--public"]);
    assert_eq!(join_all((0..5).map(|_| send_as(&gateway, "ann", "hi"))).await, ["run 1"; 5]);
    let turns = [
        ("mallory", "401"),
        ("mallory", "401"),
        ("ann", "run 1"),
        ("cy", "run 2"),
        ("ann", "run 1"),
    ];
    for (token, answer) in turns {
        assert_eq!(send_as(&gateway, token, "hi").await, answer, "{token}");
    }

    let first = send_as(&gateway, "ann", "wait");
    let joiner = async {
        agent.runs.reach(3).await;
        agent.revoked.lock().unwrap().push("eve");
        let open = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            agent.gate.open();
        };
        tokio::join!(send_as(&gateway, "eve", "wait"), open).0
    };
    assert_eq!(<[_; 2]>::from(tokio::join!(first, joiner)), ["run 3", "401"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_caller_neither_gets_nor_drops_a_public_answer() {
    // A 400 may be for any header that is missing, and so shows no check of credentials.
    for gets in [None, Some(StatusCode::BAD_REQUEST)] {
        let (agent, gateway) = with_tokens(&["--public"]).await;
        *agent.guards_gets.lock().unwrap() = gets;
        agent.revoked.lock().unwrap().extend(["bob", "dee", "eve"]);
        assert_eq!(send_as(&gateway, "ann", "hi").await, "run 1");
        for (token, status) in [("bob", "200"), ("dee", "403"), ("eve", "401")] {
            for directive in ["no-cache", "max-age=0", "max-age=60"] {
                let send = request(&gateway, "hi").header("a2a-cache-control", directive);
                assert_eq!(said(send.bearer_auth(token)).await, status);
            }
        }
        assert_eq!(send_as(&gateway, "ann", "hi").await, "run 1");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_who_may_get_tasks_but_not_send_loses_its_public_hits() {
    let (agent, gateway) = with_tokens(&["--public"]).await;
    *agent.guards_gets.lock().unwrap() = Some(StatusCode::UNAUTHORIZED);
    agent.revoked.lock().unwrap().push("dee");
    for (token, text, answer) in
        [("ann", "hi", "run 1"), ("dee", "ho", "403"), ("dee", "hi", "403")]
    {
        assert_eq!(send_as(&gateway, token, text).await, answer);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credential_that_is_refused_on_a_get_stops_hitting_at_once() {
    let (agent, gateway) = with_tokens(&[]).await;
    assert_eq!(send_as(&gateway, "ann", "hi").await, "run 1");
    agent.refuses.store(true, SeqCst);
    let get = call(&gateway, "GetTask", &serde_json::json!({"id": "task-number-1"}));
    assert_eq!(
        [said(get.bearer_auth("ann")).await, send_as(&gateway, "ann", "hi").await],
        ["401"; 2]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_end_of_an_earlier_run_does_not_undo_a_refusal() {
    let (agent, gateway) = with_tokens(&[]).await;
    assert_eq!(send_as(&gateway, "ann", "hi").await, "run 1");
    let revoke = async {
        agent.runs.reach(2).await;
        agent.revoked.lock().unwrap().push("ann");
        assert_eq!(send_as(&gateway, "ann", "ho").await, "401");
        agent.gate.open();
    };
    assert_eq!(tokio::join!(send_as(&gateway, "ann", "wait"), revoke).0, "run 2");
    assert_eq!(send_as(&gateway, "ann", "hi").await, "401");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_public_recording_has_its_callers_first_send() {
    let ((_agent, url), folder) = (Agent::start().await, tempfile::tempdir().unwrap());
    let flags = ["--public", "--url", &format!("dir://{}", folder.path().display())];
    for (mode, token) in [("record", "ann"), ("replay", "bob")] {
        let mut gateway = Gateway::start_with(&url, &flags, &[("A2A_CACHE_MODE", mode)]);
        assert_eq!(send_as(&gateway, token, "hi").await, "run 1");
        gateway.stop();
    }
}
