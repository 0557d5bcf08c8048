use a2a_cache::a2a_invalidates;

#[a2a_invalidates]
fn no_tags() {}

#[a2a_invalidates("order", ttl = "1m")]
fn unknown_option() {}

#[a2a_invalidates("order")]
fn returns_a_future() -> impl Future<Output = ()> {
    std::future::ready(())
}

#[a2a_invalidates(id)]
fn not_a_tag(id: u64) {}

fn main() {}
