//! The `a2a-cache` command. Its library is only for the binary and the fuzzer, and may change in any release.

mod commands;
mod gateway;
mod store;

pub use self::commands::run_command;
pub use self::gateway::read_send;
