//! What is read from A2A 0.3 is valid 1.0, and a message sent in 0.3 reads back as it was.

#![no_main]

use a2a_cache::a2a::{Message, PartContent, SendMessageRequest, StreamResponse, Task};
use a2a_cache_client::{Binding, ErrorKind, ResultReader, decode, v0_3};
use a2a_cache_fuzz::{PEER, assert_round_trips, fuzz, golden, json};
use serde_json::{Value, json};

fn seeds() -> Vec<String> {
    let old: Value = golden("server", "js-0.3.json");
    let new: Value = golden("server", "js-1.x.expected.json");
    let push = json!({"url": "https://hook.example/", "authentication": {"scheme": "Bearer"}});
    let configuration = json!({"returnImmediately": true, "taskPushNotificationConfig": push});
    let send = json!({"message": new["history"][0], "configuration": configuration});
    vec![old.to_string(), old["history"][0].to_string(), send.to_string()]
}

async fn check_send(binding: Binding, mut send: SendMessageRequest) {
    PEER.answers(200, "application/json", b"{}");
    let error = PEER.session(binding).send(send.clone()).await.unwrap_err();
    let mut request = PEER.request();
    if matches!(error.kind(), ErrorKind::InvalidRequest(_)) || request.is_null() {
        return;
    }
    // The reader refuses a message that has no parts.
    if send.message.parts.is_empty() {
        return;
    }
    let params = if binding.is_json_rpc() { &mut request["params"] } else { &mut request };
    let read = ResultReader::new(binding, None).event(json!({"message": params["message"].take()}));
    let Ok(StreamResponse::Message(received)) = read else { panic!("{read:?}") };
    // In 0.3 only a file has a name and a media type.
    for part in &mut send.message.parts {
        if matches!(part.content, PartContent::Text(_) | PartContent::Data(_)) {
            (part.filename, part.media_type) = (None, None);
        }
    }
    assert_eq!(json(&received.parts), json(&send.message.parts));
    assert_eq!(
        (received.role, json(&received.metadata)),
        (send.message.role, json(&send.message.metadata))
    );
}

async fn check(input: &[u8]) {
    let Ok(mut value) = serde_json::from_slice::<Value>(input) else { return };
    for binding in [Binding::JsonRpc03, Binding::HttpJson03] {
        if let Ok(send) = serde_json::from_slice(input) {
            check_send(binding, send).await;
        }
        ResultReader::new(binding, None).event(value.clone()).iter().for_each(assert_round_trips);
    }
    let untouched = value["metadata"].clone();
    v0_3::upgrade(&mut value);
    assert_eq!(value["metadata"], untouched);
    decode::<Task>(&value.to_string()).iter().for_each(assert_round_trips);
    decode::<Message>(&value.to_string()).iter().for_each(assert_round_trips);
}

fuzz!(seeds, check);
