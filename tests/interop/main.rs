//! Our client, agent and gateway, against the official Python and JavaScript SDKs. `scripts/interop` runs it.

mod caller;
mod comparison;
mod conversations;
mod frameworks;
mod gateway;
mod reading;

use std::process::Command;

use a2a::{Message, Part, Role};
use a2a_cache::client::{A2aHttpClient, Binding, ClientConfig, LiveConfig, PeerConfig};
use a2a_cache_tests::agent::Agent;
use a2a_cache_tests::echo::TOKEN;
use a2a_cache_tests::{Process, Redis, client_cases};

const INSTALLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/interop");

fn python(script: &str) -> Command {
    python_in("sdk-1", script)
}

fn python_in(environment: &str, script: &str) -> Command {
    let mut command = Command::new(format!("{INSTALLED}/{environment}/bin/python"));
    command.env("OTEL_SDK_DISABLED", "true");
    // The frameworks take seconds to compile, so their bytecode is kept, outside the sources.
    command.env("PYTHONPYCACHEPREFIX", format!("{INSTALLED}/bytecode"));
    command.env_remove("PYTHONDONTWRITEBYTECODE");
    command.arg(format!("{}/interop/python/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}

fn node(script: &str) -> Command {
    let mut command = Command::new("node");
    command.arg(format!("{INSTALLED}/js/{script}"));
    command
}

async fn passes(mut agent: Command, bindings: &[Binding]) {
    let (_agent, url) = Process::serving(&mut agent);
    for binding in bindings {
        client_cases::check(&url, *binding).await;
    }
}

#[tokio::test]
async fn the_client_works_with_python() {
    passes(python("agent.py"), &[Binding::JsonRpc, Binding::HttpJson]).await;
}

#[tokio::test]
async fn the_client_works_with_javascript_1() {
    passes(node("agent-1.mjs"), &[Binding::JsonRpc, Binding::HttpJson]).await;
}

#[tokio::test]
async fn the_client_works_with_javascript_0_3() {
    passes(node("agent-0.3.mjs"), &[Binding::JsonRpc03]).await;
}

/// Runs a scenario of each official client, over each binding, against two replicas on one Redis. The
/// clients first send as they do by default, and then the other way: Python's streams, and JavaScript's doesn't.
fn drive(scenario: &str, check: impl Fn(&[Agent; 2])) {
    for way in ["default", "other"] {
        for binding in ["JSONRPC", "HTTP+JSON"] {
            for mut client in [python("client.py"), node("client.mjs")] {
                let redis = Redis::start();
                let pair = [(); 2].map(|()| Agent::start(Some(&redis)));
                client.args([scenario, way, binding, &pair[0].url, &pair[1].url]);
                let output = client.output().unwrap();
                assert!(
                    output.status.success(),
                    "{client:?}: {}",
                    String::from_utf8_lossy(&output.stderr)
                );
                check(&pair);
            }
        }
    }
}

#[test]
fn the_official_clients_work_with_two_replicas() {
    drive("replicas", |[a, b]| assert_eq!((a.logged("stopped"), b.logged("stopped")), (1, 0)));
}

#[test]
fn the_official_clients_pay_for_one_run_for_each_caller() {
    drive("cache", |[a, b]| assert_eq!((a.logged("running"), b.logged("running")), (1, 1)));
}

#[test]
fn the_official_clients_can_bypass_and_refresh() {
    drive("directives", |[a, b]| assert_eq!((a.logged("running"), b.logged("running")), (3, 0)));
}

#[tokio::test]
async fn the_reply_of_a_python_agent_passed_on_hits_the_second_time() {
    let ((_python, url), agent) = (Process::serving(&mut python("agent.py")), Agent::start(None));
    let config =
        LiveConfig::new(ClientConfig::default().peer(PeerConfig::new("python", url).bearer(TOKEN)));
    let (python, ours) =
        (A2aHttpClient::new(&config.unwrap()).peer("python"), agent.as_caller("alice"));
    let parts = vec![
        Part::text("words"),
        Part::data(serde_json::json!({"z": 3, "a": [1], "m": {"y": 2, "b": 0.5}})),
    ];
    for _ in 0..2 {
        let reply = python.send(Message::new(Role::User, parts.clone())).await.unwrap();
        let passed_on = reply
            .task()
            .unwrap()
            .artifacts
            .iter()
            .flatten()
            .flat_map(|artifact| artifact.parts.clone());
        assert_eq!(
            ours.send(Message::new(Role::User, passed_on.collect())).await.unwrap().text(),
            "words"
        );
    }
    // Python turned 3 into 3.0 and reordered the keys, and it is still the request that it was given.
    ours.send(Message::new(Role::User, parts)).await.unwrap();
    assert_eq!(agent.logged("running"), 1);
}
