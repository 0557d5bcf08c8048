//! What the gateway tells of each request and of a dry run, and what its admin port does.

use a2a_cache_tests::{Gateway, Redis, free_port, operator_command, until};
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::canned::parsed;
use crate::counting::stateless;
use crate::parrot::Parrot;
use crate::plain::{CARD, client, fetch};
use crate::scripted::{Asked, Reply, STREAM, Scripted, logs};
use crate::shop::{Order, Shop, gateway, order, serve_agent};

fn stamped(text: &str, time: usize) -> Order {
    order("ann", text).with("metadata", &json!({"trace": {"sentAt": time}, "lang": "en"}))
}

fn key_in(reply: &Reply) -> String {
    reply
        .header("cache-status")
        .split_once("key=\"")
        .unwrap()
        .1
        .split('"')
        .next()
        .unwrap()
        .to_owned()
}

async fn hit(gateway: &Gateway, send: &Order) -> Reply {
    until(async || send.send(gateway).await.header("cache-status").starts_with("a2a-cache; hit"))
        .await;
    send.send(gateway).await
}

#[tokio::test(flavor = "multi_thread")]
async fn cache_status_has_the_key_and_names_the_one_part_that_differs() {
    let agent = Scripted::start(Asked::numbered).await;
    let (gateway, first) = (stateless(&agent.url, &["--behind-auth"]), stamped("hi", 1));
    let miss = first.send(&gateway).await;
    let key = key_in(&miss);
    assert_eq!(
        miss.header("cache-status"),
        format!(r#"a2a-cache; fwd=uri-miss; key="{key}"; detail="NewKey""#)
    );
    let again = hit(&gateway, &first).await;
    assert_eq!(
        again.header("cache-status"),
        format!(r#"a2a-cache; hit; key="{key}"; detail="Memory""#)
    );
    assert!(again.header("age").parse::<u8>().is_ok());

    let (mut with_header, mut other) = (stamped("hi", 2), stamped("hi", 2).keyed("k"));
    with_header.headers.push(("idempotency-key", "k".into()));
    other.headers[0].1 = "Bearer bob".into();
    for (send, part) in [
        (stamped("hi", 2), "metadata trace.sentAt"),
        (with_header, "header idempotency-key"),
        (other, "the credential"),
    ] {
        let status = send.send(&gateway).await.header("cache-status").to_owned();
        assert!(status.ends_with(&format!(r#"detail="NewKey, differs in {part}""#)), "{status}");
        hit(&gateway, &send).await;
    }
    logs(&gateway, r#"miss reason=NewKey differs_in="metadata trace.sentAt""#);
    let get = Reply::to(first.call(&gateway.url, "GetTask", &json!({"id": "t"}))).await;
    assert_eq!(get.header("cache-status"), r#"a2a-cache; fwd=bypass; detail="AgentsTask""#);
}

#[tokio::test(flavor = "multi_thread")]
async fn ignored_metadata_is_in_no_key_no_stored_run_and_no_other_callers_hit() {
    let agent = Scripted::start(|asked| asked.says(&asked.message()["metadata"])).await;
    let gateway = stateless(
        &agent.url,
        &["--behind-auth", "--ignore-metadata", "trace.sentAt, https://x.test/v1.id"],
    );
    assert_eq!(stamped("hi", 111_111).send(&gateway).await.text(), r#"{"lang":"en"}"#);
    let plain =
        order("ann", "hi").with("metadata", &json!({"lang": "en", "https://x.test/v1": {"id": 1}}));
    for send in [stamped("hi", 222_222), plain] {
        assert!(!hit(&gateway, &send).await.body.contains("111111"));
    }
    let mut bypassing = stamped("hi", 333_333);
    bypassing.headers.push(("a2a-cache-control", "no-store".into()));
    assert!(bypassing.send(&gateway).await.text().contains("333333"));
    assert_eq!(agent.runs.count(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_json_every_line_is_json_and_has_the_trace_request_and_task_ids() {
    let agent = Scripted::start(Asked::numbered).await;
    let (mut gateway, mut send) = (gateway(&agent.url, &["--json"]), order("ann", "hi"));
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    send.headers.extend([
        ("traceparent", format!("00-{trace}-00f067aa0ba902b7-01")),
        ("x-request-id", "r\"1".into()),
    ]);
    let key = key_in(&send.send_as(&gateway, STREAM).await);
    send.send(&gateway).await;
    gateway.stop();
    let lines: Vec<_> = gateway.log().lines().chain(gateway.output().lines()).map(parsed).collect();
    let fields = ["outcome", "reason", "key", "trace_id", "request_id", "task_id"]
        .map(|name| &lines[0][name]);
    assert_eq!(fields, ["miss", "NewKey", &key, trace, "r\"1", "agents-task-1"]);
    assert!(lines.iter().any(|line| line["level"] == "WARN"));
    assert_eq!(lines.last().unwrap()["report"]["retries"], 1);
}

/// The flags that the report names, once it has them all.
async fn reports(gateway: &Gateway, expected: &[&str]) -> String {
    until(async || {
        let report: Value =
            fetch(format!("{}/report?json", gateway.admin)).await.json().await.unwrap();
        report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|it| it["flags"].as_str())
            .eq(expected.iter().copied())
    })
    .await;
    let text = fetch(format!("{}/report", gateway.admin)).await.text().await.unwrap();
    assert!(
        text.contains("can't know whether the agent has effects")
            && text.matches("\n--").count() == expected.len(),
        "{text}"
    );
    text
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_names_only_the_flags_that_would_have_gained() {
    let stamping = gateway(&Scripted::start(|asked| asked.says("nine")).await.url, &[]);
    reports(&stamping, &[]).await;
    for time in 0..4 {
        stamped("when?", time).send(&stamping).await;
        order("ann", &time.to_string())
            .with("metadata", &json!({"id": time}))
            .send(&stamping)
            .await;
    }
    let text = reports(&stamping, &["--stateless", "--ignore-metadata trace.sentAt"]).await;
    assert!(text.contains("3 sends missed only because metadata trace.sentAt"), "{text}");

    let remembering = gateway(&serve_agent(Parrot::default()).await, &[]);
    for colour in ["red", "blue", "red"] {
        let context = order("ann", colour).send(&remembering).await.task()["contextId"].take();
        order("ann", "which").with("contextId", &context).send(&remembering).await;
    }
    assert!(
        reports(&remembering, &["--conversational"])
            .await
            .contains("later turns must go on running")
    );

    let (mut shop, write) = (gateway(&Shop::start().await.1, &[]), order("ann", "write 7"));
    _ = [write.send(&shop).await, write.send(&shop).await];
    let text = reports(&shop, &["--safe-retries"]).await;
    shop.stop();
    assert!(
        text.contains("2 runs, retries included, said that they wrote")
            && shop.output().contains(&text),
        "{text}"
    );

    let sticky =
        Scripted::start(|asked| ([("set-cookie", "lb=1")], asked.says("nine")).into_response());
    let sticky = gateway(&sticky.await.url, &[]);
    _ = [order("ann", "hi").send(&sticky).await, order("ann", "hi").send(&sticky).await];
    reports(&sticky, &["--stateless", "--ignore-cookies lb"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_admin_port_purges_one_answer_and_its_tasks_from_memory_for_whoever_has_the_token() {
    let agent = Scripted::start(Asked::numbered).await;
    let (open, closed) = (
        stateless(&agent.url, &["--behind-auth", "--admin-token", "sesame"]),
        stateless(&agent.url, &[]),
    );
    let [bad, good] = ["bad", "good"].map(|text| order("ann", text));
    let (reply, _) = (hit(&open, &bad).await, hit(&open, &good).await);
    let key = key_in(&reply);
    let strangers = format!("other:{}", key.rsplit(':').next().unwrap());
    for (gateway, token, key, status) in [
        (&closed, "sesame", &key, 403),
        (&open, "guess", &key, 401),
        (&open, "sesame", &"nonsense".into(), 400),
        (&open, "sesame", &strangers, 404),
        (&open, "sesame", &key, 200),
    ] {
        assert_eq!(bad.send(&open).await.text(), "run 1");
        let purge = client().post(format!("{}/purge?key={key}", gateway.admin)).bearer_auth(token);
        assert_eq!(Reply::to(purge).await.status, status);
    }
    assert_eq!([bad.send(&open).await.text(), good.send(&open).await.text()], ["run 3", "run 2"]);
    let get = Reply::to(bad.call(&open.url, "GetTask", &json!({"id": reply.task()["id"]}))).await;
    assert_eq!(get.error()["code"], -32001);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_purges_by_that_key_and_refuses_an_unknown_agent() {
    let (agent, redis) = (Scripted::start(Asked::numbered).await, Redis::start());
    let gateway =
        stateless(&agent.url, &["--behind-auth", "--agent", "ferry", "--url", &redis.url()]);
    let key = key_in(&hit(&gateway, &order("ann", "hi")).await);
    let purge = |target: &str| {
        operator_command().args(["purge", target, "--yes", "--url", &redis.url()]).output().unwrap()
    };
    let refusal = purge("agent:fery");
    assert!(
        refusal.status.code() == Some(1)
            && String::from_utf8_lossy(&refusal.stderr).contains(r#"it has {"ferry"}"#)
    );
    assert!(purge(&format!("key:{key}")).status.success());
    assert_eq!(order("ann", "hi").send(&gateway).await.text(), "run 2");
}

#[test]
fn while_the_agent_is_down_a_gateway_that_has_seen_it_is_ready_and_serves_its_card_and_hits() {
    let [callers, agents] = [(); 2].map(|()| tokio::runtime::Runtime::new().unwrap());
    let seen = Gateway::start(&agents.block_on(serve_agent(Parrot::default())), &["--stateless"]);
    let unseen = Gateway::start(&format!("http://127.0.0.1:{}", free_port()), &["--stateless"]);
    let get =
        |origin: &str, path| callers.block_on(Reply::to(client().get(format!("{origin}{path}"))));
    let (card, send) = (get(&seen.url, CARD).body, order("ann", "hi"));
    callers.block_on(hit(&seen, &send));
    drop(agents);
    assert_eq!(
        (get(&seen.url, CARD).body, callers.block_on(send.send(&seen)).text()),
        (card, "[hi]".into())
    );
    let statuses = [
        get(&seen.admin, "/ready"),
        get(&unseen.admin, "/ready"),
        get(&unseen.admin, "/health"),
        get(&unseen.url, CARD),
    ];
    assert_eq!(statuses.map(|reply| reply.status), [200, 503, 200, 502]);
}
