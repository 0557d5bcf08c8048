//! Agent frameworks at their defaults: a caller reads the same through the gateway as directly.
//!
//! Each agent runs over the fake model of `python/ferry.py`, and is asked by every caller in
//! [`CALLERS`]. Its test lists the callers that can't talk to it even directly, and why.

use std::sync::{LazyLock, Mutex};

use a2a_cache_tests::Gateway;
use a2a_cache_tests::agent::Agent;
use serde_json::Value;

use self::Obstacle::{CardOf1, DroppedStatus, LocalTime, OtherVersion, ReplyOf0_3};
use crate::caller::Caller;
use crate::python_in;
use crate::reading::Reading;

const SDK_1: &[&str] = &["sdk_streamed", "sdk_blocking"];
const SDK_0_3: &[&str] = &["sdk_0_3_streamed", "sdk_0_3_blocking"];
const MAF: &[&str] = &["maf_streamed", "maf_blocking"];
const MAF_WITHOUT_CARD: &[&str] = &["maf_without_card"];
const ADK: &[&str] = &["adk"];
const STRANDS: &[&str] = &["strands"];
const FASTA2A: &[&str] = &["fasta2a_streamed", "fasta2a_polling"];

/// The methods of `python/readers_1.py` and `python/readers_0.py`, by client.
const CALLERS: [&[&str]; 7] = [SDK_1, SDK_0_3, MAF, MAF_WITHOUT_CARD, ADK, STRANDS, FASTA2A];

/// Why a caller gets no answer from an agent, even directly.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Obstacle {
    /// The agent does not serve the methods of the caller's version of A2A.
    OtherVersion,
    /// A 0.3 client needs a card with a `url`.
    CardOf1,
    /// fasta2a's client sends the methods of 0.3, and expects replies in the shape of 1.0.
    ReplyOf0_3,
    /// fasta2a's timestamps have no time zone, and the 1.x SDK refuses them.
    LocalTime,
    /// The agent answers in a `working` status, which Microsoft's client drops from a stream.
    /// The call succeeds with no text, so it is still compared.
    DroppedStatus,
}

impl Obstacle {
    fn explains(self, exception: &str) -> bool {
        let signs: &[&str] = match self {
            Self::OtherVersion => &["Method not found", "Invalid SSE response", "has no events"],
            Self::CardOf1 => &["Failed to validate agent card"],
            Self::ReplyOf0_3 => &["KeyError: 'task'"],
            Self::LocalTime => &["Failed to parse timestamp"],
            Self::DroppedStatus => &[],
        };
        signs.iter().any(|sign| exception.contains(sign))
    }
}

#[test]
fn microsoft_agent_framework_reads_the_same_through_the_gateway() {
    compare(
        &start("sdk-1", "ferry_maf.py", &[]),
        &[
            (&["maf_streamed"], DroppedStatus),
            (SDK_0_3, OtherVersion),
            (STRANDS, OtherVersion),
            (FASTA2A, OtherVersion),
        ],
    );
}

#[test]
fn microsoft_agent_framework_set_to_stream_reads_the_same_through_the_gateway() {
    compare(
        &start("sdk-1", "ferry_maf.py", &["stream"]),
        &[(SDK_0_3, OtherVersion), (STRANDS, OtherVersion), (FASTA2A, OtherVersion)],
    );
}

#[test]
fn adk_reads_the_same_through_the_gateway() {
    compare(
        &start("sdk-1", "ferry_adk.py", &[]),
        &[(SDK_0_3, CardOf1), (STRANDS, CardOf1), (FASTA2A, ReplyOf0_3)],
    );
}

#[test]
fn adk_on_python_0_3_reads_the_same_through_the_gateway() {
    compare(
        &start("sdk-0.3", "ferry_adk.py", &[]),
        &[(MAF_WITHOUT_CARD, OtherVersion), (FASTA2A, ReplyOf0_3)],
    );
}

#[test]
fn strands_reads_the_same_through_the_gateway() {
    compare(
        &start("sdk-0.3", "ferry_strands.py", &[]),
        &[(MAF_WITHOUT_CARD, OtherVersion), (FASTA2A, ReplyOf0_3)],
    );
}

#[test]
fn fasta2a_reads_the_same_through_the_gateway() {
    compare(
        &start("sdk-1", "ferry_fasta2a.py", &[]),
        &[
            (SDK_1, LocalTime),
            (MAF, LocalTime),
            (MAF_WITHOUT_CARD, LocalTime),
            (ADK, LocalTime),
            (SDK_0_3, CardOf1),
            (STRANDS, CardOf1),
        ],
    );
}

#[test]
fn nine_equal_sends_by_the_client_of_fasta2a_are_one_run() {
    let agent = start("sdk-1", "ferry_fasta2a.py", &[]);
    let gateway = Gateway::start(&agent.url, &["--stateless"]);
    let texts = [(); 9].map(|()| text("fasta2a_polling", &gateway.url, "When?"));
    assert_eq!(texts, [1; 9].map(answer));
    assert_eq!(agent.logged("running"), 1);
}

#[test]
fn the_gateway_commands_of_the_readme_work_in_front_of_microsoft_agent_framework() {
    let agent = start("sdk-1", "ferry_maf.py", &[]);
    let readme = include_str!("../../README.md").lines();
    let commands: Vec<_> = readme.filter(|line| line.starts_with("a2a-cache gateway ")).collect();
    let [dry_run, caching] = commands[..] else { panic!("{commands:?}") };

    let mut gateway = run_command(dry_run, &agent);
    let texts = [(); 3].map(|()| text("sdk_streamed", &gateway.url, "When?"));
    assert_eq!(texts, [1, 2, 3].map(answer));
    gateway.stop();
    let table = gateway.output();
    assert_eq!(["would hit", "would differ"].map(|name| cell(&table, name)), ["2"; 2], "{table}");

    let gateway = run_command(caching, &agent);
    for (run, caller) in (4..).zip(["sdk_streamed", "maf_blocking", "maf_without_card", "adk"]) {
        let question = format!("When, asks {caller}?");
        let texts = [(); 3].map(|()| text(caller, &gateway.url, &question));
        assert_eq!(texts, [run; 3].map(answer), "{caller}");
        assert_eq!(agent.logged("running"), run);
    }
}

/// Runs a line of the README, with the agent's port in place of its own.
fn run_command(line: &str, agent: &Agent) -> Gateway {
    let port = agent.url.rsplit(':').next().unwrap();
    let line = line.split('#').next().unwrap();
    let line = line.replace(":9999 ", &format!(":{port} "));
    let words: Vec<_> = line.split_whitespace().collect();
    let ["a2a-cache", "gateway", "--upstream", upstream, ref flags @ ..] = words[..] else {
        panic!("{line}")
    };
    assert_eq!(upstream, agent.url);
    Gateway::start(upstream, flags)
}

/// The value under `heading`, in the first row of the table that a gateway prints as it stops.
fn cell<'a>(output: &'a str, heading: &str) -> &'a str {
    let cells = |line: &'a str| line.split("  ").map(str::trim).filter(|cell| !cell.is_empty());
    let mut lines = output.lines().skip_while(|line| !cells(line).any(|cell| cell == heading));
    let (Some(headings), Some(row)) = (lines.next(), lines.next()) else { panic!("{output}") };
    cells(headings).zip(cells(row)).find(|(name, _)| *name == heading).unwrap().1
}

fn start(environment: &str, script: &str, arguments: &[&str]) -> Agent {
    Agent::serving(python_in(environment, script).args(arguments))
}

fn answer(run: usize) -> String {
    format!("The ferry leaves at nine, says run {run}.")
}

/// All tests share one process for each environment, since the frameworks are slow to import.
fn ask(caller: &str, url: &str, question: &str) -> Result<Value, String> {
    fn readers(environment: &str, script: &str) -> Mutex<Caller> {
        Mutex::new(Caller::start(&mut python_in(environment, script)))
    }
    static ON_1: LazyLock<Mutex<Caller>> = LazyLock::new(|| readers("sdk-1", "readers_1.py"));
    static ON_0_3: LazyLock<Mutex<Caller>> = LazyLock::new(|| readers("sdk-0.3", "readers_0.py"));
    let is_on_0_3 = SDK_0_3.contains(&caller) || STRANDS.contains(&caller);
    let readers = if is_on_0_3 { &ON_0_3 } else { &ON_1 };
    readers.lock().unwrap().order(caller, &[url, question])
}

fn text(caller: &str, url: &str, question: &str) -> String {
    ask(caller, url, question).unwrap()["text"].as_str().unwrap().to_owned()
}

/// Reports every pair that fails, and not only the first.
fn compare(agent: &Agent, obstacles: &[(&[&str], Obstacle)]) {
    let obstacle = |caller: &str| {
        obstacles.iter().find(|(callers, _)| callers.contains(&caller)).map(|listed| listed.1)
    };
    let gateway = Gateway::start(&agent.url, &["--stateless"]);
    let mut outcomes = Vec::new();
    let mut blocked = Vec::new();
    for caller in CALLERS.concat() {
        let obstacle = obstacle(caller);
        if let Some(obstacle) = obstacle.filter(|obstacle| *obstacle != DroppedStatus) {
            blocked.push((caller, obstacle));
            continue;
        }
        let trial = Trial { agent, gateway: &gateway, has_text: obstacle.is_none() };
        outcomes.push((caller.to_owned(), trial.miss_and_hit(caller)));
    }
    for sdk in [SDK_1, SDK_0_3].into_iter().filter(|sdk| obstacle(sdk[0]).is_none()) {
        let trial = Trial { agent, gateway: &gateway, has_text: true };
        outcomes.push((sdk.join(" and "), trial.each_hits_the_other(sdk[0], sdk[1])));
    }
    // Last, since some of these leave a run behind that would spoil a count.
    for (caller, obstacle) in blocked {
        let outcome = match ask(caller, &agent.url, "When?") {
            Err(exception) if obstacle.explains(&exception) => Ok(()),
            other => Err(format!("is listed as {obstacle:?}, but directly gives {other:?}")),
        };
        outcomes.push((caller.to_owned(), outcome));
    }
    let faults: Vec<_> = outcomes
        .into_iter()
        .filter_map(|(callers, outcome)| Some(format!("{callers}: {}", outcome.err()?)))
        .collect();
    assert!(faults.is_empty(), "{}\n\nThe gateway's log:\n{}", faults.join("\n"), gateway.log());
}

/// An agent, and a gateway in front of it.
struct Trial<'a> {
    agent: &'a Agent,
    gateway: &'a Gateway,
    /// Whether the caller shows the answer's text.
    has_text: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Direct,
    Miss,
    Hit,
}

impl Trial<'_> {
    fn miss_and_hit(&self, caller: &str) -> Result<(), String> {
        let question = format!("When does the ferry leave, asks {caller}?");
        let direct = self.read(Route::Direct, caller, &question)?;
        let miss = self.read(Route::Miss, caller, &question)?;
        same(Route::Miss, &miss, &direct)?;
        let hit = self.read(Route::Hit, caller, &question)?;
        if !hit.conversation.is_disjoint(&miss.conversation) {
            return Err(format!("the hit has ids of the miss: {:?}", hit.conversation));
        }
        same(Route::Hit, &hit, &direct)
    }

    /// A blocking reply does not tell which events the run had, so a stream of it is held only to its text.
    fn each_hits_the_other(&self, streamed: &str, blocking: &str) -> Result<(), String> {
        let question = format!("When does the ferry leave, asks {streamed} first?");
        let direct = self.read(Route::Direct, blocking, &question)?;
        self.read(Route::Miss, streamed, &question)?;
        same(Route::Hit, &self.read(Route::Hit, blocking, &question)?, &direct)?;

        let question = format!("When does the ferry leave, asks {blocking} first?");
        self.read(Route::Miss, blocking, &question)?;
        self.read(Route::Hit, streamed, &question).map(drop)
    }

    /// Asks once, and checks the count of runs and the text. A hit must repeat the latest run.
    fn read(&self, route: Route, caller: &str, question: &str) -> Result<Reading, String> {
        let url = if route == Route::Direct { &self.agent.url } else { &self.gateway.url };
        let run = self.agent.logged("running") + usize::from(route != Route::Hit);
        let content =
            ask(caller, url, question).map_err(|error| format!("{route:?} raised {error}"))?;
        let (reading, runs) = (Reading::new(content, run), self.agent.logged("running"));
        if runs != run {
            return Err(format!("after the {route:?} there are {runs} runs, not {run}"));
        }
        // Strands ends its answer with a line break.
        let expected = if self.has_text { answer(run) } else { String::new() };
        if reading.text.trim_end() != expected {
            return Err(format!("{route:?} says {:?}, not {expected:?}", reading.text));
        }
        Ok(reading)
    }
}

fn same(route: Route, reading: &Reading, direct: &Reading) -> Result<(), String> {
    match &reading.differences(direct)[..] {
        [] => Ok(()),
        all => {
            let first = all[..all.len().min(8)].join("\n    ");
            Err(format!("{route:?} differs in {} places:\n    {first}", all.len()))
        }
    }
}
