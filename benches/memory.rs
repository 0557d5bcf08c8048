//! How far the process grows when 1 GiB of distinct results passes through the default 128 MiB.
//!
//! Beside it is `moka` with the same bound, weighing each result by its JSON as its users would.

use std::process::Command;

use a2a_cache::a2a_cached;
use a2a_cache_benches::Table;
use serde_json::{Value, json};

const BOUND: u32 = 128 << 20;
const TOTAL: usize = 1 << 30;
const SHAPES: [&str; 3] = ["strings of 64 KB", "strings of 200 B", "trees of small values"];

fn result(shape: &str, number: usize) -> Value {
    match SHAPES.iter().position(|known| *known == shape) {
        Some(0) => format!("{number:>64000}").into(),
        Some(1) => format!("{number:>200}").into(),
        _ => (0..100)
            .map(|id| json!({"id": id + number, "tags": ["a", true], "at": {"x": 1}}))
            .collect(),
    }
}

#[a2a_cached]
fn ours(shape: &str, number: usize) -> Value {
    result(shape, number)
}

fn resident_mib() -> u32 {
    u32::try_from(memory_stats::memory_stats().unwrap().physical_mem >> 20).unwrap()
}

/// Runs in a process of its own, since an allocator keeps what it once had.
fn fill(cache: &str, shape: &str) {
    let bytes = result(shape, 1_000_000).to_string().len();
    let moka = moka::sync::Cache::builder()
        .max_capacity(BOUND.into())
        .weigher(move |_, _| u32::try_from(bytes).unwrap())
        .build();
    let before = resident_mib();
    for number in 0..TOTAL / bytes {
        if cache == "moka" {
            moka.insert(number, result(shape, number));
        } else {
            ours(shape, number);
        }
    }
    print!("{}", resident_mib() - before);
}

fn main() {
    if let [_, flag, cache, shape] = std::env::args().collect::<Vec<_>>().as_slice()
        && flag == "--fill"
    {
        return fill(cache, shape);
    }
    let header = ["results              ", "a2a-cache", "÷ bound", "moka ", "÷ bound"];
    let table = Table::new("Growth of the process in MiB, with a bound of 128 MiB.", &header);
    for shape in SHAPES {
        let mut row = vec![shape.to_owned()];
        for cache in ["a2a-cache", "moka"] {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let output = child.args(["--fill", cache, shape]).output().unwrap();
            let mib: f64 = String::from_utf8(output.stdout).unwrap().parse().unwrap();
            row.extend([format!("{mib}"), format!("{:.2}×", mib / f64::from(BOUND >> 20))]);
        }
        table.row(&row);
    }
}
