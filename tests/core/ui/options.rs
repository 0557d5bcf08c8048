use a2a_cache::a2a_cached;

#[a2a_cached(agent = "planner")]
fn unknown() {}

#[a2a_cached(ttl = "10 parsecs")]
fn bad_ttl() {}

#[a2a_cached(ttl = 600)]
fn number_ttl() {}

#[a2a_cached(stale_if_error = "never")]
fn endless_stale() {}

#[a2a_cached(ttl = "1m", ttl = "2m")]
fn twice() {}

#[a2a_cached(skip = "n")]
fn not_a_list(n: u8) -> u8 {
    n
}

#[a2a_cached(skip(n.field))]
fn not_a_name(n: u8) -> u8 {
    n
}

#[a2a_cached(cache_if = "is_good")]
fn quoted() {}

#[a2a_cached(agent_id = "")]
fn nameless() {}

#[a2a_cached(skip(lm))]
fn unknown_skip(llm: u8, query: u8) -> u8 {
    llm + query
}

pub fn callers_add_no_errors() {
    unknown();
    unknown_skip(1, 2);
}

fn main() {}
