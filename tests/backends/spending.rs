//! Spending, across managers.

#![allow(clippy::float_cmp, reason = "the amounts here are exact in binary")]

use a2a_cache::{a2a_cached, spent};

use crate::{Store, on_both};

on_both!(another_manager_counts_each_item_s_share_as_saved);

#[a2a_cached(each = texts)]
fn embed(texts: &[&str]) -> Vec<usize> {
    spent("tokens", 100.0);
    texts.iter().map(|text| text.len()).collect()
}

fn another_manager_counts_each_item_s_share_as_saved(store: &Store) {
    let (payer, reader) = (store.cache(), store.cache());
    payer.scope(|| embed(&["a", "b", "c", "d"]));
    for _ in 0..2 {
        reader.scope(|| embed(&["b"]));
    }
    let (payer, reader) = (payer.stats().total(), reader.stats().total());
    assert_eq!([payer.spent("tokens"), payer.saved("tokens")], [100.0, 0.0]);
    assert_eq!([reader.spent("tokens"), reader.saved("tokens")], [0.0, 50.0]);
}
