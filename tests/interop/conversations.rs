//! Agents on ADK and Strands that remember, behind `--conversational` and in recordings.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use a2a::{Message, Part, Role};
use a2a_cache::client::{
    A2aHttpClient, ClientConfig, LiveConfig, Peer, PeerConfig, Reply, RouteCache,
};
use a2a_cache_tests::agent::Agent;
use a2a_cache_tests::{Gateway, Redis, files_in, free_port, operator_command};

use crate::{INSTALLED, python_in};

fn peer(gateway: &Gateway) -> Peer {
    let config =
        LiveConfig::new(ClientConfig::default().peer(PeerConfig::new("agent", &gateway.url)));
    A2aHttpClient::new(&config.unwrap()).with_routes(RouteCache::default()).peer("agent")
}

async fn say(peer: &Peer, text: &str, context_id: Option<String>) -> Reply {
    peer.send(Message { context_id, ..Message::new(Role::User, vec![Part::text(text)]) })
        .await
        .unwrap()
}

#[tokio::test]
async fn a_first_turn_hits_and_the_model_sees_it_once_on_the_second() {
    for (environment, script) in [
        ("sdk-1", "remembering_adk.py"),
        ("sdk-0.3", "remembering_adk.py"),
        ("sdk-0.3", "remembering_strands.py"),
    ] {
        let (agent, redis) = (Agent::serving(&mut python_in(environment, script)), Redis::start());
        let gateways = [(); 2]
            .map(|()| Gateway::start(&agent.url, &["--conversational", "--url", &redis.url()]));
        let [one, other] = gateways.each_ref().map(peer);
        let live = say(&one, "my colour is red", None).await.text();
        for chosen in [None, Some(a2a::new_context_id())] {
            let runs = agent.logged("running");
            let hit = say(&one, "my colour is red", chosen).await;
            assert_eq!((hit.text(), agent.logged("running")), (live.clone(), runs), "{script}");

            let context = Some(hit.task().unwrap().context_id.clone());
            let second = say(&other, "which is it?", context.clone()).await;
            assert!(
                second.text().contains(&live) && second.text().contains("which is it?"),
                "{second:?}"
            );
            let task = one.get_task(&second.task().unwrap().id).await.unwrap();
            for task in [&task, second.task().unwrap()] {
                let mut asked = task.history.iter().flatten().filter(|it| it.role == Role::User);
                assert!(
                    asked.all(|it| it.parts.len() == 1 && it.text() == Some("which is it?")),
                    "{task:?}"
                );
            }
            // The model sees the leading parts again in its history, and in its own answer that repeats them.
            let third = say(&one, "thanks", context).await.text();
            assert_eq!(
                (third.matches("For context").count(), agent.logged("running")),
                (2, runs + 2),
                "{third}"
            );
        }
    }
}

#[tokio::test]
async fn first_turns_hit_when_every_client_chooses_its_context() {
    for (environment, script, flags) in [
        ("sdk-1", "remembering_adk.py", &["--conversational"][..]),
        ("sdk-0.3", "remembering_strands.py", &["--conversational", "--trust-new-contexts"]),
    ] {
        let agent = Agent::serving(&mut python_in(environment, script));
        let gateway = Gateway::start(&agent.url, flags);
        let peer = peer(&gateway);
        let open =
            async || say(&peer, "my colour is red", Some(a2a::new_context_id())).await.text();
        let live = open().await;
        assert_eq!((open().await, agent.logged("running")), (live, 1), "{script}");
    }
}

/// Runs the example's tests in `folder`, and returns its recordings.
fn pytest(folder: &Path, agent: &str, mode: Option<&str>) -> BTreeMap<PathBuf, String> {
    let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/pytest");
    for name in ["conftest.py", "test_booking.py"] {
        fs::copy(example.join(name), folder.join(name)).unwrap();
    }
    let command =
        Path::new(operator_command().get_program()).parent().unwrap().display().to_string();
    let mut pytest = Command::new(format!("{INSTALLED}/sdk-1/bin/python"));
    pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).current_dir(folder);
    pytest
        .env("PATH", command)
        .env("AGENT_URL", agent)
        .envs(mode.map(|mode| ("A2A_CACHE_MODE", mode)));
    let output =
        pytest.env("PYTHONPYCACHEPREFIX", format!("{INSTALLED}/bytecode")).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("4 passed"), "{printed}");
    files_in(&folder.join("recordings/default/agent"))
}

#[test]
fn three_turns_with_a_question_are_recorded_from_adk_alike_each_time_and_replay_without_it() {
    let agent = Agent::serving(&mut python_in("sdk-1", "remembering_adk.py"));
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [first, second] =
        folders.each_ref().map(|folder| pytest(folder.path(), &agent.url, Some("record")));
    assert_eq!((first.len(), &first), (13, &second));
    drop(agent);
    assert_eq!(
        pytest(folders[0].path(), &format!("http://127.0.0.1:{}", free_port()), None),
        first
    );

    let guide = include_str!("../../docs/guides/test-an-agent.md");
    assert!(guide.contains(include_str!("../../examples/pytest/conftest.py")));
}
