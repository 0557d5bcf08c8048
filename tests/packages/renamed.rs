//! A user's crate that renames ours and also has the official client. `scripts/packages` builds it.

use memo::{CacheManager, KeyPart, a2a_cached};

#[derive(KeyPart)]
#[key(crate = memo)]
struct Number(u32);

#[a2a_cached(crate = memo)]
fn double(n: Number) -> u32 {
    n.0 * 2
}

#[a2a_cached(crate = memo)]
async fn triple(n: u32) -> u32 {
    n * 3
}

fn main() {
    let _both_clients: Option<(memo::client::A2aHttpClient, a2a_client::A2AClientFactory)> = None;
    for _ in 0..2 {
        assert_eq!((double(Number(2)), pollster::block_on(triple(2))), (4, 6));
    }
    let stats = CacheManager::current().stats().agent("default");
    assert_eq!((stats.misses, stats.memory_hits), (2, 2));
}
