//! Another SDK's or framework's client, in a process of its own.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use a2a_cache_tests::Process;
use serde_json::{Value, json};

/// A script that answers each line of its input with a line of JSON, and ends when its input does.
pub(crate) struct Caller {
    process: Process,
    replies: BufReader<ChildStdout>,
}

impl Caller {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut process =
            Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        Self { replies: BufReader::new(process.0.stdout.take().unwrap()), process }
    }

    /// What the script's method `name` returns, or the exception that it raises.
    pub(crate) fn order(&mut self, name: &str, arguments: &[&str]) -> Result<Value, String> {
        let order = json!([name, arguments]);
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{order}").unwrap();
        let mut line = String::new();
        self.replies.read_line(&mut line).unwrap();
        let reply: Value =
            serde_json::from_str(&line).unwrap_or_else(|_| panic!("{order} failed: {line}"));
        match reply["raised"].as_str() {
            Some(exception) => Err(exception.to_owned()),
            None => Ok(reply),
        }
    }
}
