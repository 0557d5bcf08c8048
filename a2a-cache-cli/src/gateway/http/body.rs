//! Reads a body whole if it is small enough, and loses none of it otherwise.

use a2a_cache::exchange::json::Json;
use axum::body::{Body, BodyDataStream, Bytes};
use futures_util::{StreamExt, stream};
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use hyper::body::Body as _;

/// The whole body or, if it passes `limit` or breaks off, a body that gives the same as the original.
pub(crate) async fn read_within(body: Body, limit: usize) -> Result<Bytes, Body> {
    if body.size_hint().lower() > limit as u64 {
        return Err(body);
    }
    let (mut rest, mut read, mut bytes): (BodyDataStream, Vec<Bytes>, _) =
        (body.into_data_stream(), Vec::new(), 0);
    let failure = loop {
        match rest.next().await {
            Some(Ok(chunk)) => {
                bytes += chunk.len();
                read.push(chunk);
                if bytes > limit {
                    break None;
                }
            }
            Some(Err(error)) => break Some(Err(error)),
            None if read.len() == 1 => return Ok(read.remove(0)),
            None => return Ok(read.concat().into()),
        }
    };
    Err(Body::from_stream(stream::iter(read.into_iter().map(Ok).chain(failure)).chain(rest)))
}

/// Gives a request another body.
pub(crate) fn set_body(head: &mut Parts, body: &mut Bytes, json: &Json) {
    *body = json.to_string().into();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
}
