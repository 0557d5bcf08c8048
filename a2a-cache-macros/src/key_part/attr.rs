//! The options inside `#[key(…)]`.

use syn::parse::Parse;
use syn::{Attribute, ExprPath, Path, Result, parse_quote};

/// How a field enters the key.
pub(super) enum Treatment {
    Whole,
    Skip,
    With(ExprPath),
    BySerde,
}

fn ours(attrs: &[Attribute]) -> impl Iterator<Item = &Attribute> {
    attrs.iter().filter(|attr| attr.path().is_ident("key"))
}

pub(super) fn of_field(attrs: &[Attribute]) -> Result<Treatment> {
    const USAGE: &str = "write one of `skip`, `with = path::to::function` or `by_serde`";
    let mut found = None;
    for attr in ours(attrs) {
        attr.parse_nested_meta(|meta| {
            let treatment = match meta.path.get_ident().map(ToString::to_string).as_deref() {
                _ if found.is_some() => None,
                Some("skip") => Some(Treatment::Skip),
                Some("by_serde") => Some(Treatment::BySerde),
                Some("with") => meta.value().and_then(ExprPath::parse).ok().map(Treatment::With),
                _ => None,
            };
            found = Some(treatment.ok_or_else(|| syn::Error::new_spanned(&meta.path, USAGE))?);
            Ok(())
        })?;
    }
    Ok(found.unwrap_or(Treatment::Whole))
}

/// The path to the crate `a2a_cache`.
pub(super) fn of_type(attrs: &[Attribute]) -> Result<Path> {
    let mut krate = parse_quote!(::a2a_cache);
    for attr in ours(attrs) {
        attr.parse_nested_meta(|meta| {
            if !meta.path.is_ident("crate") {
                return Err(meta.error("a type takes only `crate = path`; put this on a field"));
            }
            krate = meta.value()?.parse()?;
            Ok(())
        })?;
    }
    Ok(krate)
}

pub(super) fn of_variant(attrs: &[Attribute]) -> Result<()> {
    let message = "a variant is always in the key; put this on its fields";
    ours(attrs).next().map_or(Ok(()), |attr| Err(syn::Error::new_spanned(attr, message)))
}
