use a2a_cache::a2a_cached;

#[a2a_cached(each = text)]
fn unknown(texts: Vec<String>) -> Vec<String> { texts }

#[a2a_cached(each = "texts")]
fn quoted(texts: Vec<String>) -> Vec<String> { texts }

#[a2a_cached(each = texts, skip(texts))]
fn skipped(texts: Vec<String>) -> Vec<String> { texts }

#[a2a_cached(each = texts)]
fn changed(texts: &mut [String]) -> Vec<String> { texts.to_vec() }

#[a2a_cached(each = texts)]
fn array(texts: [String; 2]) -> Vec<String> { texts.to_vec() }

#[a2a_cached(each = text)]
fn not_a_list(text: &str) -> Vec<String> { vec![text.to_string()] }

#[a2a_cached(each = texts)]
fn one_result(texts: Vec<String>) -> String { texts.concat() }

#[derive(a2a_cache::KeyPart)]
struct Doc;

#[a2a_cached(each = docs)]
fn not_clone(docs: &[Doc]) -> Vec<usize> { vec![0; docs.len()] }

fn main() {}
