//! The A2A wire: one call to one endpoint, with nothing remembered.
//!
//! Use it through `a2a_cache::client`, which adds peers, the card cache, the route cache and tools.
//! What that module does not export may change in any release.

#![expect(clippy::missing_errors_doc, reason = "every call fails with an `Error`, which says why")]

mod auth;
mod card;
mod cause;
mod error;
mod net;
mod session;
mod wire;

pub use auth::access::Access;
pub use auth::oauth::{ClientAuth, ClientCredentials};
pub use auth::token::{Issuer, Token, TokenCache, TokenFuture, TokenSource, Tokens};
pub use card::CardReply;
pub use cause::Cause;
pub use error::{Error, ErrorKind};
pub use net::address::{card_locations, resolve_url};
pub use net::certificates::{Certificates, Identity, InvalidPem};
pub use net::http::Http;
pub use net::limits::Limits;
pub use net::network::{Network, Refusal, Resolve, Resolving};
pub use net::proxy::{InvalidProxy, Proxies};
pub use net::tls::Handshake;
pub use session::Session;
pub use wire::answer::{answer_runs, is_thought};
pub use wire::assemble::{Assembler, is_settled, needs_caller, non_empty};
pub use wire::endpoint::{Binding, Endpoint};
pub use wire::extensions::Extensions;
pub use wire::fault::Fault;
pub use wire::fields::Unreadable;
pub use wire::json::{decode, decoded_bytes};
pub use wire::results::ResultReader;
pub use wire::stream::Events;
pub use wire::v0_3;
