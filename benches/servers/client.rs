//! A warm send, beside the official Rust client's, to the same server in this process.

use std::sync::Arc;

use a2a_cache::a2a::{Message, Part, Role, SendMessageRequest};
use a2a_cache::client::{A2aHttpClient, ClientConfig, LiveConfig, PeerConfig};
use a2a_cache_benches::{Contender, Table, race};
use a2a_cache_tests::Runs;
use a2a_cache_tests::echo::{Served, TOKEN};
use a2a_client::auth::AuthInterceptor;
use a2a_client::jsonrpc::JsonRpcTransport;
use a2a_client::{A2AClient, default_reqwest_client};

fn main() {
    let runtime = &tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let agent = runtime.block_on(Served::echo());
    let config = ClientConfig::default().peer(PeerConfig::new("agent", &agent.url).bearer(TOKEN));
    let ours = A2aHttpClient::new(&LiveConfig::new(config).unwrap()).peer("agent");
    let transport =
        JsonRpcTransport::new(default_reqwest_client(None).unwrap(), format!("{}/rpc", agent.url));
    let official =
        A2AClient::new(transport).with_interceptors(vec![Arc::new(AuthInterceptor::bearer(TOKEN))]);
    runtime.block_on(ours.card()).unwrap();

    let header = [
        "message",
        "a2a-cache",
        "a2a-client-lf",
        "ours ÷ theirs",
        "requests a send",
        "connections, both",
    ];
    let table =
        Table::new("A warm send over JSON-RPC, in µs, the server's time included.", &header);
    for (size, bytes) in [("100 B", 100), ("16 KB", 16_000)] {
        let (sends, before) = (Runs::default(), agent.requests.count());
        let request = || {
            sends.tick();
            let message = Message::new(Role::User, vec![Part::text("x".repeat(bytes))]);
            SendMessageRequest { message, configuration: None, metadata: None, tenant: None }
        };
        let contenders: [Contender<'_>; 2] = [
            Box::new(|_, calls| {
                (0..calls).for_each(|_| _ = runtime.block_on(ours.send(request())).unwrap());
            }),
            Box::new(|_, calls| {
                (0..calls)
                    .for_each(|_| _ = runtime.block_on(official.send_message(&request())).unwrap());
            }),
        ];
        let times = race(1, &contenders);
        table.row(&[
            size.to_owned(),
            format!("{:.0}", times[0] / 1e3),
            format!("{:.0}", times[1] / 1e3),
            format!("{:.2}×", times[0] / times[1]),
            (agent.requests.count() - before).div_ceil(sends.count()).to_string(),
            agent.connections.lock().unwrap().len().to_string(),
        ]);
    }
}
