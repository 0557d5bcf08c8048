//! An agent for tests to steer.

fn main() {
    a2a_cache_tests::replica::serve();
}
