//! JSON that is the same for equal values, whatever order their hash maps and sets are in.
//!
//! Serde does not say whether a map's order means anything, so the value is read back several times.
//! An order that survives each reading is kept, as a list's or an `IndexMap`'s does. One that does not
//! could never reach a reader, and is sorted. This works for any hasher, and through `flatten`.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Result;
use serde_json::value::RawValue;

use super::known::is_known;
use super::{Codec, ErasedValue};
use crate::util::members::Members;
use crate::util::whitespace;

/// A hash map of two entries keeps its order through about half of all readings.
const READINGS: usize = 32;

pub(crate) fn stable_json(value: &dyn ErasedValue, codec: Codec) -> Result<Box<RawValue>> {
    let (json, name) = (value.to_json()?, (codec.type_name)());
    // Text and embeddings are large, and have nothing to sort.
    if is_known(name) && !name.contains("Set") && !json.get().contains('{') {
        return Ok(json);
    }
    let read_back = |_| (codec.from_json)(json.get())?.to_json();
    let copies = (0..READINGS).map(read_back).collect::<Result<Vec<_>>>()?;
    RawValue::from_string(stabilize(&json, &copies.iter().map(|copy| &**copy).collect::<Vec<_>>())?)
}

/// Rewrites `json` without white space, and sorts each part that a copy has in another order.
fn stabilize(json: &RawValue, copies: &[&RawValue]) -> Result<String> {
    if copies.iter().all(|copy| copy.get() == json.get()) {
        return Ok(whitespace::compact(json.get()));
    }
    match json.get().as_bytes().first() {
        Some(b'{') => Ok(format!("{{{}}}", members(json, copies)?.join(","))),
        Some(b'[') => Ok(format!("[{}]", items(json, copies)?.join(","))),
        _ => Ok(json.get().to_owned()),
    }
}

fn members(object: &RawValue, copies: &[&RawValue]) -> Result<Vec<String>> {
    let Members::<&RawValue>(mut members) = serde_json::from_str(object.get())?;
    let copies: Vec<Members<&RawValue>> = parse_all(copies)?;
    if copies.iter().any(|copy| copy.0.iter().map(|it| &it.0).ne(members.iter().map(|it| &it.0))) {
        members.sort_by(|a, b| a.0.cmp(&b.0));
    }
    let copies: Vec<HashMap<_, _>> =
        copies.into_iter().map(|it| it.0.into_iter().collect()).collect();
    let member = |(name, value): &(String, &RawValue)| {
        let copies: Vec<_> = copies.iter().filter_map(|copy| copy.get(name).copied()).collect();
        Ok(format!("{}:{}", serde_json::to_string(name)?, stabilize(value, &copies)?))
    };
    members.iter().map(member).collect()
}

fn items(array: &RawValue, copies: &[&RawValue]) -> Result<Vec<String>> {
    fn sorted<'a>(items: &[&'a RawValue]) -> Vec<&'a str> {
        let mut texts: Vec<_> = items.iter().map(|item| item.get()).collect();
        texts.sort_unstable();
        texts
    }

    let items: Vec<&RawValue> = serde_json::from_str(array.get())?;
    let copies: Vec<Vec<&RawValue>> = parse_all(copies)?;
    // The copies of a set differ only in its order, since its items can't hold hash maps or sets.
    let set = sorted(&items);
    if copies.iter().all(|copy| sorted(copy) == set) {
        return Ok(set.into_iter().map(str::to_owned).collect());
    }
    let copies_of =
        |index| -> Vec<_> { copies.iter().filter_map(|copy| copy.get(index).copied()).collect() };
    items.iter().enumerate().map(|(index, item)| stabilize(item, &copies_of(index))).collect()
}

fn parse_all<'a, T: Deserialize<'a>>(copies: &[&'a RawValue]) -> Result<Vec<T>> {
    copies.iter().map(|copy| serde_json::from_str(copy.get())).collect()
}
