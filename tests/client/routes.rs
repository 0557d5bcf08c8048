//! A task stays on the endpoint that created it.

use a2a_cache::client::{A2aHttpClient, ErrorKind, LiveConfig, Outgoing, shared_a2a_route_cache};

use crate::mock::{Mock, interface};
use crate::{change, client, config};

/// The path and tenant of each call since this was last asked.
fn destinations(mock: &Mock) -> Vec<String> {
    let calls = mock.calls().into_iter();
    calls
        .map(|seen| {
            format!("{} {}", seen.uri, seen.body["params"]["tenant"].as_str().unwrap_or("-"))
        })
        .collect()
}

fn which(candidates: [&str; 2]) -> ErrorKind {
    ErrorKind::WhichAgent { candidates: candidates.map(String::from).into() }
}

#[tokio::test]
async fn later_calls_follow_the_route_while_the_card_changes() {
    let mock = Mock::start().await;
    mock.lists(vec![interface(&mock.at("one"), "a"), interface(&mock.at("two"), "b")]);
    let peer = client(config(&mock.url)).0.peer("peer");
    peer.clone().agent("b").send("hi").await.unwrap();
    mock.lists(vec![interface(&mock.at("new"), "")]);
    mock.fetches();

    peer.get_task("t1").await.unwrap();
    peer.cancel_task("t1").await.unwrap();
    peer.send(Outgoing::from("more").in_task("t1")).await.unwrap();
    _ = peer.subscribe("t1").await;
    assert_eq!(destinations(&mock), ["/two b"; 5]);
    assert!(mock.fetches().is_empty());
}

#[tokio::test]
async fn without_a_route_the_card_decides_only_where_it_leaves_no_doubt() {
    let mock = Mock::start().await;
    let peer = client(config(&mock.url)).0.peer("peer");
    peer.get_task("lone").await.unwrap();

    mock.lists(vec![interface(&mock.at("x"), "a"), interface(&mock.at("x"), "b")]);
    assert_eq!(peer.get_task("t9").await.unwrap_err().kind(), &which(["a", "b"]));
    assert_eq!(peer.send("hi").await.unwrap_err().kind(), &which(["a", "b"]));
    assert_eq!(peer.clone().agent("c").send("hi").await.unwrap_err().kind(), &which(["a", "b"]));

    mock.lists(vec![interface(&mock.at("east"), ""), interface(&mock.at("west"), "")]);
    assert_eq!(peer.get_task("t9").await.unwrap_err().kind(), &which(["default", "default#2"]));
    peer.send("hi").await.unwrap();
    peer.agent("default#2").get_task("t9").await.unwrap();
    assert_eq!(destinations(&mock), ["/rpc -", "/east -", "/west -"]);
}

#[tokio::test]
async fn two_agents_may_have_tasks_with_one_id() {
    let mock = Mock::start().await;
    mock.lists(vec![interface(&mock.at("x"), "a"), interface(&mock.at("x"), "b")]);
    let peer = client(config(&mock.url)).0.peer("peer");
    for agent in ["a", "b"] {
        peer.clone().agent(agent).send("hi").await.unwrap();
    }
    assert_eq!(peer.get_task("t1").await.unwrap_err().kind(), &which(["a", "b"]));
    peer.agent("a").get_task("t1").await.unwrap();
    assert_eq!(destinations(&mock), ["/x a", "/x b", "/x a"]);
}

#[tokio::test]
async fn the_old_address_of_a_peer_that_moved_gets_no_request() {
    let (old, new) = (Mock::start().await, Mock::start().await);
    let (client, live) = client(config(&old.url));
    client.peer("peer").send("hi").await.unwrap();
    change(&live, |config| config.peers[0].url.clone_from(&new.url));
    client.peer("peer").get_task("t1").await.unwrap();
    assert_eq!((old.calls().len(), new.calls().len()), (1, 1));
}

#[tokio::test]
async fn a_later_client_finds_the_routes_of_an_earlier_one() {
    let mock = Mock::start().await;
    mock.lists(vec![interface(&mock.at("x"), "a"), interface(&mock.at("y"), "b")]);
    let turn = || A2aHttpClient::new(&LiveConfig::new(config(&mock.url)).unwrap()).peer("peer");
    turn().agent("b").send("hi").await.unwrap();
    turn().get_task("t1").await.unwrap();
    assert_eq!(destinations(&mock), ["/y b"; 2]);
    let route = shared_a2a_route_cache().get("peer", "b", "t1").unwrap();
    assert_eq!((route.rpc_url.path(), route.tenant.as_deref()), ("/y", Some("b")));
    assert!(client(config(&mock.url)).0.peer("peer").get_task("t1").await.is_err());
}

#[tokio::test]
async fn a_tenant_called_default_is_not_taken_for_the_agent_without_one() {
    let mock = Mock::start().await;
    mock.lists(vec![interface(&mock.at("x"), ""), interface(&mock.at("y"), "default")]);
    let peer = client(config(&mock.url)).0.peer("peer");
    for agent in peer.agents().await.unwrap() {
        peer.clone().agent(agent).send("hi").await.unwrap();
    }
    assert_eq!(destinations(&mock), ["/x -", "/y default"]);
}
