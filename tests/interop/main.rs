//! Our client against agents on the official Python and JavaScript SDKs. `scripts/interop` runs it.

use std::process::Command;

use a2a_cache::client::Binding;
use a2a_cache_tests::{Process, client_cases};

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
