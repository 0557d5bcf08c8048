//! Telling which A2A operation an HTTP request is.

use a2a::{ListTasksRequest, methods};
use a2a_cache_client::Binding;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use url::form_urlencoded;

use super::operation::version_in;
use super::send::{self, take};
use super::{A2aRequest, Operation, PushAction, json};

const MAX_PAGE_SIZE: i32 = 100;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verb {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    PushConfig(PushAction),
    ExtendedCard,
}

/// What the method and path of a request over HTTP+JSON say.
struct Route<'a> {
    prefix: &'a str,
    verb: Verb,
    id: Option<&'a str>,
}

pub(crate) fn needs_body(parts: &Parts) -> bool {
    parts.method == Method::POST && has_plain_json(parts)
}

/// `None` for anything malformed, ambiguous or unknown.
pub(crate) fn read(parts: &Parts, body: &[u8]) -> Option<A2aRequest> {
    let fields = match body {
        [] => Map::new(),
        _ if !needs_body(parts) => return None,
        _ => object(json::parse(body).ok()?)?,
    };
    match route(parts) {
        Some(route) => read_rest(parts, &route, fields, body),
        None => read_rpc(parts, fields, body),
    }
}

/// The binding that the head of a request suggests.
pub(super) fn likely_binding(parts: &Parts) -> Binding {
    let is_rpc = parts.method == Method::POST && route(parts).is_none();
    match (is_rpc, names_0_3(parts)) {
        (true, true) => Binding::JsonRpc03,
        (true, false) => Binding::JsonRpc,
        (false, true) => Binding::HttpJson03,
        (false, false) => Binding::HttpJson,
    }
}

fn object(value: Value) -> Option<Map<String, Value>> {
    if let Value::Object(fields) = value { Some(fields) } else { None }
}

/// The value of a header, which is empty if it is absent. `None` if it is repeated or is not text.
fn single<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut values = headers.get_all(name).iter();
    let first = values.next().map_or(Some(""), |value| value.to_str().ok());
    first.filter(|_| values.next().is_none())
}

/// A request that names no version is of 0.3. Whether it is valid is for the agent to say, as the version is in the key.
fn names_0_3(parts: &Parts) -> bool {
    let in_query = || parts.uri.query()?.split('&').find_map(version_in);
    let named = single(&parts.headers, "a2a-version").filter(|it| !it.is_empty()).or_else(in_query);
    named.is_none_or(|named| named.starts_with("0."))
}

fn has_plain_json(parts: &Parts) -> bool {
    let content_type = single(&parts.headers, CONTENT_TYPE.as_str()).unwrap_or_default();
    let mut pieces = content_type.split(';').map(str::trim);
    let is_json = match pieces.next() {
        Some("application/json") => true,
        Some("application/a2a+json") => route(parts).is_some(),
        _ => false,
    };
    is_json
        && pieces.all(|parameter| parameter.eq_ignore_ascii_case("charset=utf-8"))
        && !parts.headers.contains_key(CONTENT_ENCODING)
}

fn route(parts: &Parts) -> Option<Route<'_>> {
    let (before, last) = parts.uri.path().rsplit_once('/')?;
    let without_id = |verb| Some(Route { prefix: before, verb, id: None });
    match (&parts.method, last) {
        (&Method::POST, "message:send") => return without_id(Verb::Send),
        (&Method::POST, "message:stream") => return without_id(Verb::Stream),
        (&Method::GET, "tasks") => return without_id(Verb::List),
        (&Method::GET, "extendedAgentCard") => return without_id(Verb::ExtendedCard),
        (&Method::GET, "card") if before.ends_with("/v1") => return without_id(Verb::ExtendedCard),
        _ => {}
    }
    let (prefix, rest) = parts.uri.path().rsplit_once("/tasks/")?;
    let (id, action) = rest.split_at(rest.find([':', '/']).unwrap_or(rest.len()));
    let names_a_config = action.starts_with("/pushNotificationConfigs/");
    let verb = match (&parts.method, action) {
        (&Method::GET, "") => Verb::Get,
        (&Method::POST, ":cancel") => Verb::Cancel,
        (&Method::GET | &Method::POST, ":subscribe") => Verb::Subscribe,
        (&Method::POST, "/pushNotificationConfigs") => Verb::PushConfig(PushAction::Create),
        (&Method::GET, "/pushNotificationConfigs") => Verb::PushConfig(PushAction::List),
        (&Method::GET, _) if names_a_config => Verb::PushConfig(PushAction::Get),
        (&Method::DELETE, _) if names_a_config => Verb::PushConfig(PushAction::Delete),
        _ => return None,
    };
    Some(Route { prefix, verb, id: Some(id) })
}

fn read_rest(
    parts: &Parts,
    &Route { prefix, verb, id }: &Route<'_>,
    mut params: Map<String, Value>,
    body: &[u8],
) -> Option<A2aRequest> {
    let is_0_3 = prefix.ends_with("/v1") && names_0_3(parts);
    let binding = if is_0_3 { Binding::HttpJson03 } else { Binding::HttpJson };
    let mut endpoint = prefix.to_owned();
    let mut separator = '?';
    for pair in parts.uri.query().into_iter().flat_map(|query| query.split('&')) {
        if let Some((name, value)) = parameter(pair).filter(|_| parts.method == Method::GET) {
            if params.insert(name, value).is_some() {
                return None;
            }
        } else if !pair.is_empty() {
            endpoint.push(std::mem::replace(&mut separator, '&'));
            endpoint.push_str(pair);
        }
    }
    if let Some(id) = id {
        let name = if matches!(verb, Verb::PushConfig(_)) { "taskId" } else { "id" };
        params.insert(name.to_owned(), percent_decode_str(id).decode_utf8().ok()?.into());
    }
    let mut request = finish((binding, verb), Value::Null, endpoint, params, body)?;
    // Clients repeat the path's tenant in a body, but not in a query.
    request.tenant.take_if(|tenant| prefix.split('/').any(|segment| segment == tenant));
    Some(request)
}

/// A pair of a query as JSON, if it is a parameter of a get or a list.
fn parameter(pair: &str) -> Option<(String, Value)> {
    let (name, text) = form_urlencoded::parse(pair.as_bytes()).next()?;
    let value = match &*name {
        "historyLength" | "pageSize" | "includeArtifacts" => {
            text.parse().unwrap_or_else(|_| Value::from(&*text))
        }
        "contextId" | "status" | "pageToken" | "statusTimestampAfter" | "tenant" => text.into(),
        _ => return None,
    };
    Some((name.into_owned(), value))
}

fn rpc_method(method: &str) -> Option<(Binding, Verb)> {
    let verb = match method {
        methods::SEND_MESSAGE | "message/send" => Verb::Send,
        methods::SEND_STREAMING_MESSAGE | "message/stream" => Verb::Stream,
        methods::GET_TASK | "tasks/get" => Verb::Get,
        methods::LIST_TASKS => Verb::List,
        methods::CANCEL_TASK | "tasks/cancel" => Verb::Cancel,
        methods::SUBSCRIBE_TO_TASK | "tasks/resubscribe" => Verb::Subscribe,
        methods::GET_EXTENDED_AGENT_CARD | "agent/getAuthenticatedExtendedCard" => {
            Verb::ExtendedCard
        }
        methods::CREATE_PUSH_CONFIG | "tasks/pushNotificationConfig/set" => {
            Verb::PushConfig(PushAction::Create)
        }
        methods::GET_PUSH_CONFIG | "tasks/pushNotificationConfig/get" => {
            Verb::PushConfig(PushAction::Get)
        }
        methods::LIST_PUSH_CONFIGS | "tasks/pushNotificationConfig/list" => {
            Verb::PushConfig(PushAction::List)
        }
        methods::DELETE_PUSH_CONFIG | "tasks/pushNotificationConfig/delete" => {
            Verb::PushConfig(PushAction::Delete)
        }
        _ => return None,
    };
    Some((if method.contains('/') { Binding::JsonRpc03 } else { Binding::JsonRpc }, verb))
}

fn read_rpc(parts: &Parts, mut envelope: Map<String, Value>, body: &[u8]) -> Option<A2aRequest> {
    let method = rpc_method(envelope.remove("method")?.as_str()?)?;
    // fasta2a gets tasks with a null id.
    let id = envelope.remove("id").filter(|id| id.is_string() || id.is_i64() || id.is_null())?;
    let params = envelope.remove("params").filter(|params| !params.is_null());
    let params = params.map_or_else(|| Some(Map::new()), object)?;
    if envelope.remove("jsonrpc")? != "2.0" || !envelope.is_empty() {
        return None;
    }
    finish(method, id, parts.uri.path_and_query()?.as_str().to_owned(), params, body)
}

fn finish(
    (binding, verb): (Binding, Verb),
    rpc_id: Value,
    endpoint: String,
    mut params: Map<String, Value>,
    body: &[u8],
) -> Option<A2aRequest> {
    let tenant: Option<String> = if binding.is_0_3() { None } else { take(&mut params, "tenant")? };
    let tenant = tenant.filter(|tenant| !tenant.is_empty());
    let operation = match verb {
        Verb::Send | Verb::Stream => {
            let send = send::read(binding, params, tenant.clone(), verb == Verb::Stream, body)?;
            Operation::Send(Box::new(send))
        }
        Verb::Get => Operation::Get {
            id: take(&mut params, "id")?,
            history_length: send::history_length(binding, &mut params).ok()?,
        },
        Verb::List if binding.is_0_3() => return None,
        Verb::List => Operation::List(Box::new(list(params)?)),
        Verb::Cancel => Operation::Cancel { id: take(&mut params, "id")? },
        Verb::Subscribe => Operation::Subscribe { id: take(&mut params, "id")? },
        Verb::PushConfig(action) => Operation::PushConfig {
            action,
            id: take(&mut params, "taskId").or_else(|| take(&mut params, "id"))?,
        },
        Verb::ExtendedCard => Operation::ExtendedCard,
    };
    Some(A2aRequest { binding, rpc_id, endpoint, tenant, operation })
}

/// `None` if it has a filter that we don't know, and so can't apply to our tasks.
fn list(mut params: Map<String, Value>) -> Option<ListTasksRequest> {
    let list = ListTasksRequest {
        context_id: take(&mut params, "contextId")?,
        status: take(&mut params, "status")?,
        page_size: take(&mut params, "pageSize")?,
        page_token: take(&mut params, "pageToken")?,
        history_length: send::history_length(Binding::JsonRpc, &mut params).ok()?,
        status_timestamp_after: take(&mut params, "statusTimestampAfter")?,
        include_artifacts: take(&mut params, "includeArtifacts")?,
        tenant: None,
    };
    let has_valid_size = list.page_size.is_none_or(|size| (1..=MAX_PAGE_SIZE).contains(&size));
    (params.is_empty() && has_valid_size).then_some(list)
}
