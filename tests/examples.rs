//! The examples, run as a user runs them.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use a2a_cache_tests::{Redis, Runs, example, files_in};
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

#[track_caller]
fn stdout(command: &mut Command) -> String {
    let [stdout, _] = printed(command);
    stdout
}

/// What a command that succeeds prints to stdout and to stderr.
#[track_caller]
fn printed(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap())
}

/// Serves `routes` under `/v1`, and returns that base URL.
fn serve(runtime: &Runtime, routes: Router) -> String {
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let base_url = format!("http://{}/v1/", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, Router::new().nest("/v1", routes)).into_future());
    base_url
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
    // Two stages read the eight words, and the writer reads sentences of six, two and six.
    for line in [
        "pass 1 spent 30 words and saved 0 (a stand-in for tokens)",
        "pass 2 spent 0 words and saved 30 (a stand-in for tokens)",
    ] {
        assert!(output.contains(line), "{output}");
    }
}

#[test]
fn the_pipeline_hits_on_its_first_pass_when_run_again_on_a_shared_backend() {
    let (redis, dir) = (Redis::start(), tempfile::tempdir().unwrap());
    for url in [redis.url(), "disk://cache.db".to_owned(), "dir://answers".to_owned()] {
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
    let base_url = serve(&runtime, Router::new().route("/chat/completions", post(complete)));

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

/// What a [`MockOpenAi`] was asked.
#[derive(Default)]
struct Requests {
    chats: Runs,
    batches: Mutex<Vec<Vec<String>>>,
}

/// What the mock says that any chat cost.
fn usage() -> Value {
    json!({"prompt_tokens": 12, "completion_tokens": 30, "total_tokens": 42})
}

async fn chat(State(requests): State<Arc<Requests>>, Json(chat): Json<Value>) -> Response {
    requests.chats.tick();
    if chat["stream"] == true {
        return stream_chat(&chat);
    }
    let message = json!({"content": "This answer is from the test's mock, not from a model."});
    let choice = json!({"finish_reason": "stop", "message": message});
    Json(json!({"choices": [choice], "usage": usage()})).into_response()
}

/// Streams the prompt back, a word in each chunk. At the word "cut" it ends cleanly, with no finish
/// reason, and after the word "long" the reason is `length`.
fn stream_chat(chat: &Value) -> Response {
    let event = |delta: Value, finish_reason: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "finish_reason": finish_reason});
        let chunk = json!({
            "id": "chat-1", "object": "chat.completion.chunk", "created": 1,
            "model": chat["model"], "choices": [choice],
        });
        format!("data: {chunk}\n\n")
    };
    let prompt = chat["messages"][0]["content"].as_str().unwrap();
    let words = prompt.split_inclusive(' ').take_while(|word| word.trim() != "cut");
    let mut body: String = words.map(|word| event(json!({"content": word}), None)).collect();
    if !prompt.contains("cut") {
        body += &event(json!({}), Some(if prompt.ends_with("long") { "length" } else { "stop" }));
        if chat["stream_options"]["include_usage"] == true {
            let usage = json!({
                "id": "chat-1", "object": "chat.completion.chunk", "created": 1,
                "model": chat["model"], "choices": [], "usage": usage(),
            });
            body = format!("{body}data: {usage}\n\n");
        }
        body += "data: [DONE]\n\n";
    }
    ([(CONTENT_TYPE, "text/event-stream")], body).into_response()
}

/// A text's vector starts with its length. The vectors come last to first, and the one for "twin"
/// always has the index 0.
async fn embed(State(requests): State<Arc<Requests>>, Json(batch): Json<Value>) -> Json<Value> {
    let texts: Vec<String> = serde_json::from_value(batch["input"].clone()).unwrap();
    let embedding = |(index, text): (usize, &String)| {
        let index = if text == "twin" { 0 } else { index };
        json!({"object": "embedding", "index": index, "embedding": [text.len(), 0.1]})
    };
    let data: Vec<_> = texts.iter().enumerate().rev().map(embedding).collect();
    let usage = json!({"prompt_tokens": texts.len(), "total_tokens": texts.len()});
    requests.batches.lock().unwrap().push(texts);
    Json(json!({"object": "list", "model": batch["model"], "data": data, "usage": usage}))
}

/// An endpoint for the `llm` and `openai` examples.
struct MockOpenAi {
    base_url: String,
    requests: Arc<Requests>,
    _runtime: Runtime,
}

impl MockOpenAi {
    fn start() -> Self {
        let (runtime, requests) = (Runtime::new().unwrap(), Arc::<Requests>::default());
        let routes = Router::new()
            .route("/chat/completions", post(chat))
            .route("/embeddings", post(embed))
            .with_state(requests.clone());
        Self { base_url: serve(&runtime, routes), requests, _runtime: runtime }
    }

    fn example(&self, cache_url: &str, arguments: &[&str]) -> Command {
        let mut command = example("openai");
        command.args(arguments).env("A2A_CACHE_URL", cache_url);
        command.env("OPENAI_BASE_URL", &self.base_url).env("OPENAI_API_KEY", "key");
        command.env("OPENAI_MODEL", "small").env("OPENAI_EMBEDDING_MODEL", "tiny");
        command
    }

    fn batches(&self) -> Vec<String> {
        self.requests.batches.lock().unwrap().iter().map(|texts| texts.join(" ")).collect()
    }
}

#[test]
fn the_openai_example_pays_once_for_a_stream_and_once_for_each_text() {
    let redis = Redis::start();
    for url in [redis.url(), format!("disk://{}", redis.path("cache.db").display())] {
        let mock = MockOpenAi::start();
        for _ in 0..2 {
            let output = stdout(&mut mock.example(&url, &["why is it blue?", "a", "bb"]));
            assert_eq!(output, "why is it blue?\na: [1.0, 0.1]…\nbb: [2.0, 0.1]…\n");
            assert_eq!((mock.requests.chats.count(), mock.batches().len()), (1, 1), "{url}");
        }

        let output = stdout(&mut mock.example(&url, &["why?", "dddd", "a", "ccc", "dddd"]));
        assert_eq!(
            output,
            "why?\ndddd: [4.0, 0.1]…\na: [1.0, 0.1]…\nccc: [3.0, 0.1]…\ndddd: [4.0, 0.1]…\n"
        );
        assert_eq!(mock.requests.chats.count(), 2);
        assert_eq!(mock.batches(), ["a bb", "dddd ccc"]);
    }
}

#[test]
fn the_openai_example_shares_nothing_between_endpoints() {
    let redis = Redis::start();
    for mock in &[MockOpenAi::start(), MockOpenAi::start()] {
        stdout(&mut mock.example(&redis.url(), &["why?", "a"]));
        assert_eq!((mock.requests.chats.count(), mock.batches().len()), (1, 1));
    }
}

#[test]
fn the_openai_example_stores_no_stream_that_was_cut_off() {
    let (redis, mock) = (Redis::start(), MockOpenAi::start());
    for (prompt, answer, requests) in [
        ("it is whole", "it is whole\n", 1),
        ("it is cut off", "it is \n", 2),
        ("too long", "too long\n", 2),
    ] {
        let before = mock.requests.chats.count();
        for _ in 0..2 {
            assert_eq!(stdout(&mut mock.example(&redis.url(), &[prompt])), answer);
        }
        assert_eq!(mock.requests.chats.count() - before, requests, "{prompt}");
    }
}

#[test]
fn the_openai_example_stores_no_batch_whose_indexes_repeat() {
    let (redis, mock) = (Redis::start(), MockOpenAi::start());
    let output = mock.example(&redis.url(), &["why?", "a", "twin"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("an index is missing"), "{output:?}");
    stdout(&mut mock.example(&redis.url(), &["why?", "a"]));
    assert_eq!(mock.batches(), ["a twin", "a"]);
}

const RECORDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/recordings");

/// The endpoint is in the key, so it must be the same on every run. It has a name that is reserved
/// for tests, and requests for it go to `proxy`.
fn on_recordings(name: &str, mode: &str, folder: &Path, proxy: &str) -> Command {
    let mut command = example(name);
    command.env_clear().args(["Why is the sky blue?", "sky", "grass"]);
    command.env("A2A_CACHE_MODE", mode).env("A2A_CACHE_URL", format!("dir://{}", folder.display()));
    command.env("OPENAI_BASE_URL", "http://mock.test/v1").env("HTTP_PROXY", proxy);
    command.env("OPENAI_MODEL", "mock").env("OPENAI_EMBEDDING_MODEL", "mock");
    command
}

#[test]
fn the_model_examples_replay_the_committed_recordings_with_no_mock_running() {
    let unserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("http://{}", unserved.local_addr().unwrap());
    let replay = |name| on_recordings(name, "replay", Path::new(RECORDINGS), &proxy);

    let [answers, tokens] = printed(&mut replay("llm"));
    assert!(answers.starts_with("[shared hit"), "{answers}");
    assert_eq!(answers.matches("] This answer is from the test's mock").count(), 2);
    assert_eq!(tokens, "tokens: 0 spent, 84 saved\n");

    let [answers, tokens] = printed(&mut replay("openai"));
    assert_eq!(answers, "Why is the sky blue?\nsky: [3.0, 0.1]…\ngrass: [5.0, 0.1]…\n");
    assert_eq!(tokens, "tokens: 0 spent, 44 saved\n");

    let unrecorded = replay("llm").env("OPENAI_MODEL", "another").output().unwrap();
    let complaint = String::from_utf8_lossy(&unrecorded.stderr);
    assert!(!unrecorded.status.success() && complaint.contains("A2A_CACHE_MODE=record"));

    unserved.set_nonblocking(true).unwrap();
    assert_eq!(unserved.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn recording_the_model_examples_reports_their_usage_and_gives_the_committed_files() {
    let (mock, scratch) = (MockOpenAi::start(), tempfile::tempdir().unwrap());
    let committed = Path::new(RECORDINGS);
    let folder = if std::env::var_os("RECORD").is_some() { committed } else { scratch.path() };
    for (name, expected) in [("llm", "42 spent, 42 saved"), ("openai", "44 spent, 0 saved")] {
        let [_, tokens] = printed(&mut on_recordings(name, "record", folder, &mock.base_url));
        assert_eq!(tokens, format!("tokens: {expected}\n"));
    }
    let answers = |folder: &Path| files_in(&folder.join("default"));
    assert_eq!(answers(folder), answers(committed), "see tests/recordings/README.md");
}
