//! The `a2a-cache` command.

fn main() -> std::process::ExitCode {
    a2a_cache::__private::run_command()
}
