use a2a_cache::a2a_cached;

struct Llm;

#[a2a_cached]
fn argument(_llm: &Llm, _query: &str) {}

#[a2a_cached(skip(llm), key(llm))]
async fn expression(llm: &Llm) {}

#[a2a_cached(tags(id))]
fn tag(id: u64) {}

impl Llm {
    #[a2a_cached]
    fn receiver(&self) {}
}

fn main() {}
