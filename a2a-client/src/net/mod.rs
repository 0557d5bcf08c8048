//! The network: where a call may go, and how it gets there.

pub(crate) mod address;
pub(crate) mod certificates;
pub(crate) mod http;
pub(crate) mod limits;
pub(crate) mod network;
pub(crate) mod pools;
pub(crate) mod proxy;
pub(crate) mod tls;
