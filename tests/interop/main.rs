//! Our client and our agent, against the official Python and JavaScript SDKs. `scripts/interop` runs it.

use std::process::Command;

use a2a_cache::client::Binding;
use a2a_cache_tests::agent::Agent;
use a2a_cache_tests::{Process, Redis, client_cases};

const INSTALLED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/interop");

fn python(script: &str) -> Command {
    let mut command = Command::new(format!("{INSTALLED}/venv/bin/python"));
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

/// Runs a scenario of each official client, over each binding, against two replicas on one Redis.
fn drive(scenario: &str, check: impl Fn(&[Agent; 2])) {
    for binding in ["JSONRPC", "HTTP+JSON"] {
        for mut client in [python("client.py"), node("client.mjs")] {
            let redis = Redis::start();
            let pair = [(); 2].map(|()| Agent::start(Some(&redis)));
            let output =
                client.args([scenario, binding, &pair[0].url, &pair[1].url]).output().unwrap();
            assert!(
                output.status.success(),
                "{client:?}: {}",
                String::from_utf8_lossy(&output.stderr)
            );
            check(&pair);
        }
    }
}

#[test]
fn the_official_clients_work_with_two_replicas() {
    drive("replicas", |[a, b]| assert_eq!((a.logged("stopped"), b.logged("stopped")), (1, 0)));
}
