//! An agent and a caller that work together directly work the same through the gateway.

use std::collections::HashSet;
use std::sync::Mutex;

use a2a_cache::Target;
use a2a_cache_tests::{Gateway, Redis, operator_command, patient};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::canned::{envelope, fetch, parsed};
use crate::counting::{Agent, call, params, request, stateless};
use crate::plain::{CARD, card, client, open, read_until};
use crate::scripted::{
    Asked, BLOCKING, Reply, STREAM, Scripted, seconds, send_message, send_with, texts,
};

async fn ask(gateway: &Gateway, method: &str, params: Value) -> Reply {
    Reply::to(call(gateway, method, &params)).await
}

/// The task of a hit.
async fn hit(gateway: &Gateway) -> Value {
    send_with(gateway, BLOCKING, &[]).await;
    let task = send_with(gateway, BLOCKING, &[]).await.task();
    assert_eq!(task["metadata"]["a2a-cache"]["hit"], true);
    task
}

#[tokio::test(flavor = "multi_thread")]
async fn a_header_for_one_use_reaches_the_agent_once() {
    let agent = Scripted::start(Asked::numbered).await;
    let gateway = stateless(&agent.url, &[]);
    for name in ["x-payment", "dpop", "idempotency-key", "authorization"] {
        let values = ["once-1", "once-2", "once-3"];
        for (value, method) in values.into_iter().zip([BLOCKING, STREAM, BLOCKING]) {
            assert_eq!(send_with(&gateway, method, &[(name, value)]).await.status, 200);
        }
        seconds(0.2).await;
        let requests = agent.requests();
        let used: Vec<_> =
            requests.iter().map(|it| it.header(name)).filter(|it| !it.is_empty()).collect();
        assert_eq!(used, values, "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_with_no_callers_leaves_the_agent_alone() {
    let working = |asked: &Asked| {
        let mut task = asked.task(&json!([]));
        task["task"]["status"]["state"] = "TASK_STATE_WORKING".into();
        task
    };
    let get =
        move |asked: &Asked| asked.reply(&working(&Asked { run: 1, ..asked.clone() })["task"]);
    let agent = Scripted::with_tasks(move |asked| asked.reply(working(asked)), get).await;
    let gateway = stateless(&agent.url, &[]);
    seconds(1.0).await;
    assert_eq!(agent.requests().len(), 0);
    send_with(&gateway, BLOCKING, &[]).await;
    seconds(1.0).await;
    agent.requests();
    seconds(10.0).await;
    assert_eq!(agent.requests().len(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reference_to_a_hits_task_reaches_the_agent_as_its_own_or_fails_clearly() {
    let script = |asked: &Asked| {
        asked.says(
            format!("refers to {}", asked.message()["referenceTaskIds"]).replace("agents-", ""),
        )
    };
    let get = |asked: &Asked| match asked.call["params"]["id"].as_str() {
        Some("agents-task-1") => {
            asked.reply(&Asked { run: 1, ..asked.clone() }.task(&json!([]))["task"])
        }
        _ => asked.no_such_task(),
    };
    let gateway = stateless(&Scripted::with_tasks(script, get).await.url, &[]);
    let refers = json!({"referenceTaskIds": [hit(&gateway).await["id"]]});
    assert_eq!(send_message(&gateway, refers).await.text(), r#"refers to ["task-1"]"#);

    let outer = stateless(&gateway.url, &[]);
    let inner_hit = send_with(&outer, BLOCKING, &[]).await.task();
    let refers = json!({"referenceTaskIds": [inner_hit["id"]]});
    assert_eq!(send_message(&outer, refers).await.text(), r#"refers to ["task-1"]"#);

    let forgetful = Scripted::start(script).await;
    let gateway = stateless(&forgetful.url, &[]);
    let refers = json!({"referenceTaskIds": [hit(&gateway).await["id"]]});
    let error = send_message(&gateway, refers).await.error();
    assert!(
        error["code"] == -32001 && error["message"].to_string().contains("from a cache"),
        "{error}"
    );
    assert_eq!(forgetful.runs.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conversation_goes_on_in_a_hits_context_with_an_agent_that_knows_only_its_own() {
    let known = Mutex::new(HashSet::new());
    let agent = Scripted::start(move |asked| {
        let ((_, context), mut known) = (asked.ids(), known.lock().unwrap());
        if asked.message()["contextId"].is_string() && !known.contains(&context) {
            return asked.error(-32602, "no such context");
        }
        known.insert(context.clone());
        asked.says(format!("{} in {}", asked.text(), context.replace("agents-context-", "")))
    });
    let gateway = stateless(&agent.await.url, &[]);
    let context = hit(&gateway).await["contextId"].take();
    for (method, text) in [(BLOCKING, "second"), (STREAM, "third"), (BLOCKING, "fourth")] {
        let mut send = params(text);
        send["message"]["contextId"] = context.clone();
        let reply = ask(&gateway, method, send).await;
        assert_eq!((reply.text(), &reply.task()["contextId"]), (format!("{text} in 2"), &context));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_interfaces_of_a_card_are_rewritten() {
    let agent = Scripted::start(Asked::numbered).await;
    let (url, mut expected) = (&agent.url, card("https://front.test/public/ferry/rpc", "1"));
    expected["provider"] = json!({"url": format!("{url}/svc/boats")});
    expected["securitySchemes"] = json!({
        "a": {"oauth2SecurityScheme": {"flows": {"clientCredentials": {"tokenUrl": format!("{url}/token")}}}},
        "b": {"openIdConnectSecurityScheme": {"openIdConnectUrl": format!("{url}/svc/boats/oidc")}},
    });
    let mut own = expected.clone();
    own["supportedInterfaces"][0]["url"] = format!("{url}/svc/boats/rpc").into();
    *agent.card.lock().unwrap() = own;
    let flags = ["--public-url", "https://front.test/public/ferry"];
    let gateway = stateless(&format!("{url}/svc/boats"), &flags);
    let served = Reply::to(client().get(format!("{}/svc/boats{CARD}", gateway.url))).await;
    assert_eq!(parsed(&served.body), expected);

    let again = client().get(format!("{}/svc/boats{CARD}", gateway.url));
    let again = Reply::to(again.header("if-none-match", served.header("etag"))).await;
    assert_eq!((again.status, &*again.body), (304, ""));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_insists_on_https_is_told_the_callers_scheme() {
    let agent = Scripted::start(|asked| match asked.header("x-forwarded-proto") {
        "https" => asked.numbered(),
        _ => Redirect::permanent("https://front.test/rpc").into_response(),
    });
    let gateway = stateless(&agent.await.url, &[]);
    assert_eq!(texts(&gateway, BLOCKING, &[("x-forwarded-proto", "https")]).await, ["run 1"; 2]);
    let plain = client().post(format!("{}/rpc", gateway.url)).header("a2a-version", "1.0");
    let plain = plain.json(&parsed(&envelope(BLOCKING, &params("hi"))));
    assert_eq!(Reply::to(plain).await.status, 308);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gateways_own_replies_have_the_agents_headers() {
    const HEADERS: [(&str, &str); 5] = [
        ("access-control-allow-origin", "https://app.test"),
        ("access-control-expose-headers", "a2a-extensions"),
        ("strict-transport-security", "max-age=600"),
        ("x-content-type-options", "nosniff"),
        ("a2a-extensions", "urn:tides"),
    ];
    let agent = Scripted::start(|asked| (HEADERS, asked.numbered())).await;
    let (gateway, origin) = (stateless(&agent.url, &[]), ("origin", "https://app.test"));
    let mut replies = Vec::new();
    for method in [BLOCKING, BLOCKING, STREAM] {
        replies.push(send_with(&gateway, method, &[origin]).await);
    }
    for method in ["GetTask", "CancelTask"] {
        let request = call(&gateway, method, &json!({"id": replies[1].task()["id"]}));
        replies.push(Reply::to(request.header(origin.0, origin.1)).await);
    }
    for (at, reply) in replies.iter().enumerate() {
        for (name, value) in HEADERS {
            assert_eq!(
                reply.headers.get_all(name).iter().collect::<Vec<_>>(),
                [value],
                "{name} in {at}"
            );
        }
    }
    let refused = send_with(
        &gateway,
        BLOCKING,
        &[origin, ("x-new", "1"), ("cache-control", "only-if-cached")],
    )
    .await;
    assert_eq!((refused.status, refused.header(HEADERS[0].0)), (504, origin.1));
    assert_eq!(agent.runs.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_hits_however_it_gives_its_version() {
    let agent = Scripted::start(Asked::numbered).await;
    let gateway = stateless(&agent.url, &[]);
    let cases: [(_, &[_]); 3] =
        [("", &[("a2a-version", "1.0.0")]), ("?A2A-Version=1.0", &[]), ("", &[])];
    for (run, (query, headers)) in (1..).zip(cases) {
        for _ in 0..3 {
            let send = Some(envelope(BLOCKING, &params("hi")));
            let reply = fetch(&format!("{}/rpc{query}", gateway.url), headers, send).await.1;
            assert!(reply.contains(&format!("run {run}")), "{query} {headers:?}: {reply}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_of_a_finished_task_leaves_its_answer() {
    let agent =
        Scripted::with_tasks(Asked::numbered, |asked| asked.error(-32002, "it has ended")).await;
    let gateway = stateless(&agent.url, &[]);
    let id = send_with(&gateway, BLOCKING, &[]).await.task()["id"].take();
    assert_eq!(texts(&gateway, BLOCKING, &[]).await, ["run 1"]);
    let cancel = call(&gateway, "CancelTask", &json!({"id": id})).bearer_auth("bob");
    assert_eq!(Reply::to(cancel).await.error()["code"], -32002);
    assert_eq!(texts(&gateway, BLOCKING, &[]).await, ["run 1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hits_task_has_an_empty_list_of_push_configs() {
    let agent = Scripted::start(Asked::numbered).await;
    agent.card.lock().unwrap()["capabilities"] = json!({"pushNotifications": true});
    let gateway = stateless(&agent.url, &[]);
    let task = json!({"taskId": hit(&gateway).await["id"]});
    let list = ask(&gateway, "ListTaskPushNotificationConfigs", task).await;
    assert_eq!(list.results(), [json!({"configs": []})]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hit_over_http_json_has_the_agents_media_type() {
    for media_type in ["application/a2a+json", "application/json"] {
        let rest = move |asked: &Asked| {
            ([("content-type", media_type)], asked.task(&json!([{"text": "hi"}])).to_string())
        };
        let agent = Scripted::with_tasks(Asked::numbered, rest).await;
        agent.card.lock().unwrap()["supportedInterfaces"][0]["protocolBinding"] =
            "HTTP+JSON".into();
        let gateway = stateless(&agent.url, &[]);
        for is_hit in [false, true] {
            let send = client()
                .post(format!("{}/rpc/message:send", gateway.url))
                .header("a2a-version", "1.0");
            let reply = Reply::to(send.json(&params("hi"))).await;
            assert_eq!(
                (reply.header("content-type"), reply.body.contains("hit-")),
                (media_type, is_hit)
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn only_if_cached_gets_a_hit_or_a_504_and_never_a_run() {
    let agent = Scripted::start(Asked::numbered).await;
    let (gateway, only) = (stateless(&agent.url, &[]), [("cache-control", "only-if-cached")]);
    assert_eq!(texts(&gateway, BLOCKING, &only).await, ["504"]);
    assert_eq!(texts(&gateway, BLOCKING, &[]).await, ["run 1"; 2]);
    let hit = send_with(&gateway, BLOCKING, &only).await;
    assert!(hit.text() == "run 1" && hit.header("age").parse::<u32>().is_ok());
    assert_eq!(agent.runs.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gateway_adds_itself_to_via_and_counts_down_max_forwards() {
    let agent = Scripted::with_tasks(Asked::numbered, |_| StatusCode::OK).await;
    let gateway = stateless(&agent.url, &[]);
    for (forwards, status) in [("0", 204), ("3", 200)] {
        let request =
            client().request(reqwest::Method::OPTIONS, &gateway.url).header("via", "1.1 front");
        assert_eq!(Reply::to(request.header("max-forwards", forwards)).await.status, status);
    }
    let [asked] = &agent.requests()[..] else { panic!("one request reaches the agent") };
    assert_eq!(
        (asked.header("max-forwards"), asked.headers.get_all("via").iter().count()),
        ("2", 2)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_websocket_passes_in_both_directions() {
    const UPGRADE: &str = "connection: Upgrade\r\nupgrade: websocket\r\n\r\n";
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = stateless(&format!("http://{}", listener.local_addr().unwrap()), &[]);
    let mut caller =
        open(&gateway.url, &format!("GET /live HTTP/1.1\r\nhost: x\r\n{UPGRADE}")).await;
    let (mut agent, _) = listener.accept().await.unwrap();
    assert!(read_until(&mut agent, Some("\r\n\r\n")).await.contains("upgrade: websocket"));
    agent
        .write_all(format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}hello").as_bytes())
        .await
        .unwrap();
    let opened = read_until(&mut caller, Some("hello")).await.to_lowercase();
    assert!(
        opened.starts_with("http/1.1 101") && opened.contains("upgrade: websocket"),
        "{opened}"
    );
    caller.write_all(b"back").await.unwrap();
    assert_eq!(read_until(&mut agent, Some("back")).await, "back");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tasks_of_hits_go_when_their_answer_is_purged_or_erased() {
    for target in [Some("tag:tides"), Some("agent:ferry"), None] {
        let (agent, redis) = (Scripted::start(Asked::numbered).await, Redis::start());
        let flags = ["--url", &redis.url(), "--tags", "tides", "--agent", "ferry"];
        let gateways = [(); 2].map(|()| stateless(&agent.url, &flags));
        let id = json!({"id": hit(&gateways[0]).await["id"]});
        assert_eq!(ask(&gateways[1], "GetTask", id.clone()).await.text(), "run 1");

        if let Some(target) = target {
            let purge = ["purge", target, "--yes", "--url", &redis.url()];
            assert!(operator_command().args(purge).output().unwrap().status.success());
        } else {
            patient(&redis.url()).build().unwrap().aerase(Target::tag("tides")).await.unwrap();
            assert_eq!(redis.keys("*:entry:*"), [""; 0]);
        }
        seconds(1.0).await;
        for gateway in &gateways {
            assert_eq!(
                ask(gateway, "GetTask", id.clone()).await.error()["code"],
                -32001,
                "{target:?}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_send_that_returns_at_once_gets_a_task_that_ends_with_anothers_run() {
    let (agent, url) = Agent::start().await;
    let gateway = stateless(&url, &[]);
    let leader = tokio::spawn(request(&gateway, "wait").send());
    agent.runs.reach(1).await;
    let mut tasks = Vec::new();
    for _ in 0..2 {
        let mut send = params("wait");
        send["configuration"] = json!({"returnImmediately": true});
        let task = ask(&gateway, BLOCKING, send).await.task();
        assert_eq!(task["status"]["state"], "TASK_STATE_WORKING");
        tasks.push(json!({"id": task["id"]}));
    }
    let canceled = ask(&gateway, "CancelTask", tasks[1].clone()).await.results();
    assert_eq!(canceled[0]["status"]["state"], "TASK_STATE_CANCELED");

    let open = async {
        seconds(5.5).await;
        agent.gate.open();
    };
    let (updates, ()) = tokio::join!(ask(&gateway, "SubscribeToTask", tasks[0].clone()), open);
    assert_eq!(updates.text(), "run 1");
    assert_eq!(ask(&gateway, "GetTask", tasks[0].clone()).await.text(), "run 1");
    assert_eq!(ask(&gateway, "GetTask", tasks[1].clone()).await.results(), canceled);
    assert!(leader.await.unwrap().is_ok() && agent.runs.count() == 1);
}
