//! The `a2a-cache` command.

/// With the system's allocator, the gateway would spend a sixth of its time there.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    a2a_cache_cli::run_command()
}
