//! An agent on the loopback interface that answers as a target tells it to.

use std::sync::{Arc, LazyLock, Mutex};

use a2a_cache_client::{Access, Binding, Endpoint, Extensions, Http, Limits, Session};
use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use serde_json::Value;

/// It starts on first use, which must be within the runtime.
pub static PEER: LazyLock<Peer> = LazyLock::new(Peer::start);

pub struct Peer {
    http: Http,
    url: String,
    answer: Mutex<(StatusCode, &'static str, Vec<u8>)>,
    request: Mutex<Value>,
}

impl Peer {
    fn start() -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = Router::new().fallback(async |request: Bytes| {
            let request: Value = serde_json::from_slice(&request).unwrap_or_default();
            let (status, media_type, body) = PEER.answer.lock().unwrap().clone();
            let body = String::from_utf8(body)
                .map_or_else(std::string::FromUtf8Error::into_bytes, |body| {
                    body.replace(r#""$id""#, &request["id"].to_string()).into()
                });
            *PEER.request.lock().unwrap() = request;
            (status, [("content-type", media_type)], body)
        });
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { http: Http::default(), url, answer: Mutex::default(), request: Mutex::default() }
    }

    /// `"$id"` in the body stands for the request's JSON-RPC id.
    pub fn answers(&self, status: u16, media_type: &'static str, body: &[u8]) {
        *self.answer.lock().unwrap() = (status.try_into().unwrap(), media_type, body.into());
    }

    /// The body of the last request, or null if it could not be read.
    pub fn request(&self) -> Value {
        self.request.lock().unwrap().take()
    }

    pub fn session(&self, binding: Binding) -> Session<'_> {
        let mut limits = Limits::default();
        limits.max_retries = 0;
        let access = Access {
            peer: "peer".into(),
            credential: None,
            tokens: None,
            headers: <_>::default(),
            network: <_>::default(),
            allow_private: true,
            limits,
        };
        let endpoint = Endpoint {
            url: self.url.parse().unwrap(),
            tenant: None,
            binding,
            extensions: Extensions::default(),
        };
        Session { http: &self.http, access: Arc::new(access), endpoint }
    }
}
