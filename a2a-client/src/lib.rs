//! The A2A wire: one call to one endpoint, with nothing remembered.
//!
//! Use it through `a2a_cache::client`, which adds peers, the card cache, the route cache and tools.
//! What that module does not export may change in any release.

#![expect(clippy::missing_errors_doc, reason = "every call fails with an `Error`, which says why")]

mod access;
mod address;
mod answer;
mod assemble;
mod card;
mod card_json;
mod cause;
mod certificates;
mod endpoint;
mod error;
mod extensions;
mod fault;
mod fields;
mod http;
mod json;
mod limits;
mod network;
mod oauth;
mod operation;
mod part;
mod pools;
mod proxy;
mod reply;
mod results;
mod session;
mod stream;
mod tls;
mod token;
pub mod v0_3;

pub use access::Access;
pub use address::{card_locations, resolve_url};
pub use answer::{answer_runs, is_thought};
pub use assemble::{Assembler, is_settled, needs_caller, non_empty};
pub use card::CardReply;
pub use cause::Cause;
pub use certificates::{Certificates, Identity, InvalidPem};
pub use endpoint::{Binding, Endpoint};
pub use error::{Error, ErrorKind};
pub use extensions::Extensions;
pub use fault::Fault;
pub use fields::Unreadable;
pub use http::Http;
pub use json::{decode, decoded_bytes};
pub use limits::Limits;
pub use network::{Network, Refusal, Resolve, Resolving};
pub use oauth::{ClientAuth, ClientCredentials};
pub use proxy::{InvalidProxy, Proxies};
pub use results::ResultReader;
pub use session::Session;
pub use stream::Events;
pub use tls::Handshake;
pub use token::{Issuer, Token, TokenCache, TokenFuture, TokenSource, Tokens};
