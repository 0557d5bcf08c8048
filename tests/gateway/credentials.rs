//! What becomes of a caller whom the agent no longer accepts.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use a2a_cache_tests::Gateway;
use futures::future::join_all;

use crate::counting::{Agent, request, said, send, stateless};

async fn send_as(gateway: &Gateway, token: &str, text: &str) -> String {
    said(request(gateway, text).bearer_auth(token)).await
}

/// A gateway in front of an agent whose card asks for a token.
async fn with_tokens(flags: &[&str]) -> (Agent, Gateway) {
    let (agent, url) = Agent::start().await;
    agent.wants_token.store(true, SeqCst);
    (agent, stateless(&url, flags))
}

async fn a_minute() {
    tokio::time::sleep(Duration::from_mins(1)).await;
}

async fn a_refused_caller_stops_hitting() {
    let (agent, url) = Agent::start().await;
    let gateway = stateless(&url, &[]);
    assert_eq!([send(&gateway, "hi").await, send(&gateway, "hi").await], ["run 1"; 2]);
    agent.refuses.store(true, SeqCst);
    a_minute().await;
    assert_eq!(join_all((0..5).map(|_| send(&gateway, "hi"))).await, ["401"; 5]);
    assert_eq!(agent.gets.count(), 2);
}

async fn where_only_sends_are_checked_a_caller_needs_a_recent_run() {
    let (agent, gateway) = with_tokens(&[]).await;
    assert_eq!(join_all((0..5).map(|_| send_as(&gateway, "ann", "hi"))).await, ["run 1"; 5]);
    for (token, text, answer) in
        [("bob", "hi", "run 2"), ("cy", "hi", "run 3"), ("cy", "ho", "run 4")]
    {
        assert_eq!(send_as(&gateway, token, text).await, answer);
    }
    agent.revoked.lock().unwrap().extend(["ann", "bob"]);
    a_minute().await;
    for (token, text, answer) in
        [("ann", "hi", "401"), ("bob", "hi", "200"), ("cy", "hi", "run 5"), ("cy", "ho", "run 4")]
    {
        for _ in 0..2 {
            assert_eq!(send_as(&gateway, token, text).await, answer, "{token}");
        }
    }
    assert!(gateway.log().contains("--behind-auth"));
}

async fn a_401_shows_that_credentials_are_checked_though_the_card_names_none() {
    let (agent, url) = Agent::start().await;
    let gateway = stateless(&url, &[]);
    assert_eq!(send_as(&gateway, "ann", "hi").await, "run 1");
    assert_eq!(send_as(&gateway, "mallory", "hi").await, "401");
    agent.revoked.lock().unwrap().push("ann");
    a_minute().await;
    assert_eq!(send_as(&gateway, "ann", "hi").await, "401");
}

async fn an_accepted_caller_goes_on_hitting() {
    let (open, url) = Agent::start().await;
    let (guarded, proxied) = (with_tokens(&[]).await, with_tokens(&["--behind-auth"]).await);
    guarded.0.guards_gets.store(true, SeqCst);
    let cases = [((open, stateless(&url, &[])), 2), (guarded, 4), (proxied, 0)];
    for ((_, gateway), _) in &cases {
        assert_eq!(send_as(gateway, "ann", "hi").await, "run 1");
    }
    a_minute().await;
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
    let gateway = stateless(&url, &[]);
    for _ in 0..2 {
        assert_eq!(send_as(&gateway, "ann", "hi").await, "run 1");
    }
    *agent.version.lock().unwrap() += 1;
    a_minute().await;
    for _ in 0..2 {
        assert_eq!(send_as(&gateway, "ann", "hi").await, "run 2");
    }
}

/// The cases share their minute.
#[tokio::test(flavor = "multi_thread")]
async fn the_agents_word_on_a_caller_holds_for_a_minute() {
    let cases = [
        tokio::spawn(a_refused_caller_stops_hitting()),
        tokio::spawn(where_only_sends_are_checked_a_caller_needs_a_recent_run()),
        tokio::spawn(a_401_shows_that_credentials_are_checked_though_the_card_names_none()),
        tokio::spawn(a_card_that_needs_a_credential_is_read_with_a_senders()),
        tokio::spawn(an_accepted_caller_goes_on_hitting()),
    ];
    join_all(cases).await.into_iter().for_each(Result::unwrap);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_public_answer_is_not_for_a_caller_whom_the_agent_refuses_on_sends_alone() {
    let (_agent, url) = Agent::start().await;
    let gateway = stateless(&url, &["--public"]);
    let mut answers = Vec::new();
    for token in ["alice", "alice", "alice", "mallory", "mallory"] {
        answers.push(said(request(&gateway, "hi").bearer_auth(token)).await);
    }
    assert_eq!(answers, ["run 1", "run 2", "run 2", "401", "401"]);
}
