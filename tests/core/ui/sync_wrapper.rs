#[a2a_cache::a2a_cached]
async fn handler() {}

fn main() {
    let _future = a2a_cache::refresh(handler);
}
