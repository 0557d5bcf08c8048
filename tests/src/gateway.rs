//! The real `a2a-cache gateway`, as a process.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::{Process, operator_command};

const TIME_LIMIT: Duration = Duration::from_mins(1);

/// A gateway on a free port, which is killed when this is dropped.
#[derive(Debug)]
pub struct Gateway {
    /// Its origin, with no slash at the end.
    pub url: String,
    /// The origin of `/health` and `/metrics`.
    pub admin: String,
    /// For signals.
    pub process: Process,
    output: NamedTempFile,
    log: NamedTempFile,
}

impl Gateway {
    /// Starts one in front of `upstream`, and waits until it listens.
    #[must_use]
    pub fn start(upstream: &str, flags: &[&str]) -> Self {
        Self::start_with(upstream, flags, &[])
    }

    /// As [`start`](Self::start), with environment variables.
    #[must_use]
    pub fn start_with(upstream: &str, flags: &[&str], env: &[(&str, &str)]) -> Self {
        let mut command = operator_command();
        command.args(["gateway", "--upstream", upstream]).args(flags);
        // As variables, so that a flag can override them.
        command.env("A2A_CACHE_LISTEN", "127.0.0.1:0").env("A2A_CACHE_ADMIN", "127.0.0.1:0");
        Self::spawn(command.envs(env.iter().copied()))
    }

    fn spawn(command: &mut Command) -> Self {
        let [output, log] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(output.reopen().unwrap()).stderr(log.reopen().unwrap());
        let process = Process(command.spawn().unwrap());
        let mut gateway = Self { url: String::new(), admin: String::new(), process, output, log };
        gateway.wait_until(|gateway| {
            assert!(!gateway.has_exited(), "the gateway did not start: {}", gateway.log());
            let output = gateway.output();
            output.matches('\n').count() >= 2 || output.ends_with("}\n")
        });
        let output = gateway.output();
        let urls: Vec<_> =
            output.split([' ', '"', '\n']).filter(|word| word.starts_with("http://")).collect();
        (gateway.url, gateway.admin) = match serde_json::from_str::<serde_json::Value>(&output) {
            Ok(line) => ["url", "admin"].map(|name| line[name].as_str().unwrap().to_owned()).into(),
            Err(_) => (urls[urls.len() - 2].into(), urls[urls.len() - 1].into()),
        };
        gateway
    }

    /// What it has printed: the start-up lines, and the statistics once it has stopped.
    #[must_use]
    pub fn output(&self) -> String {
        fs::read_to_string(&self.output).unwrap()
    }

    /// What it has logged so far. A request's line comes a moment after its answer.
    #[must_use]
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Sends it SIGTERM, and waits for it to end well.
    pub fn stop(&mut self) {
        self.process.signal("TERM");
        self.wait();
    }

    /// Waits for it to end well.
    pub fn wait(&mut self) {
        self.wait_until(Self::has_exited);
        assert!(self.process.0.wait().unwrap().success(), "{}", self.log());
    }

    fn has_exited(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_some()
    }

    fn wait_until(&mut self, is_done: impl Fn(&mut Self) -> bool) {
        let start = Instant::now();
        while !is_done(self) {
            assert!(start.elapsed() < TIME_LIMIT, "the gateway hangs: {}", self.log());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
