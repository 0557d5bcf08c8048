//! The gateway, between agents on other SDKs and those SDKs' own clients.
//!
//! Each client is a script that reads an order from each line of its input, and prints the task that
//! it ends with as that SDK writes it. So the scenario is written once, here.

use std::collections::HashSet;
use std::process::Command;

use a2a_cache_tests::agent::Agent;
use a2a_cache_tests::echo::TOKEN;
use a2a_cache_tests::gateway::Gateway;
use serde_json::Value;

use crate::caller::Caller;
use crate::{node, python, python_in};

/// As the client sends by default, and then the other way: Python's streams, and JavaScript's doesn't.
const BOTH_WAYS: &[&str] = &["send", "send_other_way"];

#[test]
fn the_gateway_caches_python_1() {
    check(python("agent.py"), python("caller_1.py"), BOTH_WAYS);
}

#[test]
fn the_gateway_caches_python_1_over_http_json() {
    check(python("agent.py"), with(python("caller_1.py"), &["HTTP+JSON"]), BOTH_WAYS);
}

#[test]
fn the_gateway_caches_python_0_3() {
    check(with(python_0_3("agent_0.py"), &["JSONRPC"]), python_0_3("caller_0.py"), BOTH_WAYS);
}

#[test]
fn the_gateway_caches_python_0_3_over_http_json() {
    let [agent, caller] =
        ["agent_0.py", "caller_0.py"].map(|script| with(python_0_3(script), &["HTTP+JSON"]));
    check(agent, caller, BOTH_WAYS);
}

#[test]
fn the_gateway_caches_javascript_1() {
    check(node("agent-1.mjs"), node("caller-1.mjs"), BOTH_WAYS);
}

#[test]
fn the_gateway_caches_javascript_1_over_http_json() {
    check(node("agent-1.mjs"), with(node("caller-1.mjs"), &["HTTP+JSON"]), BOTH_WAYS);
}

#[test]
fn the_gateway_caches_javascript_0_3() {
    check(node("agent-0.3.mjs"), node("caller-0.3.mjs"), BOTH_WAYS);
}

#[test]
fn the_gateway_caches_adk() {
    check(python_0_3("agent_adk.py"), python_0_3("caller_adk.py"), &["send"]);
}

#[test]
fn a_retried_send_runs_the_python_shop_once_and_its_write_drops_the_lookup() {
    for (flags, refund, runs) in
        [(&["--stateless", "--safe-retries"][..], 1, 3), (&["--stateless"], 3, 5)]
    {
        let agent = Agent::serving(python("../../../examples/shop_agent.py").arg("0"));
        let gateway = Gateway::start(&agent.url, flags);
        let mut caller = Caller::start(
            python("caller_1.py").env("AGENT_URL", &gateway.url).env("AGENT_TOKEN", TOKEN),
        );
        for (name, text, answer) in [
            ("send", "status 7", "Order 7 is open."),
            ("send", "status 7", "Order 7 is open."),
            ("give_up_and_retry", "cancel 7", &format!("Refund {refund} is on its way.")),
            ("send", "status 7", "Order 7 is canceled."),
        ] {
            order(&mut caller, name, &[text]).assert_echoes(answer);
        }
        assert_eq!(agent.logged("running"), runs);
    }
}

fn python_0_3(script: &str) -> Command {
    python_in("sdk-0.3", script)
}

fn with(mut command: Command, arguments: &[&str]) -> Command {
    command.args(arguments);
    command
}

fn check(mut agent: Command, mut caller: Command, sends: &[&str]) {
    let agent = Agent::serving(&mut agent);
    let gateway = Gateway::start(&agent.url, &["--stateless"]);
    let mut caller = Caller::start(caller.env("AGENT_URL", &gateway.url).env("AGENT_TOKEN", TOKEN));
    for send in sends {
        ten_sends_are_one_run(&agent, &mut caller, send);
        a_question_is_answered(&agent, &mut caller, send);
    }
    a_task_is_canceled(&mut caller);
}

fn ten_sends_are_one_run(agent: &Agent, caller: &mut Caller, send: &str) {
    let (runs, text) = (agent.logged("running"), format!("héllo by {send}"));
    let tasks = [(); 10].map(|()| order(caller, send, &[&text]));
    assert_eq!(agent.logged("running") - runs, 1, "{tasks:#?}");
    assert_eq!(tasks.iter().map(Task::id).collect::<HashSet<_>>().len(), 10);
    for (index, task) in tasks.iter().enumerate() {
        assert_eq!(task.is_hit(), index > 0, "{task:?}");
        task.assert_echoes(&text);
        assert_eq!(task.parts(), tasks[0].parts());
        order(caller, "get", &[task.id()]).assert_echoes(&text);
    }
}

/// It asks twice, since neither a question nor its answer may come from the cache.
fn a_question_is_answered(agent: &Agent, caller: &mut Caller, send: &str) {
    let runs = agent.logged("running");
    for colour in ["blue", "green"] {
        let asked = order(caller, send, &["ask"]);
        asked.assert_state("input-required");
        assert_eq!(asked.0["status"]["message"]["parts"][0]["text"], "Which colour?", "{asked:?}");
        let answered = order(caller, send, &[colour, asked.id()]);
        assert_eq!(answered.id(), asked.id());
        answered.assert_echoes(colour);
    }
    assert_eq!(agent.logged("running") - runs, 4);
}

/// The second round shows that the first one's canceled run is neither stored nor still open to join.
fn a_task_is_canceled(caller: &mut Caller) {
    for _ in 0..2 {
        let running = order(caller, "start", &["slow"]);
        order(caller, "cancel", &[running.id()]).assert_state("canceled");
        order(caller, "get", &[running.id()]).assert_state("canceled");
    }
}

fn order(caller: &mut Caller, name: &str, arguments: &[&str]) -> Task {
    let task = caller.order(name, arguments);
    Task(task.unwrap_or_else(|error| panic!("{name} {arguments:?} failed: {error}")))
}

/// A task in the JSON of 1.0 or 0.3.
#[derive(Debug)]
struct Task(Value);

impl Task {
    fn id(&self) -> &str {
        self.0["id"].as_str().unwrap()
    }

    fn is_hit(&self) -> bool {
        self.0["metadata"]["a2a-cache"]["hit"] == true
    }

    /// The text of its artifacts, and whether each character is of a thought of ADK's.
    /// A hit may join chunks that the agent sent apart.
    fn parts(&self) -> Vec<(char, bool)> {
        let artifacts = self.0["artifacts"].as_array().into_iter().flatten();
        let parts = artifacts.flat_map(|artifact| artifact["parts"].as_array().unwrap());
        parts
            .flat_map(|part| {
                let is_thought = part["metadata"]["adk_thought"] == true;
                part["text"].as_str().unwrap().chars().map(move |letter| (letter, is_thought))
            })
            .collect()
    }

    #[track_caller]
    fn assert_state(&self, expected: &str) {
        let state = self.0["status"]["state"].as_str().unwrap();
        let state = state.trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-");
        assert_eq!(state, expected, "{self:?}");
    }

    /// Most of the agents echo word by word, without the spaces.
    #[track_caller]
    fn assert_echoes(&self, text: &str) {
        self.assert_state("completed");
        let said = self.parts().into_iter().filter(|(_, is_thought)| !is_thought);
        let said: String = said.map(|(letter, _)| letter).collect();
        assert_eq!(said.replace(' ', ""), text.replace(' ', ""), "{self:?}");
    }
}
