//! A user's crate, which `scripts/packages` builds against a git URL.

use a2a_cache::{CacheManager, a2a_cached};

#[a2a_cached]
fn double(n: u32) -> u32 {
    n * 2
}

#[a2a_cached]
async fn triple(n: u32) -> u32 {
    n * 3
}

fn main() {
    for _ in 0..2 {
        assert_eq!((double(2), pollster::block_on(triple(2))), (4, 6));
    }
    let stats = CacheManager::current().stats().agent("default");
    assert_eq!((stats.misses, stats.memory_hits), (2, 2));
}
