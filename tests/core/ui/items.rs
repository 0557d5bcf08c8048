use a2a_cache::a2a_cached;

#[a2a_cached]
const fn constant() {}

#[a2a_cached]
struct NotAFunction;

trait Agent {
    #[a2a_cached]
    fn no_body(&self);
}

fn main() {}
