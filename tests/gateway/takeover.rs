//! One fault costs one more run, however many wait.

use std::convert::Infallible;
use std::sync::LazyLock;

use a2a_cache_tests::{Gate, Gateway, Redis, Runs};
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures::future::{JoinAll, join_all};
use futures::stream::{self, StreamExt};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::counting::{call, params, stateless};
use crate::scripted::{Asked, BLOCKING, Reply, STREAM, Scripted, seconds, send_message};

/// Holds up a script.
fn pass(gate: &Gate) {
    tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(gate.pass()));
}

/// A stream of `first`, and of `rest` once the gate opens.
pub(crate) fn in_two(asked: &Asked, first: &[Value], gate: &Gate, rest: &[Value]) -> Response {
    let text = |results: &[Value]| -> String {
        results.iter().map(|it| ["data: ", &asked.envelope(it), "\n\n"].concat()).collect()
    };
    let (first, gate, rest) = (text(first), gate.clone(), text(rest));
    let rest = stream::once(async move {
        gate.pass().await;
        rest
    });
    let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
    ([("content-type", "text/event-stream")], body).into_response()
}

pub(crate) fn working(asked: &Asked) -> Value {
    let (id, context) = asked.ids();
    json!({"task": {"id": id, "contextId": context, "status": {"state": "TASK_STATE_WORKING"}}})
}

pub(crate) fn send(gateway: &Gateway, method: &str, params: &Value) -> reqwest::RequestBuilder {
    // A client takes long to make. One that keeps no connection can serve the runtimes of all tests.
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap()
    });
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    CLIENT.post(format!("{}/rpc", gateway.url)).header("a2a-version", "1.0").json(&call)
}

/// Sends that have had time to come to the run. One that is late changes no count.
pub(crate) async fn waiters(gateways: &[&Gateway], count: usize) -> JoinAll<JoinHandle<Reply>> {
    let one = |it: &&Gateway| tokio::spawn(Reply::to(send(it, BLOCKING, &params("hi"))));
    let all = join_all(gateways.iter().cycle().take(count).map(one));
    seconds(1.0).await;
    all
}

pub(crate) async fn texts(waiters: JoinAll<JoinHandle<Reply>>) -> Vec<String> {
    let mut texts: Vec<_> = waiters.await.into_iter().map(|it| it.unwrap().text()).collect();
    texts.sort();
    texts.dedup();
    texts
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_is_canceled_refused_or_cut_off_is_followed_by_one_run() {
    let redis = Redis::start();
    for fault in ["cancel", "503", "cut"] {
        let gate = Gate::default();
        let held = gate.clone();
        let agent = Scripted::start(move |asked| match (asked.run, fault) {
            (1, "cancel") => {
                in_two(asked, &[working(asked)], &held, &[asked.status("CANCELED", "")])
            }
            (1, "cut") => in_two(asked, &[working(asked)], &held, &[]),
            (1, _) => {
                pass(&held);
                StatusCode::SERVICE_UNAVAILABLE.into_response()
            }
            _ => asked.numbered(),
        })
        .await;
        let pair = [(); 2].map(|()| stateless(&agent.url, &["--url", &redis.url()]));
        let _leader = tokio::spawn(Reply::to(call(&pair[0], STREAM, &params("hi"))));
        agent.runs.reach(1).await;
        let all = waiters(&pair.each_ref(), 200).await;
        gate.open();
        assert_eq!((texts(all).await, agent.runs.count()), (vec!["run 2".into()], 2), "{fault}");
    }
}

/// Its first `held` runs wait for the gate.
async fn slow_agent(held: usize) -> (Scripted, Gate) {
    let gate = Gate::default();
    let own = gate.clone();
    let script = move |asked: &Asked| {
        if asked.run <= held {
            pass(&own);
        }
        asked.numbered()
    };
    (Scripted::start(script).await, gate)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_that_outlasts_max_wait_is_followed_by_one_run() {
    let (agent, gate) = slow_agent(1).await;
    let gateway = stateless(&agent.url, &["--max-wait", "2s"]);
    let leader = tokio::spawn(Reply::to(call(&gateway, BLOCKING, &params("hi"))));
    agent.runs.reach(1).await;
    assert_eq!(texts(waiters(&[&gateway], 200).await).await, ["run 2"]);
    gate.open();
    assert_eq!((leader.await.unwrap().text(), agent.runs.count()), ("run 1".into(), 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flush_costs_two_gateways_a_run_each_at_most() {
    let ((agent, gate), redis) = (slow_agent(usize::MAX).await, Redis::start());
    let pair = [(); 2].map(|()| stateless(&agent.url, &["--url", &redis.url()]));
    let all = waiters(&pair.each_ref(), 200).await;
    agent.runs.reach(1).await;
    redis.run("FLUSHALL");
    seconds(2.0).await;
    gate.open();
    assert!(texts(all).await.iter().all(|text| text.starts_with("run ")));
    assert!(agent.runs.count() <= 3, "{}", agent.runs.count());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_poll_that_fails_is_tried_again() {
    let polls = Runs::default();
    let get = move |asked: &Asked| {
        let first = Asked { run: 1, ..asked.clone() };
        if asked.call["params"]["id"] != first.ids().0 {
            asked.no_such_task()
        } else if polls.tick() == 1 {
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        } else {
            asked.reply(&first.task(&json!([{"text": "done"}]))["task"])
        }
    };
    let agent = Scripted::with_tasks(|asked| asked.reply(working(asked)), get).await;
    let (gateway, mut at_once) = (stateless(&agent.url, &[]), params("hi"));
    at_once["configuration"] = json!({"returnImmediately": true});
    Reply::to(call(&gateway, BLOCKING, &at_once)).await;
    assert_eq!(texts(waiters(&[&gateway], 20).await).await, ["done"]);
    assert_eq!(agent.runs.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn follow_ups_to_other_tasks_neither_spoil_a_run_nor_scan() {
    let ((agent, gate), redis) = (slow_agent(1).await, Redis::start());
    let gateway = stateless(&agent.url, &["--url", &redis.url(), "--quiet"]);
    let leader = tokio::spawn(Reply::to(call(&gateway, BLOCKING, &params("hi"))));
    agent.runs.reach(1).await;
    let has_scanned = || redis.query::<String>("INFO commandstats").contains("cmdstat_scan");
    // A process sweeps once as it starts.
    a2a_cache_tests::until(async || has_scanned()).await;
    redis.run("CONFIG RESETSTAT");
    let follow_up = |n| {
        let mut params = params("more");
        params["message"]["taskId"] = json!(format!("other-{n}"));
        Reply::to(send(&gateway, BLOCKING, &params))
    };
    stream::iter(0..4200).map(follow_up).buffer_unordered(32).count().await;
    gate.open();
    leader.await.unwrap();
    assert_eq!(send_message(&gateway, json!({})).await.text(), "run 1");
    assert!(!has_scanned());
}

/// It says `so far, `, and the rest once the gate opens.
async fn halting_agent() -> (Scripted, Gate) {
    let gate = Gate::default();
    let held = gate.clone();
    let agent = Scripted::start(move |asked| {
        let (id, context) = asked.ids();
        let chunk = |text, append| {
            let artifact = json!({"artifactId": "answer", "parts": [{"text": text}]});
            json!({"artifactUpdate": {"taskId": id, "contextId": context, "artifact": artifact, "append": append}})
        };
        let rest = [chunk("and the rest", true), asked.status("COMPLETED", "")];
        let events = in_two(asked, &[working(asked), chunk("so far, ", false)], &held, &rest);
        ([("access-control-allow-origin", "*")], events)
    })
    .await;
    (agent, gate)
}

#[tokio::test(flavor = "multi_thread")]
async fn another_caller_gets_nothing_of_a_public_run_before_its_end() {
    let (agent, gate) = halting_agent().await;
    let gateway = stateless(&agent.url, &["--public", "--behind-auth"]);
    let open = |token| send(&gateway, STREAM, &params("hi")).bearer_auth(token).send();
    let _leader = open("ann").await.unwrap();
    let mut other = Box::pin(open("bob"));
    assert!(tokio::time::timeout(std::time::Duration::from_millis(500), &mut other).await.is_err());
    gate.open();
    assert!(
        other.await.unwrap().text().await.unwrap().contains("so far") && agent.runs.count() == 1
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_joins_a_run_gets_a_task_of_its_own_and_the_text_so_far_and_outwaits_max_wait()
 {
    let (agent, gate) = halting_agent().await;
    let (gateway, mut streams) = (stateless(&agent.url, &["--max-wait", "3s"]), Vec::new());
    for _ in 0..3 {
        let (mut response, mut body) =
            (send(&gateway, STREAM, &params("hi")).send().await.unwrap(), String::new());
        while !body.contains("so far") {
            body += str::from_utf8(
                &a2a_cache_tests::unless_it_hangs(response.chunk()).await.unwrap().unwrap(),
            )
            .unwrap();
        }
        streams.push((response, body));
    }
    seconds(3.5).await;
    gate.open();
    let mut ids = Vec::new();
    for (response, body) in streams {
        let reply = Reply {
            status: 200,
            headers: response.headers().clone(),
            body: body + &response.text().await.unwrap(),
        };
        assert_eq!(
            (&*reply.text(), reply.header("access-control-allow-origin")),
            ("so far, and the rest", "*")
        );
        assert_eq!(
            reply.results().last().unwrap()["statusUpdate"]["status"]["state"],
            "TASK_STATE_COMPLETED"
        );
        ids.push(reply.task()["id"].take());
    }
    assert!(ids[0] != ids[1] && ids[1] != ids[2] && agent.runs.count() == 1, "{ids:?}");
    let task = Reply::to(call(&gateway, "GetTask", &json!({"id": ids[1]}))).await;
    assert_eq!(task.text(), "so far, and the rest");
}
