//! A turn's request, with names for its ids, so that it can be compared and sent again.

use std::collections::BTreeMap;
use std::sync::Arc;

use a2a_cache::command::util::hex_digest;
use a2a_cache::exchange::headers::is_credential;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::Dialect;
use axum::body::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request as HttpRequest};
use percent_encoding::utf8_percent_encode;
use serde::Serialize;

use super::names::Names;
use super::turn::Answer;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::caching::Caching;
use crate::gateway::dialect::{A2aRequest, RESERVED, params_of};
use crate::gateway::http::body::set_body;
use crate::gateway::http::request_headers::{self, OF_THE_PROTOCOL};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Method {
    Send,
    Stream,
    Cancel,
}

pub(crate) struct Request {
    /// From 1, in its conversation.
    pub number: usize,
    pub method: Method,
    /// All of it that is in its key, as it is stored.
    pub shown: String,
    pub(super) params: String,
    /// The caller's id and the name of the task that it continues or cancels.
    pub(super) task: Option<(String, String)>,
    pub references: Vec<Reference>,
    /// The pieces of its credentials, by name.
    pub(super) secrets: Vec<(String, String)>,
    /// Its dialect and endpoint.
    pub call: A2aRequest,
    head: Parts,
    body: Json,
    /// For getting its task.
    pub(super) callers_headers: HeaderMap,
}

/// A task of another conversation.
pub(crate) struct Reference {
    /// Its name here, and there.
    pub name: String,
    pub other_name: String,
    pub steps: Vec<Arc<Step>>,
    pub agents: Option<Names>,
}

/// A turn that has been taken.
pub(crate) struct Step {
    pub request: Arc<Request>,
    pub digest: String,
    pub answer: Answer,
}

impl Step {
    /// What the next turn comes after. How far a task has got when it is canceled is a matter of timing, and does not count.
    pub(crate) fn digest_for(&self, next: Method) -> String {
        if next == Method::Cancel {
            self.digest.clone()
        } else {
            hex_digest(&[&self.digest, &self.answer.digest()])
        }
    }
}

/// The value of a cookie or of a query's pair.
fn without_name(pair: &str) -> String {
    pair.split_once('=').map_or(pair, |(_, value)| value).into()
}

fn secrets(incoming: &Incoming) -> Vec<(String, String)> {
    let credentials = incoming.headers.iter().filter(|(name, _)| is_credential(name));
    let mut pieces = Vec::new();
    for (name, values) in credentials {
        let separators: &[char] = if name == "cookie" { &[';'] } else { &[' ', ';', '='] };
        let values = values.iter().flat_map(|value| value.split(separators)).map(without_name);
        pieces.extend(values.enumerate().map(|(at, it)| (format!("header {name} {at}"), it)));
    }
    let query = incoming.a2a.query().map(without_name).enumerate();
    pieces.extend(query.map(|(at, it)| (format!("header ? {at}"), it)));
    pieces
}

impl Request {
    /// `callers` gains the request's new ids. `None` if its body can't be read.
    pub(crate) fn new(
        caching: &Caching,
        incoming: &Incoming,
        (number, method): (usize, Method),
        callers: &mut Names,
        references: Vec<Reference>,
    ) -> Option<Self> {
        let (Incoming { parts, body, a2a, headers, .. }, secrets) = (incoming, secrets(incoming));
        for (name, secret) in &secrets {
            callers.bind(name, secret);
        }
        let mut body = if body.is_empty() {
            Json::object([])
        } else {
            Json::parse(str::from_utf8(body).ok()?)?
        };
        let params = callers.blank(number, params_of(a2a.binding, &mut body)?);
        let task = a2a.task_id().and_then(|id| Some((id.to_owned(), callers.task(id)?.to_owned())));

        let rules = caching.public.as_ref().unwrap_or(&caching.own);
        let digest = |values: &[&str]| format!("sha256:{}", &hex_digest(values)[..32]);
        let shown = |(name, values): (&String, &Vec<String>)| {
            let value = values.join(", ");
            (
                name.clone(),
                if OF_THE_PROTOCOL.contains(&&**name) { value } else { digest(&[name, &value]) },
            )
        };
        let mut keyed: BTreeMap<_, _> =
            rules.audience(headers, None).headers.into_iter().map(shown).collect();
        let query: Vec<_> = a2a.query().collect();
        keyed.extend((!query.is_empty()).then(|| ("?".to_owned(), digest(&query))));
        let mut shown = Json::object([
            ("method", Json::of(&method)),
            ("endpoint", Json::of(a2a.path())),
            ("headers", Json::of(&keyed)),
        ]);
        task.iter()
            .filter(|_| method == Method::Cancel)
            .for_each(|(_, name)| shown.set("task", Json::of(name)));
        shown.set("dialect", Json::of(&Dialect::from(a2a.binding)));
        shown.set("params", params.clone());

        let mut head = parts.clone();
        head.headers = request_headers::for_a_shared_run(caching, rules, incoming);
        Some(Self {
            number,
            method,
            shown: shown.to_string(),
            params: params.to_string(),
            task,
            references,
            secrets,
            call: a2a.subscription(""),
            head,
            body,
            callers_headers: request_headers::as_caller(caching, incoming),
        })
    }

    pub(crate) fn is_follow_up(&self) -> bool {
        self.task.is_some() && self.method != Method::Cancel
    }

    /// The request with these `params`, which have the agent's ids.
    pub(super) fn for_agent(&self, params: &Json, agents: &Names) -> HttpRequest<Bytes> {
        let (mut head, mut json, mut body) = (self.head.clone(), self.body.clone(), Bytes::new());
        if let Some(written) = params_of(self.call.binding, &mut json) {
            *written = params.clone();
        }
        set_body(&mut head, &mut body, &json);
        if let Some((callers, name)) = &self.task {
            let id = utf8_percent_encode(agents.id(name).unwrap_or(callers), RESERVED);
            head.uri = head
                .uri
                .to_string()
                .replace(&format!("/tasks/{callers}"), &format!("/tasks/{id}"))
                .parse()
                .unwrap_or_default();
        }
        HttpRequest::from_parts(head, body)
    }
}
