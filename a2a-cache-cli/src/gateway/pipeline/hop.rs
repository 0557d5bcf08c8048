//! What RFC 9110 asks of an intermediary before it passes a request on, and the tunnel of a WebSocket.

use std::sync::Arc;

use axum::body::Body;
use axum::response::IntoResponse;
use http::header::{CONNECTION, MAX_FORWARDS, UPGRADE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;

use super::forward::forward;
use super::route;
use crate::gateway::Gateway;
use crate::gateway::http::connections::Place;
use crate::gateway::http::upstream::drop_hop_by_hop;

pub(crate) async fn answer(gateway: &Arc<Gateway>, mut request: Request<Body>) -> Response<Body> {
    let upgrade = request.headers().get(UPGRADE).filter(|_| request.method() == Method::GET);
    let is_websocket = upgrade.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"));
    // A header that the agent won't get must not count in a key.
    drop_hop_by_hop(request.headers_mut());
    let forwards =
        request.headers().get(MAX_FORWARDS).and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
    match (request.method(), forwards) {
        (&Method::CONNECT, _) | (&Method::TRACE, Some(0)) => {
            return StatusCode::METHOD_NOT_ALLOWED.into_response();
        }
        (&Method::OPTIONS, Some(0)) => return StatusCode::NO_CONTENT.into_response(),
        (&Method::OPTIONS | &Method::TRACE, Some(forwards)) => {
            request.headers_mut().insert(MAX_FORWARDS, (forwards - 1).into());
        }
        _ if is_websocket => return Box::pin(tunnel(gateway, request)).await,
        _ => {}
    }
    route::answer(gateway, request).await
}

/// Passes on a request to open a WebSocket and then, if the agent agrees, the bytes in both directions.
async fn tunnel(gateway: &Gateway, mut request: Request<Body>) -> Response<Body> {
    let (caller, place) =
        (hyper::upgrade::on(&mut request), request.extensions_mut().remove::<Place>());
    let (mut parts, body) = request.into_parts();
    parts.headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    parts.headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    let mut response = forward(gateway, parts, body, None).await;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let agent = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            let _place = place;
            if let Ok((caller, agent)) = tokio::try_join!(caller, agent) {
                let (mut caller, mut agent) = (TokioIo::new(caller), TokioIo::new(agent));
                _ = tokio::io::copy_bidirectional(&mut caller, &mut agent).await;
            }
        });
    }
    response
}
