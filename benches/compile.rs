//! What the attribute adds to a build, beside `#[cached]`. It builds a crate of its own with Cargo.

use std::fmt::Write as _;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use a2a_cache_benches::Table;

const HANDLERS: u32 = 30;
const ROUNDS: usize = 3;
const ATTRIBUTES: [&str; 3] =
    ["", "#[a2a_cache::a2a_cached]", "#[cached::macros::cached(max_size = 1000, ttl_secs = 60)]"];

/// Half of the handlers are async, and each has a result type of its own.
fn program(attribute: &str) -> String {
    let (mut items, mut calls) = (String::new(), String::new());
    for number in 0..HANDLERS {
        let (keyword, runner) =
            if number % 2 == 0 { ("", "") } else { ("async", "pollster::block_on") };
        _ = writeln!(
            items,
            "#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
            struct Reply{number} {{ text: String, tokens: u32 }}
            {attribute} {keyword} fn handler{number}(text: String, tokens: u32) -> Reply{number} {{
                Reply{number} {{ text, tokens }}
            }}"
        );
        _ = writeln!(calls, r#"println!("{{:?}}", {runner}(handler{number}(String::new(), 1)));"#);
    }
    format!("{items}\nfn main() {{ {calls} }}")
}

fn build(folder: &Path, attribute: &str, arguments: &[&str]) -> Duration {
    fs::write(folder.join("src/main.rs"), program(attribute)).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments).arg("--quiet").current_dir(folder).env("CARGO_INCREMENTAL", "0");
    let start = Instant::now();
    assert!(cargo.env_remove("CARGO_TARGET_DIR").status().unwrap().success());
    start.elapsed()
}

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let folder = &Path::new(env!("CARGO_TARGET_TMPDIR")).join("compile");
    let manifest = format!(
        r#"package = {{ name = "handlers", edition = "2024" }}
        [workspace]
        [dependencies]
        a2a-cache.path = '{}'
        cached = {{ version = "4", features = ["async"] }}
        pollster = "1"
        serde = {{ version = "1", features = ["derive"] }}"#,
        root.join("a2a-cache").display()
    );
    fs::create_dir_all(folder.join("src")).unwrap();
    fs::write(folder.join("Cargo.toml"), manifest).unwrap();
    fs::copy(root.join("Cargo.lock"), folder.join("Cargo.lock")).unwrap();

    let header = ["cargo          ", "a2a-cache", "#[cached]", "ours ÷ cached"];
    let table = Table::new("What the attribute adds to a build, in ms a handler.", &header);
    for arguments in [&["check"][..], &["build"], &["build", "--release"]] {
        build(folder, "", arguments);
        let rounds = [(); ROUNDS].map(|()| ATTRIBUTES.map(|it| build(folder, it, arguments)));
        let [bare, ours, theirs] = [0, 1, 2].map(|column| {
            let mut times = rounds.map(|round| round[column]);
            times.sort();
            times[ROUNDS / 2].as_secs_f64() * 1000.0 / f64::from(HANDLERS)
        });
        let [ours, theirs] = [ours - bare, theirs - bare];
        table.row(&[
            arguments.join(" "),
            format!("{ours:.0}"),
            format!("{theirs:.0}"),
            format!("{:.2}×", ours / theirs),
        ]);
    }
}
