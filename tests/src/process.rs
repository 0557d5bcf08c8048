//! The processes that tests start.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

const MARKER: &str = "A2A_CACHE_TEST_CHILD";

/// A command that runs the calling test again in a new process, where [`is_child`] is true.
#[must_use]
pub fn child() -> Command {
    let thread = std::thread::current();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([thread.name().unwrap(), "--exact", "--nocapture"]).env(MARKER, "1");
    command
}

/// Whether this process was started by [`child`].
#[must_use]
pub fn is_child() -> bool {
    std::env::var_os(MARKER).is_some()
}

/// The number in the environment variable `name`, or else `default`.
#[must_use]
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Runs `test` in a process of its own, with these environment variables.
pub fn isolated(env: &[(&str, &str)], test: impl FnOnce()) {
    if is_child() {
        return test();
    }
    let output = child().envs(env.iter().copied()).output().unwrap();
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success() && stdout.contains("1 passed"), "{stdout}{stderr}");
}

/// A process that is killed when this is dropped.
#[derive(Debug)]
pub struct Process(pub Child);

impl Process {
    /// Starts a server that prints its URL first, and returns it with that URL.
    pub fn serving(command: &mut Command) -> (Self, String) {
        let mut process = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let url =
            line.split_whitespace().last().unwrap_or_else(|| panic!("{command:?} did not start"));
        (process, url.to_owned())
    }

    /// Ends it as `kill -9` does.
    pub fn kill(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }

    /// Sends it a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        let mut kill = Command::new("sh");
        assert!(
            kill.arg("-c").arg(format!("kill -{name} {}", self.0.id())).status().unwrap().success()
        );
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn built(path: &str) -> Command {
    let program = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(path);
    assert!(program.exists(), "{path} is not built; run scripts/test");
    Command::new(program)
}

/// A command that runs an example.
#[must_use]
pub fn example(name: &str) -> Command {
    built(&format!("examples/{name}"))
}

/// The operator's command: the one that `A2A_CACHE_TEST_COMMAND` names, or else the workspace's build.
#[must_use]
pub fn operator_command() -> Command {
    std::env::var_os("A2A_CACHE_TEST_COMMAND").map_or_else(|| built("a2a-cache"), Command::new)
}
