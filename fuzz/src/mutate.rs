//! Mutation that mostly keeps a line valid JSON, so that inputs get past the parser.

use std::sync::LazyLock;

use fastrand::Rng;
use libfuzzer_sys::fuzzer_mutate;
use serde_json::{Value, json};

static WORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let entries = include_str!("../dictionary").lines().filter(|line| line.starts_with('"'));
    entries.map(|entry| entry.trim_matches('"').replace(r"\x00", "\0")).collect()
});

pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    match mutate_line(&data[..size], &mut Rng::with_seed(seed.into())) {
        Some(new) if new.len() <= max_size => {
            data[..new.len()].copy_from_slice(&new);
            new.len()
        }
        _ => fuzzer_mutate(data, size, max_size),
    }
}

fn mutate_line(input: &[u8], rng: &mut Rng) -> Option<Vec<u8>> {
    let mut lines: Vec<_> = crate::lines(input).map(<[u8]>::to_vec).collect();
    let at = rng.usize(..lines.len());
    match (rng.u8(..10), serde_json::from_slice(&lines[at])) {
        (0 | 1, _) => return None,
        (2, _) => lines.insert(rng.usize(..=lines.len()), lines[at].clone()),
        (3, _) | (_, Err(_)) => lines[at] = mutate_bytes(&lines[at]),
        (_, Ok(mut root)) => {
            let new = new_value(&mut root, rng);
            change(pick(&mut root, rng), new, rng);
            lines[at] = root.to_string().into();
        }
    }
    Some(lines.join(&b'\n'))
}

fn mutate_bytes(old: &[u8]) -> Vec<u8> {
    let mut bytes = [old, &[0; 32]].concat();
    let room = bytes.len();
    let size = fuzzer_mutate(&mut bytes, old.len().max(1), room);
    bytes.truncate(size);
    bytes
}

fn children(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    }
}

/// The values in `value`, itself included. A long chain of arrays must not outweigh the rest.
fn weight(value: &mut Value) -> usize {
    let own = usize::from(!value[0].is_array());
    own + children(value).into_iter().map(weight).sum::<usize>()
}

/// A value within `value`, where a deep one is as likely as any other.
fn pick<'a>(value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let mut left = rng.usize(..weight(value));
    let chosen = children(value).into_iter().map(weight).position(|weight| {
        let is_chosen = left < weight;
        left = left.saturating_sub(weight);
        is_chosen
    });
    match chosen {
        Some(at) => pick(children(value).swap_remove(at), rng),
        None => value,
    }
}

fn word(rng: &mut Rng) -> String {
    WORDS[rng.usize(..WORDS.len())].clone()
}

fn new_value(root: &mut Value, rng: &mut Rng) -> Value {
    match rng.u8(..32) {
        0..10 => pick(root, rng).clone(),
        10..18 => word(rng).into(),
        18..21 => json!({word(rng): word(rng)}),
        21..24 => rng.u8(..10).into(),
        // Around the depth at which `serde_json` gives up.
        24 => (0..rng.u8(110..128)).fold(json!(0), |inner, _| Value::Array(vec![inner])),
        _ => {
            let edges = json!([
                null,
                true,
                false,
                "",
                [],
                {},
                -1,
                -0.0,
                0.5,
                256,
                1e300,
                i64::MAX,
                i64::MIN,
                u64::MAX
            ]);
            rng.choice(edges.as_array().unwrap()).unwrap().clone()
        }
    }
}

fn change(value: &mut Value, new: Value, rng: &mut Rng) {
    match (value, rng.u8(..4)) {
        (Value::Object(fields), 0) => fields.retain(|_, _| rng.u8(..4) > 0),
        (Value::Object(fields), 1 | 2) => _ = fields.insert(word(rng), new),
        (Value::Array(items), 0) => items.retain(|_| rng.bool()),
        (Value::Array(items), 1) => items.extend_from_within(..),
        (Value::Array(items), 2) => items.push(new),
        (Value::String(text), 0 | 1) => {
            *text = String::from_utf8_lossy(&mutate_bytes(text.as_bytes())).into();
        }
        (value, _) => *value = new,
    }
}
