//! Running a test in a process of its own, for what is global to one.

use std::process::Command;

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
