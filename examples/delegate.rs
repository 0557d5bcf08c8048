//! Discovers an agent, sends it a text, and prints what `a2a_send` would tell a model.
//!
//! `cargo run --example delegate --features client -- BASE_URL TEXT`
//!
//! If `A2A_TOKEN` is set, it is sent as a bearer token.

use a2a_cache::client::{
    A2aDiscoverTool, A2aHttpClient, A2aSendTool, ClientConfig, LiveConfig, PeerConfig, Tool,
};
use anyhow::{bail, ensure};
use serde_json::json;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, url, text] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: delegate BASE_URL TEXT")
    };
    let mut peer = PeerConfig::new("agent", url);
    if std::env::var_os("A2A_TOKEN").is_some() {
        peer = peer.bearer("${A2A_TOKEN}");
    }
    let client = A2aHttpClient::new(&LiveConfig::new(ClientConfig::default().peer(peer))?);

    let found = A2aDiscoverTool::new(&client).call(json!({})).await?;
    eprintln!("discovered {}", found["peers"][0]);

    let sent = A2aSendTool::new(&client).call(json!({"peer": "agent", "message": text})).await;
    println!("{:#}", sent.clone().unwrap_or_else(|error| error.to_json()));
    let state = &sent?["state"];
    ensure!(state != "failed" && state != "rejected", "the task's state is {state}");
    Ok(())
}
