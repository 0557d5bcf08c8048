//! An agent in a process of its own, which is the `agent` example unless another is given.

use std::process::Command;

use a2a_cache::client::{A2aHttpClient, ClientConfig, LiveConfig, Peer, PeerConfig, RouteCache};
use tempfile::NamedTempFile;

use crate::{Process, Redis, example};

/// A running agent.
#[derive(Debug)]
pub struct Agent {
    /// Its process.
    pub process: Process,
    /// Its base URL.
    pub url: String,
    log: NamedTempFile,
}

impl Agent {
    /// Starts one, on `redis` or in memory.
    #[must_use]
    pub fn start(redis: Option<&Redis>) -> Self {
        Self::with_options(redis, &[])
    }

    /// Starts one with more options on its command line.
    #[must_use]
    pub fn with_options(redis: Option<&Redis>, options: &[&str]) -> Self {
        let mut command = example("agent");
        command.args(["--listen", "127.0.0.1:0"]).args(options);
        command.args(redis.iter().flat_map(|redis| ["--redis".to_owned(), redis.url()]));
        Self::serving(&mut command)
    }

    /// Starts any agent that prints its URL first, and logs to its standard error.
    #[must_use]
    pub fn serving(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let (process, url) = Process::serving(command.stderr(log.reopen().unwrap()));
        Self { process, url, log }
    }

    /// A client for the caller who has `token`.
    pub fn as_caller(&self, token: &str) -> Peer {
        let config = LiveConfig::new(
            ClientConfig::default().peer(PeerConfig::new("agent", &self.url).bearer(token)),
        );
        A2aHttpClient::new(&config.unwrap()).with_routes(RouteCache::default()).peer("agent")
    }

    /// How many lines of its log start with `word`: `running` or `stopped`.
    #[must_use]
    pub fn logged(&self, word: &str) -> usize {
        std::fs::read_to_string(&self.log)
            .unwrap()
            .lines()
            .filter(|line| line.starts_with(word))
            .count()
    }
}
