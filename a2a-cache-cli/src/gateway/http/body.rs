//! Reads a body whole if it is small enough and there is room, and loses none of it otherwise.

use std::time::Duration;

use a2a_cache::exchange::json::Json;
use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use hyper::body::Body as _;
use tokio::time::timeout;

use super::budget::Room;

/// How long a body that must be read waits for room.
const PATIENCE: Duration = Duration::from_secs(30);

/// How a body is to be read.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub limit: usize,
    /// How many copies of it will be held at a time.
    pub copies: usize,
    pub waits_for_room: bool,
}

/// A body that was not read. It gives the same as the original.
pub(crate) struct Unread {
    pub body: Body,
    pub had_no_room: bool,
}

/// The whole body, unless it passes the limit, has no room or breaks off. It holds its room.
pub(crate) async fn read_within(
    body: Body,
    Reading { limit, copies, waits_for_room }: Reading,
) -> Result<Bytes, Unread> {
    let (expected, mut room) =
        (usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX), Room::default());
    let mut has_room = async |bytes: usize| {
        let weight = bytes.saturating_mul(copies);
        room.grow_to(weight)
            || (waits_for_room && timeout(PATIENCE, room.wait_for(weight)).await.is_ok())
    };
    if expected > limit || !has_room(expected).await {
        return Err(Unread { body, had_no_room: expected <= limit });
    }
    let (mut rest, mut read) = (body.into_data_stream(), Vec::new());
    let (next, had_no_room) = loop {
        match rest.next().await {
            Some(Ok(chunk))
                if chunk.len() == expected && read.is_empty() && rest.is_end_stream() =>
            {
                return Ok(room.hold(chunk));
            }
            Some(Ok(chunk)) if read.len() + chunk.len() > limit => break (Ok(chunk), false),
            Some(Ok(chunk)) if !has_room(read.len() + chunk.len()).await => {
                break (Ok(chunk), true);
            }
            Some(Ok(chunk)) => {
                read.reserve(expected.saturating_sub(read.len()));
                read.extend_from_slice(&chunk);
            }
            Some(Err(error)) => break (Err(error), false),
            None => return Ok(room.hold(read)),
        }
    };
    Err(Unread {
        body: Body::from_stream(stream::iter([Ok(room.hold(read)), next]).chain(rest)),
        had_no_room,
    })
}

/// Gives a request another body.
pub(crate) fn set_body(head: &mut Parts, body: &mut Bytes, json: &Json) {
    *body = json.to_string().into();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
}
