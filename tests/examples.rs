//! The examples, run as a user runs them.

use std::process::Command;

use a2a_cache_tests::{Redis, Runs, example};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

#[track_caller]
fn stdout(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The stages that missed, hit the backend, and hit memory.
fn tally(output: &str) -> [usize; 3] {
    let stages = || output.lines().filter(|line| line.starts_with("  "));
    ["miss", "shared hit", "memory hit"]
        .map(|source| stages().filter(|line| line.contains(source)).count())
}

#[test]
fn the_pipeline_works_on_its_document_and_hits_on_its_second_pass() {
    let document = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&document, "Otters float. Otters hold hands, as otters do.").unwrap();
    let output = stdout(example("pipeline").arg(document.path()).env_remove("A2A_CACHE_URL"));
    assert_eq!(tally(&output), [3, 0, 3]);
    assert!(output.contains("- otters (3 mentions): Otters hold hands, as otters do."), "{output}");
}

#[test]
fn the_pipeline_hits_on_its_first_pass_when_run_again_on_a_shared_backend() {
    let (redis, dir) = (Redis::start(), tempfile::tempdir().unwrap());
    for url in [redis.url(), "disk://cache.db".to_owned()] {
        let run =
            || tally(&stdout(example("pipeline").current_dir(&dir).env("A2A_CACHE_URL", &url)));
        assert_eq!([run(), run()], [[3, 0, 3], [0, 3, 3]], "{url}");
    }
}

#[test]
fn the_llm_example_pays_once_for_each_model_and_prompt_and_stores_no_error() {
    let (runtime, redis, requests) = (Runtime::new().unwrap(), Redis::start(), Runs::default());
    let counter = requests.clone();
    let complete = async move |headers: HeaderMap, Json(chat): Json<Value>| {
        counter.tick();
        let text = format!("{} on {}", chat["model"], chat["messages"][0]["content"]);
        let reply = json!({"choices": [{"finish_reason": "stop", "message": {"content": text}}]});
        (headers["authorization"] == "Bearer good")
            .then_some(Json(reply))
            .ok_or(StatusCode::UNAUTHORIZED)
    };
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let base_url = format!("http://{}/v1/", listener.local_addr().unwrap());
    runtime.spawn(
        axum::serve(listener, Router::new().route("/v1/chat/completions", post(complete)))
            .into_future(),
    );

    let llm = |model, api_key| {
        let mut command = example("llm");
        command.arg("why?").env("A2A_CACHE_URL", redis.url()).env("OPENAI_BASE_URL", &base_url);
        command.env("OPENAI_MODEL", model).env("OPENAI_API_KEY", api_key);
        command
    };
    assert!(!llm("small", "bad").output().unwrap().status.success());
    let holders = redis
        .keys("*:lease:*")
        .into_iter()
        .map(|key| redis.query(&format!("HEXISTS {key} holder")));
    assert_eq!(
        holders.collect::<Vec<bool>>().iter().filter(|held| **held).count(),
        0,
        "a lease outlived main"
    );

    assert!(stdout(&mut llm("small", "good")).starts_with("[miss"));
    let again = stdout(&mut llm("small", "good"));
    assert!(
        again.starts_with("[shared hit") && again.ends_with("] \"small\" on \"why?\"\n"),
        "{again}"
    );
    assert!(stdout(&mut llm("large", "good")).contains("\"large\" on"));
    assert_eq!(requests.count(), 3);
}
