//! A hit says what the live run said. `scripts/interop` also runs these against the command as it is shipped.

use a2a_cache_tests::Gateway;
use a2a_cache_tests::random_run::{Fold, RandomRun, Version, comparable};
use serde_json::{Value, json};

use crate::counting::{call, params, stateless};
use crate::plain::client;
use crate::scripted::{
    Asked, BLOCKING, Reply, STREAM, Scripted, event_stream, logs, send_message, send_with, texts,
};

/// As Microsoft Agent Framework answers: in the messages of working statuses, with no artifact.
fn in_statuses(asked: &Asked, answer: &str) -> axum::response::Response {
    let (id, context) = asked.ids();
    let status = json!({"state": "TASK_STATE_SUBMITTED"});
    let task =
        json!({"id": id, "contextId": context, "status": status, "history": [asked.message()]});
    let said = ["At ", answer].map(|text| asked.status("WORKING", text));
    asked.stream(
        [json!({"task": task})].into_iter().chain(said).chain([asked.status("COMPLETED", "")]),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_in_working_statuses_is_on_every_hit() {
    let agent = Scripted::start(|asked| in_statuses(asked, "nine.")).await;
    let gateway = stateless(&agent.url, &[]);
    assert_eq!(texts(&gateway, STREAM, &[]).await, ["At nine."; 2]);
    let task = send_with(&gateway, BLOCKING, &[]).await;
    let got = Reply::to(call(&gateway, "GetTask", &json!({"id": task.task()["id"]}))).await;
    assert_eq!((task.text(), got.text(), agent.runs.count()), ("At nine.".into(), task.text(), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dry_run_counts_the_answers_that_would_differ() {
    for (answers, would_differ) in [(["nine.", "ten.", "noon."], "2"), (["nine."; 3], "0")] {
        let agent = Scripted::start(move |asked| in_statuses(asked, answers[asked.run - 1])).await;
        let mut gateway = Gateway::start(&agent.url, &[]);
        assert_eq!(texts(&gateway, STREAM, &[]).await, answers.map(|it| format!("At {it}")));
        gateway.stop();
        let output = gateway.output();
        let [figures, names] = [0, 1].map(|at| output.lines().nth(3 - at).unwrap());
        let end = names.find("would differ").unwrap() + "would differ".len();
        assert_eq!(figures[..end].rsplit(' ').next(), Some(would_differ), "{output}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_with_no_content_is_not_stored_and_the_log_says_so() {
    for parts in [json!([]), json!([{"text": " \n"}])] {
        let agent = Scripted::start(move |asked| match asked.run {
            1 => asked.reply(asked.task(&parts)),
            _ => asked.numbered(),
        });
        let gateway = stateless(&agent.await.url, &[]);
        assert_eq!(texts::<3>(&gateway, BLOCKING, &[]).await[1..], ["run 2"; 2]);
        logs(&gateway, "no text, data or file");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn data_and_metadata_keep_their_digits_and_their_order() {
    const DATA: &str = r#"{"pier":4,"leaves":"9:00","arrives":12345678901234567.89,"a":1.50}"#;
    let agent = Scripted::start(|asked| {
        let mut task = asked.task(&json!([{"data": "DATA", "metadata": "DATA"}]));
        task["task"]["metadata"] = json!({"kept": "DATA"});
        asked.reply(task.to_string().replace("\"DATA\"", DATA))
    });
    let (agent, redis) = (agent.await, a2a_cache_tests::Redis::start());
    let [one, other] = [(); 2].map(|()| stateless(&agent.url, &["--url", &redis.url()]));
    for (gateway, method) in
        [(&one, BLOCKING), (&one, BLOCKING), (&other, STREAM), (&other, BLOCKING)]
    {
        let body = send_with(gateway, method, &[]).await.body;
        assert!(body.matches(DATA).count() >= 3, "{body}");
    }
    assert_eq!(agent.runs.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn artifacts_keep_the_ids_that_the_agent_gave_them() {
    let agent = Scripted::start(|asked| {
        let mut task = asked.task(&json!([]));
        let artifact = |id| json!({"artifactId": id, "parts": [{"text": "see the chart"}]});
        task["task"]["artifacts"] = json!(["chart", "report"].map(artifact));
        asked.reply(task)
    });
    let (agent, mut tasks) = (agent.await, Vec::new());
    let gateway = stateless(&agent.url, &[]);
    for _ in 0..2 {
        tasks.push(send_with(&gateway, BLOCKING, &[]).await.task());
    }
    assert_eq!((&tasks[1]["artifacts"], agent.runs.count()), (&tasks[0]["artifacts"], 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_equals_a_callers_id_by_chance_is_never_rewritten() {
    let agent = Scripted::start(|asked| {
        let mut task = asked.task(&json!([{"text": "Compared."}]));
        task["task"]["metadata"] = json!({"cheapest": "acme-ferries-limited"});
        asked.reply(task)
    });
    let gateway = stateless(&agent.await.url, &[]);
    for context in ["acme-ferries-limited", "globex", "acme-ferries-limited", "initech"] {
        let task = send_message(&gateway, json!({"contextId": context})).await.task();
        let read = [&task["metadata"]["cheapest"], &task["contextId"]];
        assert_eq!(read, ["acme-ferries-limited", context]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_that_the_question_is_about_is_never_rewritten() {
    const ORDER: &str = "order-12345678";
    let agent = Scripted::start(|asked| {
        asked.reply(asked.task(&json!([{"text": "Sent.", "metadata": {"order": ORDER}}])))
    });
    let gateway = stateless(&agent.await.url, &[]);
    for id in [ORDER, "another-message"] {
        let task = send_message(&gateway, json!({"messageId": id, "parts": [{"text": ORDER}]}))
            .await
            .task();
        assert_eq!(task["artifacts"][0]["parts"][0]["metadata"]["order"], ORDER);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_has_a_short_id_as_a_word_hits_unchanged() {
    const ANSWER: &str = "1. Boil water. This is the default.";
    for (field, ids) in [
        ("messageId", ["1", "2", "1"]),
        ("contextId", ["default"; 3]),
        ("contextId", ["task", "state", "completed"]),
    ] {
        let agent = Scripted::start(|asked| asked.says(ANSWER)).await;
        let gateway = stateless(&agent.url, &[]);
        for id in ids {
            assert_eq!(send_message(&gateway, json!({field: id})).await.text(), ANSWER);
        }
        assert_eq!(agent.runs.count(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_with_pings_and_comments_is_stored_with_its_pings() {
    let agent = Scripted::start(|asked| {
        let task = asked.envelope(asked.task(&json!([{"text": "hi"}])));
        event_stream(format!(": open\r\n\r\nevent: ping\r\ndata: 9:00\r\n\r\ndata: {task}\r\n\r\n"))
    });
    let agent = agent.await;
    let gateway = stateless(&agent.url, &[]);
    send_with(&gateway, STREAM, &[]).await;
    let hit = send_with(&gateway, STREAM, &[]).await;
    assert!(hit.body.starts_with("event: ping\ndata: 9:00\n\n"), "{}", hit.body);
    assert_eq!((hit.text(), agent.runs.count()), ("hi".into(), 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn fields_that_the_protocol_does_not_have_come_back() {
    let agent = Scripted::start(|asked| {
        let mut task = asked.task(&json!([{"text": "hi", "language": "en"}]));
        task["task"]["confidence"] = json!(0.9);
        asked.reply(task)
    });
    let agent = agent.await;
    let gateway = stateless(&agent.url, &[]);
    for _ in 0..2 {
        let task = send_with(&gateway, BLOCKING, &[]).await.task();
        let read = (&task["confidence"], &task["artifacts"][0]["parts"][0]["language"]);
        assert_eq!(read, (&json!(0.9), &json!("en")));
    }
    assert_eq!(agent.runs.count(), 1);
}

/// The run whose seed is the request's text, as an SDK's server would serve it.
fn generated(asked: &Asked, kept: &std::sync::Mutex<Value>) -> axum::response::Response {
    let is_0_3 = asked.call["method"].as_str().unwrap().contains('/');
    let (run, (task, context)) = (RandomRun::new(asked.text().parse().unwrap()), asked.ids());
    let events = run.events(Version::of(is_0_3), &task, &context, asked.message());
    let folded = run.server.fold(&events);
    *kept.lock().unwrap() = if run.serves_tasks { folded.clone() } else { Value::Null };
    if asked.is_stream() {
        asked.stream(events.iter().map(RandomRun::written))
    } else {
        asked.reply(RandomRun::written(&folded))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn whatever_the_run_a_hit_folds_to_what_a_live_run_does() {
    let kept = std::sync::Arc::new(std::sync::Mutex::new(Value::Null));
    let got = kept.clone();
    let get = move |asked: &Asked| {
        let kept = got.lock().unwrap();
        let task = kept.get("task").unwrap_or(&kept);
        if task["id"] == asked.call["params"]["id"] {
            asked.reply(RandomRun::written(task))
        } else {
            asked.no_such_task()
        }
    };
    let agent = Scripted::with_tasks(move |asked| generated(asked, &kept), get).await;
    let (gateway, client) = (stateless(&agent.url, &[]), client());
    for (seed, is_0_3) in (0..200_u64).flat_map(|seed| [(seed, false), (seed, true)]) {
        let read = async |url: &str, is_stream: bool| {
            let (version, mut params) = (Version::of(is_0_3), params(&seed.to_string()));
            version.spell_message(&mut params["message"]);
            let method =
                if is_0_3 { ["message/send", "message/stream"] } else { [BLOCKING, STREAM] };
            let call = json!({"jsonrpc": "2.0", "id": 1, "method": method[usize::from(is_stream)], "params": params});
            let request = client.post(format!("{url}/rpc")).json(&call);
            let mut reply = Reply::to(request.header("a2a-version", version.to_string())).await;
            reply.body = RandomRun::read(&reply.body);
            reply.results()
        };
        let (run, was_streamed) = (RandomRun::new(seed), seed % 3 != 0);
        read(&gateway.url, was_streamed).await;
        // Two at once, as a stream's answer is stored a moment after its last event.
        let runs = agent.runs.count();
        let (stream, blocking) = tokio::join!(read(&gateway.url, true), read(&gateway.url, false));
        assert_eq!(agent.runs.count(), runs, "seed {seed} is not stored: {}", gateway.log());
        let (live_stream, live_blocking) =
            (read(&agent.url, true).await, read(&agent.url, false).await);

        let same = |hit: Value, live: Value| {
            assert_eq!(comparable(hit), comparable(live), "seed {seed}, 0.3: {is_0_3}");
        };
        if was_streamed {
            same(stream.clone().into(), live_stream.clone().into());
        }
        same(run.server.fold(&stream), run.server.fold(&live_stream));
        // An agent that gives no task leaves the gateway to fold its stream, which it does as Python's SDK does.
        if run.serves_tasks || !was_streamed || run.server == Fold::Python {
            same(blocking.into(), live_blocking.into());
        }
    }
}
