//! What the gateway reads, and how it answers, in each dialect.

use a2a_cache_tests::Gateway;
use a2a_cache_tests::random_run::comparable;
use serde_json::{Value, json};

use crate::canned::{Canned, completed, envelope, fetch, hello, parsed};

const V1: (&str, &str) = ("a2a-version", "1.0");

async fn start(answer: Value) -> (Canned, Gateway) {
    let agent = Canned::start(answer).await;
    let gateway = Gateway::start(&agent.url, &["--stateless"]);
    (agent, gateway)
}

async fn post(gateway: &Gateway, path: &str, headers: &[(&str, &str)], body: &str) -> String {
    fetch(&format!("{}{path}", gateway.url), headers, Some(body.to_owned())).await.1
}

fn frames(stream: &str) -> Vec<Value> {
    stream.lines().filter_map(|line| line.strip_prefix("data: ")).map(parsed).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hit_in_1_0_has_the_agents_parts_over_both_bindings() {
    let parts = json!([
        {"text": ""}, {"data": {"n": 3.0, "none": null}}, {"url": "urn:report", "mediaType": "a/b"},
        {"raw": "aGn//g==", "filename": "b.bin", "metadata": {"page": 1}},
    ]);
    let (agent, gateway) = start(completed(&parts)).await;
    let rpc = envelope("SendMessage", &hello());
    post(&gateway, "/rpc", &[V1], &rpc).await;
    let hit = parsed(&post(&gateway, "/rpc", &[V1], &rpc).await);
    assert_eq!((&hit["id"], &hit["result"]["task"]["artifacts"][0]["parts"]), (&json!(7), &parts));
    assert_eq!(agent.runs(), 1);

    post(&gateway, "/rest/message:send", &[V1], &hello().to_string()).await;
    let stream = post(&gateway, "/rest/message:stream", &[V1], &hello().to_string()).await;
    assert_eq!(frames(&stream)[1]["artifactUpdate"]["artifact"]["parts"], parts);
    assert_eq!(agent.runs(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hit_over_json_rpc_0_3_has_its_tags_and_ends_with_a_final_event() {
    let parts = json!([
        {"kind": "text", "text": "hi"}, {"kind": "data", "data": {"kind": "mine"}},
        {"kind": "file", "file": {"bytes": "aGn//g==", "name": "b.bin", "mimeType": "a/b"}},
    ]);
    let (agent, gateway) = start(json!({
        "kind": "task", "id": "agents-task", "contextId": "agents-context", "history": [],
        "status": {"state": "completed", "timestamp": "2026-01-02T03:04:05.678900"},
        "artifacts": [{"artifactId": "a", "parts": parts, "description": null}],
    }))
    .await;
    let send = json!({"message": {
        "kind": "message", "messageId": "message-1", "role": "user",
        "parts": [{"kind": "text", "text": "hello"}],
    }});
    post(&gateway, "/rpc", &[], &envelope("message/send", &send)).await;
    let hit = parsed(&post(&gateway, "/rpc", &[], &envelope("message/send", &send)).await);
    let task = &hit["result"];
    assert_eq!([&task["kind"], &task["status"]["state"]], ["task", "completed"]);
    assert_eq!(task["artifacts"][0]["parts"], parts);
    let get = envelope("tasks/get", &json!({"id": task["id"]}));
    assert_eq!(parsed(&post(&gateway, "/rpc", &[], &get).await), hit);
    let subscribe = envelope("tasks/resubscribe", &json!({"id": task["id"]}));
    assert_eq!(frames(&post(&gateway, "/rpc", &[], &subscribe).await)[0], hit);

    let events = frames(&post(&gateway, "/rpc", &[], &envelope("message/stream", &send)).await);
    let kinds: Vec<_> = events.iter().map(|event| &event["result"]["kind"]).collect();
    assert_eq!(kinds, ["task", "artifact-update", "status-update"]);
    assert_eq!((&events[2]["result"]["final"], agent.runs()), (&json!(true), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hit_over_http_json_0_3_repeats_bytes_that_were_encoded_once_or_twice() {
    let parts = json!([
        {"data": {"data": {"n": 3}}}, {"file": {"fileWithUri": "urn:report"}},
        {"file": {"fileWithBytes": "aGn//g=="}}, {"file": {"fileWithBytes": "YUduLy9nPT0="}},
    ]);
    let (agent, gateway) = start(completed(&parts)).await;
    let content = json!([{"text": "hello"}]);
    let send =
        json!({"message": {"messageId": "message-1", "role": "ROLE_USER", "content": content}});
    post(&gateway, "/rest/v1/message:send", &[], &send.to_string()).await;
    let hit = parsed(&post(&gateway, "/rest/v1/message:send", &[], &send.to_string()).await);
    let task = &hit["task"];
    assert_eq!(
        (&task["artifacts"][0]["parts"], &task["history"][0]["content"]),
        (&parts, &content)
    );
    let url = format!("{}/rest/v1/tasks/{}", gateway.url, task["id"].as_str().unwrap());
    assert_eq!(parsed(&fetch(&url, &[], None).await.1), *task);
    assert_eq!(fetch(&format!("{url}:cancel"), &[], Some(String::new())).await.0, 409);
    assert_eq!(agent.runs(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_the_agent_might_refuse_or_read_otherwise_never_hits() {
    let (agent, gateway) = start(completed(&json!([{"text": "hi"}]))).await;
    let good = envelope("SendMessage", &hello());
    let bodies = [
        format!("[{good}]"),
        good.replace(r#""id":7,"#, ""),
        good.replace("2.0", "1.0"),
        good.replace(r#""text""#, r#""text":"other","text""#),
        good.replace(r#""messageId":"message-1","#, ""),
        good.replace(r#"{"text":"hello"}"#, ""),
        good.replace(r#""role""#, r#""task_id":"old","role""#),
    ];
    let headers: [&[_]; 2] =
        [&[V1, ("content-type", "text/plain")], &[V1, ("content-encoding", "gzip")]];
    let cases = bodies.iter().map(|body| (&[V1][..], body)).chain(headers.map(|it| (it, &good)));
    post(&gateway, "/rpc", &[V1], &good).await;
    for (headers, body) in cases {
        let before = agent.runs();
        post(&gateway, "/rpc", headers, body).await;
        post(&gateway, "/rpc", headers, body).await;
        assert_eq!(agent.runs(), before + 2, "{headers:?} {body}");
    }
    assert!(post(&gateway, "/rpc", &[V1], &good).await.contains("hit-"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_request_that_is_spelled_otherwise_has_an_answer_of_its_own() {
    let (agent, gateway) = start(completed(&json!([{"text": "hi"}]))).await;
    let good = envelope("SendMessage", &hello());
    let cases: [(&[_], _); 5] = [
        (&[V1], good.clone()),
        (&[], good.clone()),
        (&[("a2a-version", "0.3")], good.clone()),
        (&[V1], good.replace("ROLE_USER", "user")),
        (&[V1], good.replace(r#"{"text":"hello"}"#, r#""hello""#)),
    ];
    for (runs, (headers, body)) in (1..).zip(cases) {
        post(&gateway, "/rpc", headers, &body).await;
        assert_eq!(agent.runs(), runs, "{headers:?} {body}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_unknown_fields_of_a_request_are_part_of_its_key() {
    let (agent, gateway) = start(completed(&json!([{"text": "hi"}]))).await;
    let mut sends = [(); 5].map(|()| hello());
    sends[1]["tone"] = json!(false);
    sends[2]["message"]["tone"] = json!(false);
    sends[3]["message"]["parts"][0]["tone"] = json!(false);
    sends[4]["configuration"] = json!({"tone": false});
    for send in sends.iter().chain(&sends) {
        post(&gateway, "/rpc", &[V1], &envelope("SendMessage", send)).await;
    }
    assert_eq!(agent.runs(), sends.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_odd_answer_comes_back_whole_or_is_not_stored() {
    let mut answers = [(); 5].map(|()| completed(&json!([{"text": "hi"}])));
    answers[0]["task"]["artifacts"][0]["parts"][0]["data"] = json!({"n": 1});
    answers[1]["task"]["artifacts"][0]["name"] = json!(5);
    answers[2]["task"]["status"]["message"] = json!("Done.");
    answers[3]["task"]["artifacts"][0]["name"] = json!("\0taskId\0");
    answers[4]["task"]["history"] = json!([{"messageId": "earlier", "role": "ROLE_USER", "parts": [{"text": "a"}]}, hello()["message"]]);
    for answer in answers {
        let (_agent, gateway) = start(answer).await;
        let send = async || {
            let reply = post(&gateway, "/rpc", &[V1], &envelope("SendMessage", &hello())).await;
            comparable(parsed(&reply))
        };
        assert_eq!(send().await, send().await);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_in_the_history_stays_there() {
    let mut answer = completed(&json!([]));
    answer["task"]["artifacts"] = json!([]);
    let said = json!({"messageId": "said", "role": "ROLE_AGENT", "parts": [{"text": "hi"}]});
    answer["task"]["history"] = json!([hello()["message"], said]);
    let (_agent, gateway) = start(answer).await;
    let send = envelope("SendMessage", &hello());
    post(&gateway, "/rpc", &[V1], &send).await;
    let again = parsed(&post(&gateway, "/rpc", &[V1], &send).await);
    let task = &again["result"]["task"];
    assert_eq!(task["history"][1]["parts"], said["parts"]);
    assert_eq!(task["status"]["message"], Value::Null);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hit_has_no_more_history_than_was_asked_for() {
    let (agent, gateway) = start(completed(&json!([{"text": "hi"}]))).await;
    let mut send = hello();
    send["configuration"] = json!({"historyLength": 0});
    post(&gateway, "/rpc", &[V1], &envelope("SendMessage", &send)).await;
    for (send, has_history, runs) in [(send, false, 1), (hello(), true, 2)] {
        let reply = post(&gateway, "/rpc", &[V1], &envelope("SendMessage", &send)).await;
        assert!(reply.contains("artifactId"), "{reply}");
        assert_eq!((reply.contains("history"), agent.runs()), (has_history, runs));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_hit_has_its_own_ids_and_times_in_every_dialect() {
    let text = json!([{"text": "hi"}]);
    let tagged = json!([{"kind": "text", "text": "hi"}]);
    let answer_0_3 = json!({
        "kind": "task", "id": "agents-task", "contextId": "agents-context", "status": {"state": "completed"},
        "history": [],         "artifacts": [{"artifactId": "a", "parts": tagged}], "metadata": {"adk_session_id": "agents-context"},
    });
    let mut answer = completed(&text);
    answer["task"]["metadata"] = answer_0_3["metadata"].clone();
    let [v1, rest_0_3] = ["parts", "content"].map(|name| json!({"role": "ROLE_USER", name: text}));
    let rpc_0_3 = json!({"kind": "message", "role": "user", "parts": tagged});
    for (path, methods, headers, mut message, answer) in [
        ("/rpc", Some(["SendMessage", "GetTask"]), &[V1][..], v1.clone(), &answer),
        ("/rpc", Some(["message/send", "tasks/get"]), &[], rpc_0_3, &answer_0_3),
        ("/rest", None, &[V1], v1, &answer),
        ("/rest/v1", None, &[], rest_0_3, &answer),
    ] {
        let (agent, gateway) = start(answer.clone()).await;
        for (at, id) in
            ["first", "second", "a \"quote\", a \\, \u{1}, é and\na line"].iter().enumerate()
        {
            let context = format!("context of {id}");
            (message["messageId"], message["contextId"]) = (json!(id), json!(context));
            let params = json!({"message": message});
            let (to, body) = match methods {
                Some([send, _]) => (path.to_owned(), envelope(send, &params)),
                None => (format!("{path}/message:send"), params.to_string()),
            };
            let task = bare_task(&post(&gateway, &to, headers, &body).await);
            if at == 0 {
                continue;
            }
            assert_eq!(task["history"][0]["messageId"], *id);
            assert_eq!(
                [&task["contextId"], &task["metadata"]["adk_session_id"]],
                [&json!(context); 2]
            );
            let (to, body) = match methods {
                Some([_, get]) => {
                    (path.to_owned(), Some(envelope(get, &json!({"id": task["id"]}))))
                }
                None => (format!("{path}/tasks/{}", task["id"].as_str().unwrap()), None),
            };
            assert_eq!(
                bare_task(&fetch(&format!("{}{to}", gateway.url), headers, body).await.1),
                task
            );
        }
        assert_eq!(agent.runs(), 1, "{path}");
    }
}

fn bare_task(reply: &str) -> Value {
    let unwrap = |json: Value, name| json.get(name).cloned().unwrap_or(json);
    ["result", "task"].into_iter().fold(parsed(reply), unwrap)
}
