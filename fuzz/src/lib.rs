//! What the fuzz targets share. `scripts/fuzz` runs them.
//!
//! An input is one or more lines, most of them JSON. Each target reaches its decoder as a caller, a peer
//! or a store would.

mod mutate;
mod peer;
mod shelf;

use std::fmt::Debug;
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use a2a_cache::server::RedisTaskStore;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

pub use self::mutate::mutate;
pub use self::peer::PEER;
pub use self::shelf::Shelf;

/// Makes a target of `fn seeds() -> Vec<String>` and `async fn check(input: &[u8])`.
#[macro_export]
macro_rules! fuzz {
    ($seeds:ident, $check:ident) => {
        libfuzzer_sys::fuzz_target!(init: $crate::sow(&$seeds()), |input: &[u8]| {
            $crate::block_on($check(input));
        });
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
            $crate::mutate(data, size, max_size, seed)
        });
    };
}

/// Adds to the corpus, which libFuzzer has yet to read.
pub fn sow(seeds: &[String]) {
    let corpus = env::var("FUZZ_CORPUS").expect("run this through scripts/fuzz");
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(format!("{corpus}/seed-{number}"), seed).unwrap();
    }
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());
    RUNTIME.block_on(future)
}

/// A golden file of the test suite `suite`.
pub fn golden<T: DeserializeOwned>(suite: &str, name: &str) -> T {
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../tests/{suite}/golden/{name}"));
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

pub fn lines(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|byte| *byte == b'\n')
}

/// The lines that hold a `T`.
pub fn each<T: DeserializeOwned>(input: &[u8]) -> impl Iterator<Item = T> {
    lines(input).filter_map(|line| serde_json::from_slice(line).ok())
}

/// Values are compared as JSON, in which a part's empty metadata is the same as none.
pub fn json(value: &impl Serialize) -> Value {
    serde_json::to_value(value).unwrap()
}

pub fn assert_round_trips<T: Serialize + DeserializeOwned + Debug>(value: &T) {
    let again: T = serde_json::from_value(json(value)).unwrap();
    assert_eq!(json(&again), json(value));
}

/// The server that `scripts/fuzz` started.
pub fn redis_url() -> String {
    format!("unix://{}", env::var("FUZZ_REDIS_SOCKET").expect("run this through scripts/fuzz"))
}

pub fn redis(commands: &redis::Pipeline) {
    static CONNECTION: LazyLock<Mutex<redis::Connection>> = LazyLock::new(|| {
        Mutex::new(redis::Client::open(redis_url()).unwrap().get_connection().unwrap())
    });
    commands.exec(&mut *CONNECTION.lock().unwrap()).unwrap();
}

pub fn empty_store() -> &'static RedisTaskStore {
    static STORE: LazyLock<RedisTaskStore> =
        LazyLock::new(|| RedisTaskStore::new(&redis_url()).unwrap());
    redis(redis::pipe().flushdb());
    &STORE
}
