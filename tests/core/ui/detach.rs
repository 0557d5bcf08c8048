use a2a_cache::a2a_cached;

#[a2a_cached(detach)]
fn sync(text: String) -> String { text }

#[a2a_cached(detach)]
async fn borrows(text: &str) -> String { text.into() }

#[a2a_cached(ttl = "1h", refresh_ahead = "1m")]
async fn attached(text: String) -> String { text }

#[a2a_cached(detach, ttl = "1h", soft_timeout = "1s")]
async fn nothing_stale(text: String) -> String { text }

#[a2a_cached(chunk = 10)]
fn no_batch(text: String) -> String { text }

#[a2a_cached(complete_if = |_| true)]
fn no_stream(text: String) -> String { text }

fn main() {}
