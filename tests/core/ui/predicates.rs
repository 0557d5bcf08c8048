use a2a_cache::a2a_cached;

fn has_steps(plan: &[String]) -> bool {
    !plan.is_empty()
}

#[a2a_cached(cache_if = has_steps)]
fn function() -> Result<Vec<String>, ()> {
    Ok(Vec::new())
}

#[a2a_cached(cache_if = |plan: &String| !plan.is_empty())]
async fn typed_closure() -> Result<String, ()> {
    Ok(String::new())
}

#[a2a_cached(cache_if = |plan| plan.0)]
fn inferred_closure() -> Result<(bool, u8), ()> {
    Ok((true, 1))
}

fn main() {}
