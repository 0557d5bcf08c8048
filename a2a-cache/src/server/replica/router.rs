//! The HTTP routes of a replica.

mod headers;
mod paths;

use std::collections::BTreeSet;
use std::sync::Arc;

use a2a::{A2AError, AgentCard, JsonRpcId, JsonRpcResponse, SecurityScheme};
use a2a_server::StaticAgentCard;
use a2a_server::agent_card::agent_card_router;
use a2a_server::jsonrpc::jsonrpc_router;
use a2a_server::rest::rest_router;
use axum::extract::{Request, State};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::json;

use self::headers::Unescaping;
use self::paths::Binding;
use super::Replica;

impl Replica {
    /// Serves `card` to everyone, and its JSON-RPC and HTTP+JSON interfaces to identified callers.
    ///
    /// - Each interface is served at the path of its URL, so a proxy in front must keep the path.
    ///   One that can't be served is left out, and logged as an error.
    /// - A caller who is not identified gets 401, before the request's body is read. Middleware
    ///   that is layered around the router runs first, so it can set the header that identifies.
    /// - `OPTIONS` gets 204 and allows no origin. For browsers, add a CORS layer.
    /// - Header values reach [`Callers`](crate::server::Callers) and the executor as text, and
    ///   different values stay different. A byte that is not UTF-8 becomes `U+FFFD` and two hex
    ///   digits. So does each byte of `U+FFFD` itself, and of a space that is not ASCII.
    ///
    /// ```no_run
    /// # use a2a_cache::server::{Callers, Replica};
    /// # async fn serve(executor: impl a2a_server::AgentExecutor, card: a2a::AgentCard) -> std::io::Result<()> {
    /// let router = Replica::builder(executor, Callers::by_bearer_token()).build().router(card);
    /// axum::serve(tokio::net::TcpListener::bind("127.0.0.1:8080").await?, router).await
    /// # }
    /// ```
    pub fn router(&self, card: AgentCard) -> Router {
        let (paths, challenge) = (paths::of(&card), challenge(&card));
        let mut app = agent_card_router(Arc::new(StaticAgentCard::new(card)));
        for (path, bindings) in paths {
            let routes = bindings.into_iter().map(|binding| self.routes(binding, &challenge));
            let routes = routes.fold(Router::new(), Router::merge);
            // Unlike `nest`, `nest_service` also matches the path with a trailing slash.
            app = if path.is_empty() { app.merge(routes) } else { app.nest_service(&path, routes) };
        }
        app
    }

    fn routes(&self, binding: Binding, challenge: &HeaderValue) -> Router {
        let handler = Arc::new(Unescaping(self.clone()));
        let routes = match binding {
            Binding::JsonRpc => jsonrpc_router(handler),
            Binding::HttpJson => rest_router(handler),
        };
        let check = CallerCheck { replica: self.clone(), binding, challenge: challenge.clone() };
        routes.route_layer(from_fn_with_state(check, check_caller))
    }
}

#[derive(Clone)]
struct CallerCheck {
    replica: Replica,
    binding: Binding,
    challenge: HeaderValue,
}

async fn check_caller(
    State(check): State<CallerCheck>,
    mut request: Request,
    next: Next,
) -> Response {
    // A CORS preflight never carries credentials, and fails unless its status is 2xx.
    if request.method() == Method::OPTIONS {
        return StatusCode::NO_CONTENT.into_response();
    }
    if let Err(error) = check.replica.0.callers.identify(&headers::read(request.headers()), None) {
        return check.refusal(&error);
    }
    headers::escape(request.headers_mut());
    next.run(request).await
}

impl CallerCheck {
    fn refusal(self, error: &A2AError) -> Response {
        let status = StatusCode::UNAUTHORIZED;
        let body = match self.binding {
            // The request's id is in its body, which has not been read.
            Binding::JsonRpc => {
                json!(JsonRpcResponse::error(JsonRpcId::Null, error.to_jsonrpc_error()))
            }
            Binding::HttpJson => json!({"error": {
                "code": status.as_u16(),
                "status": "UNAUTHENTICATED",
                "message": error.message,
            }}),
        };
        (status, [(WWW_AUTHENTICATE, self.challenge)], Json(body)).into_response()
    }
}

/// The value of `WWW-Authenticate`: the card's HTTP authentication schemes, or else `Bearer`.
fn challenge(card: &AgentCard) -> HeaderValue {
    let names = card.security_schemes.iter().flatten().filter_map(|(_, scheme)| match scheme {
        SecurityScheme::HttpAuth(http) => Some(http.scheme.as_str()),
        SecurityScheme::OAuth2(_) | SecurityScheme::OpenIdConnect(_) => Some("Bearer"),
        SecurityScheme::ApiKey(_) | SecurityScheme::MutualTls(_) => None,
    });
    // A scheme's name has the same grammar as a header's.
    let names: BTreeSet<_> = names.filter(|name| HeaderName::try_from(*name).is_ok()).collect();
    let challenges: Vec<_> = names.iter().map(|name| format!(r#"{name} realm="a2a""#)).collect();
    let declared = HeaderValue::try_from(challenges.join(", ")).ok();
    declared
        .filter(|value| !value.is_empty())
        .unwrap_or(HeaderValue::from_static(r#"Bearer realm="a2a""#))
}
