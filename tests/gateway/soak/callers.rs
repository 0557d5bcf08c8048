//! Callers who send and stream at random, and judge each answer. They speak plain HTTP, so that no
//! client's retry hides a failure.

use std::ops::Range;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use super::agent::{answer, now};
use super::{TIME_SLACK, TTL};

pub(super) const CALLERS: usize = 4;
const HANG: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Call {
    pub gateway: usize,
    pub span: Range<Instant>,
    pub outcome: Outcome,
}

#[derive(Debug)]
#[expect(dead_code, reason = "the texts are for the failure's message")]
pub(super) enum Outcome {
    Answered {
        run: u64,
        is_hit: bool,
    },
    /// An error, or a stream that stopped before its task did.
    Failed(String),
    Hung,
    /// Not the whole of one run's answer to this caller's question.
    Wrong(String),
    Expired(Duration),
    /// Another caller could get the hit's task.
    Leaked(String),
}

pub(super) async fn call_until(
    end: Instant,
    caller: usize,
    urls: [String; 2],
    mut rng: Rng,
) -> Vec<Call> {
    let http = reqwest::Client::builder().no_proxy().build().unwrap();
    let mut calls = Vec::new();
    while Instant::now() < end {
        let (gateway, began) = (rng.usize(..urls.len()), Instant::now());
        let client = Client { http: &http, url: &urls[gateway], caller };
        // One question in ten is new, so that the gateways see ever more keys.
        let question = if rng.u8(..10) == 0 { rng.u64(..) } else { rng.u64(..6) }.to_string();
        let method = if rng.bool() { "SendMessage" } else { "SendStreamingMessage" };
        let asking = client.ask(method, &question, rng.u8(..10) == 0);
        let outcome = match tokio::time::timeout(HANG, asking).await {
            Ok(outcome) => outcome.unwrap_or_else(|error| Outcome::Failed(format!("{error:?}"))),
            Err(_) => Outcome::Hung,
        };
        calls.push(Call { gateway, span: began..Instant::now(), outcome });
        tokio::time::sleep(Duration::from_millis(rng.u64(..60))).await;
    }
    calls
}

#[derive(Clone, Copy)]
struct Client<'a> {
    http: &'a reqwest::Client,
    url: &'a str,
    caller: usize,
}

impl Client<'_> {
    fn authorization(self) -> String {
        format!("Bearer caller-{}", self.caller)
    }

    async fn post(self, method: &str, params: Value) -> reqwest::Result<String> {
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let request = self.http.post(self.url).header("authorization", self.authorization());
        request.header("a2a-version", "1.0").json(&body).send().await?.text().await
    }

    /// With `checks_owner`, another caller then tries to get the task of a hit.
    async fn ask(
        self,
        method: &str,
        question: &str,
        checks_owner: bool,
    ) -> reqwest::Result<Outcome> {
        let message = a2a::Message::new(a2a::Role::User, vec![a2a::Part::text(question)]);
        let began = now();
        let body = self.post(method, json!({"message": message})).await?;
        let reply = Reply::read(&body);
        if !reply.is_completed {
            return Ok(Outcome::Failed(body));
        }
        let run = reply.text.split(' ').next().and_then(|run| run.parse().ok()).unwrap_or_default();
        if reply.text != answer(run, &self.authorization(), question).concat() {
            return Ok(Outcome::Wrong(body));
        }
        let age = began.saturating_sub(Duration::from_nanos(run));
        if age > TTL + TIME_SLACK {
            return Ok(Outcome::Expired(age));
        }
        if reply.is_hit && checks_owner {
            let other = Self { caller: (self.caller + 1) % CALLERS, ..self };
            let got = other.post("GetTask", json!({"id": reply.task_id})).await?;
            if got.contains("\"result\"") {
                return Ok(Outcome::Leaked(got));
            }
        }
        Ok(Outcome::Answered { run, is_hit: reply.is_hit })
    }
}

/// What a reply, or a whole stream, comes to.
#[derive(Default)]
struct Reply {
    task_id: Value,
    text: String,
    is_completed: bool,
    is_hit: bool,
}

impl Reply {
    fn read(body: &str) -> Self {
        let mut reply = Self::default();
        let lines = body.lines().map(|line| line.trim_start_matches("data:"));
        for event in lines.filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let result = &event["result"];
            if let Some(task) = result.get("task") {
                reply.task_id = task["id"].clone();
                reply.text = task["artifacts"].as_array().into_iter().flatten().map(text).collect();
            }
            reply.text += &text(&result["artifactUpdate"]["artifact"]);
            if let Some(update) = result.get("task").or(result.get("statusUpdate")) {
                reply.is_completed = update["status"]["state"] == "TASK_STATE_COMPLETED";
                reply.is_hit |= update["metadata"]["a2a-cache"]["hit"] == true;
            }
        }
        reply
    }
}

fn text(artifact: &Value) -> String {
    let parts = artifact["parts"].as_array().into_iter().flatten();
    parts.filter_map(|part| part["text"].as_str()).collect()
}
