//! Calling other agents: live peers, a card cache, a route cache, and four tools for a model.
//!
//! ```no_run
//! use a2a_cache::client::{A2aHttpClient, ClientConfig, LiveConfig, PeerConfig};
//!
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! let peer = PeerConfig::new("researcher", "https://researcher.example").bearer("${RESEARCHER_TOKEN}");
//! let client = A2aHttpClient::new(&LiveConfig::new(ClientConfig::default().peer(peer))?);
//! let reply = client.peer("researcher").send("What changed this quarter?").await?;
//! println!("{}", reply.text());
//! # Ok(())
//! # }
//! ```
//!
//! All of this module needs the `client` feature, and calls need a Tokio runtime.

mod agents;
mod cached_send;
mod cards;
mod config;
mod http_client;
mod identity;
mod outgoing;
mod peer;
mod reply;
mod route_recorder;
mod routes;
mod tools;

pub use a2a_cache_client::{
    Binding, Cause, ClientAuth, Error, ErrorKind, Events, Handshake, Limits, Refusal, Resolve,
    Resolving, Token, TokenFuture, TokenSource,
};

pub use self::config::{
    ClientCertificate, ClientConfig, ConfigError, HeaderCredential, LiveConfig, OAuth, PeerConfig,
    Pem, Policy, Proxy, Secret,
};
pub use self::http_client::A2aHttpClient;
pub use self::outgoing::Outgoing;
pub use self::peer::Peer;
pub use self::reply::Reply;
pub use self::routes::{RouteCache, RouteHandle, shared_a2a_route_cache};
pub use self::tools::{
    A2aCancelTool, A2aDiscoverTool, A2aGetTaskTool, A2aSendTool, InvalidArguments, Tool, ToolError,
    ToolFuture, tools,
};
