use std::time::Duration;

use a2a_cache::a2a_cached;

#[derive(serde::Serialize)]
struct Llm {
    ttl: Duration,
}

struct Connection;

#[a2a_cached]
fn argument(_llm: &Llm, _query: &str) {}

#[a2a_cached(skip(llm), key(llm))]
async fn expression(llm: &Llm) {}

#[a2a_cached]
fn generic(_text: impl Into<String>) {}

#[a2a_cached(by_serde(_connection))]
fn not_serialize(_connection: &Connection) {}

#[a2a_cached(by_serde(lmm))]
fn misspelled(_llm: &Llm) {}

#[a2a_cached(skip(_llm), by_serde(_llm))]
fn both(_llm: &Llm) {}

#[a2a_cached(tags(id))]
fn tag(id: u64) {}

impl Llm {
    #[a2a_cached]
    fn receiver(&self) {}

    #[a2a_cached(skip(self), ttl = self.ttl)]
    fn own_ttl(&self) {}

    #[a2a_cached(skip(self), version = _model)]
    fn own_version(&self, _model: &str) {}
}

fn main() {
    let adapter = a2a_cache::A2aCacheAdapter::new(&Default::default(), "executor");
    adapter.process(drop::<Connection>, Connection);
}
