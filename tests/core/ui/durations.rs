use std::time::Duration;

use a2a_cache::a2a_cached;

const SECONDS: u64 = 600;
const TEXT: &str = "10m";

#[a2a_cached(ttl = "10")]
fn no_unit() {}

#[a2a_cached(stale_if_error = "1h 30")]
fn no_last_unit() {}

#[a2a_cached(stale_while_revalidate = 1.5)]
fn fraction() {}

#[a2a_cached(ttl = "0s")]
fn zero() {}

#[a2a_cached(ttl = SECONDS)]
fn number_constant() {}

#[a2a_cached(ttl = 10 * 60)]
fn arithmetic() {}

#[a2a_cached(stale_if_error = TEXT)]
async fn text_constant() {}

#[a2a_cached(ttl = ttl)]
fn argument(ttl: Duration) {}

fn main() {}
