//! Gets every header value past the SDK's routers, which drop those that are not ASCII.
//!
//! [`escape`] percent-encodes the values in front of those routers, and [`Unescaping`] decodes them
//! behind. Since `%` is encoded too, no value can pass for the escaped form of another.

use std::borrow::Cow;

use a2a::{
    AgentCard, CancelTaskRequest, DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest, GetTaskPushNotificationConfigRequest, GetTaskRequest,
    ListTaskPushNotificationConfigsRequest, ListTaskPushNotificationConfigsResponse,
    ListTasksRequest, ListTasksResponse, SendMessageRequest, SendMessageResponse,
    SubscribeToTaskRequest, Task, TaskPushNotificationConfig,
};
use a2a_server::{RequestHandler, ServiceParams};
use async_trait::async_trait;
use axum::http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use crate::server::Replica;
use crate::server::events::Events;
use crate::server::replica::Result;

const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// The headers as the replica will get them.
pub(super) fn read(headers: &HeaderMap) -> ServiceParams {
    let values = |name| headers.get_all(name).iter().map(|value| text(value.as_bytes())).collect();
    headers.keys().map(|name| (name.to_string(), values(name))).collect()
}

pub(super) fn escape(headers: &mut HeaderMap) {
    for value in headers.values_mut() {
        if let Cow::Owned(escaped) = percent_encode(value.as_bytes(), ESCAPED).into() {
            *value = HeaderValue::try_from(escaped).expect("percent-encoded text is visible ASCII");
        }
    }
}

fn unescape(headers: &ServiceParams) -> ServiceParams {
    let mut headers = headers.clone();
    for value in headers.values_mut().flatten().filter(|value| value.contains('%')) {
        *value = text(&Cow::from(percent_decode_str(value)));
    }
    headers
}

/// `bytes` as text, such that different bytes give different text. ASCII stays as it is, since
/// the owners of stored tasks are digests of it.
fn text(bytes: &[u8]) -> String {
    fn push_hex(text: &mut String, bytes: &[u8]) {
        for byte in bytes {
            text.push(char::REPLACEMENT_CHARACTER);
            text.push_str(&hex::encode_upper([*byte]));
        }
    }

    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            // `str::trim` would remove such a space from a token, and so make two callers one.
            let is_unicode_space = character.is_whitespace() && !character.is_ascii();
            if is_unicode_space || character == char::REPLACEMENT_CHARACTER {
                push_hex(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(character);
            }
        }
        push_hex(&mut text, chunk.invalid());
    }
    text
}

/// A replica that undoes [`escape`] before each operation.
pub(super) struct Unescaping(pub Replica);

macro_rules! forward {
    ($($operation:ident($request:ty) -> $response:ty;)*) => {
        #[async_trait]
        impl RequestHandler for Unescaping {$(
            async fn $operation(&self, headers: &ServiceParams, request: $request) -> Result<$response> {
                self.0.$operation(&unescape(headers), request).await
            }
        )*}
    };
}

forward! {
    send_message(SendMessageRequest) -> SendMessageResponse;
    send_streaming_message(SendMessageRequest) -> Events;
    get_task(GetTaskRequest) -> Task;
    list_tasks(ListTasksRequest) -> ListTasksResponse;
    cancel_task(CancelTaskRequest) -> Task;
    subscribe_to_task(SubscribeToTaskRequest) -> Events;
    create_push_config(TaskPushNotificationConfig) -> TaskPushNotificationConfig;
    get_push_config(GetTaskPushNotificationConfigRequest) -> TaskPushNotificationConfig;
    list_push_configs(ListTaskPushNotificationConfigsRequest) -> ListTaskPushNotificationConfigsResponse;
    delete_push_config(DeleteTaskPushNotificationConfigRequest) -> ();
    get_extended_agent_card(GetExtendedAgentCardRequest) -> AgentCard;
}
