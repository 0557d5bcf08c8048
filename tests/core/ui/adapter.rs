fn parse(text: &str) -> std::io::Result<usize> {
    Ok(text.len())
}

fn main() {
    let adapter = a2a_cache::A2aCacheAdapter::new(&Default::default(), "executor");
    let _ = adapter.process(parse, "");
}
