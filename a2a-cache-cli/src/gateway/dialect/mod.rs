//! A2A 1.0 and 0.3 over JSON-RPC and HTTP+JSON: reading requests and answers, and writing replies.
//!
//! Two sends are the same only if the agent can't tell them apart. One that is spelled in a way of its
//! own is the same only as one that is spelled so too. An ambiguous one is not read, and passes through.

mod answer;
mod difference;
mod event;
mod json;
mod operation;
mod request;
mod send;
mod upstream;
mod write;
mod written;

pub(super) use self::answer::{AnswerReader, Unread};
pub(super) use self::event::{parts_json, translate, typed};
pub(crate) use self::operation::{A2aRequest, Operation, PushAction, Send};
pub(super) use self::request::{needs_body, read};
pub(super) use self::send::params_of;
pub(super) use self::upstream::RESERVED;
pub(super) use self::write::{bad_gateway, event_stream};
pub(super) use self::written::{
    Stage, as_one, context_id_of, has_failed, result_in, stage_of, task_id_of,
};
