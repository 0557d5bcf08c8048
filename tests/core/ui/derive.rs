use std::any::Any;
use std::sync::Arc;

use a2a_cache::{KeyPart, a2a_cached};

#[derive(KeyPart, serde::Serialize)]
struct Ask {
    question: String,
    #[serde(skip)]
    auth: Arc<dyn Any>,
}

#[derive(KeyPart)]
struct Unknown(#[key(ignore)] u8);

#[derive(KeyPart)]
struct Twice(#[key(skip, by_serde)] u8);

#[derive(KeyPart)]
struct Quoted(#[key(with = "lowercase")] u8);

#[derive(KeyPart)]
#[key(skip)]
struct OnTheType;

#[derive(KeyPart)]
enum OnAVariant {
    #[key(skip)]
    One,
}

#[derive(KeyPart)]
union Either {
    whole: u32,
    float: f32,
}

#[a2a_cached]
fn adds_no_error(_ask: Ask, _unknown: Unknown, _either: Either) {}

fn main() {}
