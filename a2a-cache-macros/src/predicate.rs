//! The expression given to `cache_if`.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Expr, Pat};

use crate::attr::ungroup;

/// Whether the predicate compiles without being told its argument's type. A named function does,
/// and so does a closure that writes the type in full.
pub(crate) fn has_own_type(predicate: &Expr) -> bool {
    match ungroup(predicate.clone()) {
        Expr::Path(_) => true,
        Expr::Closure(closure) => matches!(
            closure.inputs.first(),
            Some(Pat::Type(input)) if !needs_inference(input.ty.to_token_stream())
        ),
        _ => false,
    }
}

/// Whether a type has a `_`, or a macro call that could expand to one.
fn needs_inference(ty: TokenStream) -> bool {
    ty.into_iter().any(|token| match token {
        TokenTree::Group(group) => needs_inference(group.stream()),
        TokenTree::Ident(name) => name == "_",
        TokenTree::Punct(punct) => punct.as_char() == '!',
        TokenTree::Literal(_) => false,
    })
}
