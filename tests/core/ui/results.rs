use a2a_cache::a2a_cached;

struct Plan;

#[a2a_cached]
fn plain() -> Plan {
    Plan
}

#[a2a_cached]
async fn fallible() -> Result<Plan, std::io::Error> {
    Ok(Plan)
}

#[a2a_cached]
fn borrowed(text: &str) -> Option<&str> {
    Some(text)
}

#[a2a_cached]
fn opaque() -> impl std::fmt::Display {
    1
}

type Later = std::pin::Pin<Box<dyn Future<Output = u8>>>;

#[a2a_cached]
fn aliased_future() -> Later {
    Box::pin(async { 1 })
}

fn main() {}
