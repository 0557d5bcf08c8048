//! `#[a2a_cached]`, `#[a2a_invalidates]` and `#[derive(KeyPart)]`. Depend on `a2a-cache`, which exports and documents them.

mod argument;
mod ast;
mod attr;
mod attribute;
mod duration;
mod each;
mod expand;
mod fingerprint;
mod invalidates;
mod key_part;
mod predicate;
mod stream;
mod valid;

use proc_macro::TokenStream;

/// Caches the results of a sync or async handler.
#[proc_macro_attribute]
pub fn a2a_cached(options: TokenStream, item: TokenStream) -> TokenStream {
    attribute::attribute(options.into(), &item.into()).into()
}

/// Invalidates tags whenever a function ends.
#[proc_macro_attribute]
pub fn a2a_invalidates(options: TokenStream, item: TokenStream) -> TokenStream {
    invalidates::attribute(options.into(), &item.into()).into()
}

/// Lets a type be in a cache key.
#[proc_macro_derive(KeyPart, attributes(key))]
pub fn key_part(item: TokenStream) -> TokenStream {
    key_part::derive(item.into()).into()
}
