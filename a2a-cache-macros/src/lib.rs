//! The `#[a2a_cached]` attribute. Depend on `a2a-cache`, which exports and documents it.

mod argument;
mod ast;
mod attr;
mod duration;
mod each;
mod expand;
mod fingerprint;
mod predicate;
mod stream;
mod valid;

use proc_macro::TokenStream;

/// Caches the results of a sync or async handler.
#[proc_macro_attribute]
pub fn a2a_cached(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::attribute(options.into(), &item.into()).into()
}
