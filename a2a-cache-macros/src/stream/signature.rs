//! What a signature shows of its stream: its items, and whether it borrows.

use proc_macro2::{Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Error, FnArg, GenericArgument, ItemFn, Pat, PathArguments, Result, Signature, Type,
    TypeImplTrait, TypeParamBound,
};

use crate::argument::ungrouped;

/// The `impl Stream` in a handler's output.
pub(crate) struct Opaque {
    pub item: Type,
    /// Whether it is inside a `Result`.
    pub is_nested: bool,
    pub is_send: bool,
    /// Whether its bounds say that it borrows nothing.
    pub is_static: bool,
}

impl Opaque {
    /// `None` if the output can be named.
    pub(crate) fn find(output: &Type) -> Result<Option<Self>> {
        struct Search(Option<TypeImplTrait>);

        impl VisitMut for Search {
            fn visit_type_impl_trait_mut(&mut self, found: &mut TypeImplTrait) {
                self.0.get_or_insert_with(|| found.clone());
            }
        }

        let mut search = Search(None);
        search.visit_type_mut(&mut output.clone());
        let Some(found) = search.0 else { return Ok(None) };
        let item = found.bounds.iter().find_map(item_of).ok_or_else(|| {
            Error::new_spanned(&found, "write the stream's type as `impl Stream<Item = …>`")
        })?;
        let is_send = found.bounds.iter().any(|bound| {
            matches!(bound, TypeParamBound::Trait(bound)
                if bound.path.segments.last().is_some_and(|last| last.ident == "Send"))
        });
        let is_static = found.bounds.iter().any(|bound| match bound {
            TypeParamBound::Lifetime(lifetime) => lifetime.ident == "static",
            TypeParamBound::PreciseCapture(captures) => captures.params.is_empty(),
            _ => false,
        });
        let is_nested = !matches!(ungrouped(output), Type::ImplTrait(_));
        Ok(Some(Self { item, is_nested, is_send, is_static }))
    }
}

fn item_of(bound: &TypeParamBound) -> Option<Type> {
    let TypeParamBound::Trait(bound) = bound else { return None };
    let PathArguments::AngleBracketed(generics) = &bound.path.segments.last()?.arguments else {
        return None;
    };
    generics.args.iter().find_map(|argument| match argument {
        GenericArgument::AssocType(item) if item.ident == "Item" => Some(item.ty.clone()),
        _ => None,
    })
}

/// Whether `ty` is written as a stream. An alias of one can't be told from any other name.
pub(crate) fn names_a_stream(ty: &Type) -> bool {
    struct Search(bool);

    impl VisitMut for Search {
        fn visit_path_segment_mut(&mut self, segment: &mut syn::PathSegment) {
            let has_arguments = !segment.arguments.is_none();
            let names = ["BoxStream", "LocalBoxStream"];
            self.0 |= has_arguments && names.iter().any(|name| segment.ident == name);
            visit_mut::visit_path_segment_mut(self, segment);
        }

        fn visit_type_param_bound_mut(&mut self, bound: &mut TypeParamBound) {
            self.0 |= matches!(bound, TypeParamBound::Trait(bound)
                if bound.path.segments.last().is_some_and(|last| last.ident == "Stream"));
            visit_mut::visit_type_param_bound_mut(self, bound);
        }
    }

    let mut search = Search(false);
    search.visit_type_mut(&mut ty.clone());
    search.0
}

/// Whether `ty` is written as a boxed stream. Any other name may stand for a `Result`.
pub(crate) fn is_a_box(ty: &Type) -> bool {
    let Type::Path(path) = ungrouped(ty) else { return false };
    path.path.segments.last().is_some_and(|last| {
        ["Pin", "Box", "BoxStream", "LocalBoxStream"].iter().any(|name| last.ident == name)
    })
}

/// Whether `ty` has a reference or a lifetime that is not `'static`.
pub(crate) fn borrows(ty: &Type) -> bool {
    struct Search(bool);

    impl VisitMut for Search {
        fn visit_lifetime_mut(&mut self, lifetime: &mut syn::Lifetime) {
            self.0 |= lifetime.ident != "static";
        }

        fn visit_type_reference_mut(&mut self, reference: &mut syn::TypeReference) {
            self.0 |= reference.lifetime.is_none();
            visit_mut::visit_type_reference_mut(self, reference);
        }
    }

    let mut search = Search(false);
    search.visit_type_mut(&mut ty.clone());
    search.0
}

/// The arguments of type `&str`, if all the others are owned and none is generic. With copies of
/// these, the body can run after the call has returned.
pub(crate) fn borrowed_texts(signature: &Signature) -> Option<Vec<Ident>> {
    let mut texts = Vec::new();
    for input in &signature.inputs {
        let FnArg::Typed(argument) = input else { return None };
        match (ungrouped(&argument.ty), &*argument.pat) {
            (ty, _) if mentions(ty.to_token_stream(), &["Self", "impl"]) => return None,
            (ty, _) if !borrows(ty) => {}
            (Type::Reference(text), Pat::Ident(name))
                if text.mutability.is_none()
                    && text.elem.to_token_stream().to_string() == "str"
                    && argument.attrs.is_empty()
                    && name.mutability.is_none()
                    && name.by_ref.is_none() =>
            {
                texts.push(name.ident.clone());
            }
            _ => return None,
        }
    }
    signature.generics.params.is_empty().then_some(texts)
}

/// The names of the arguments, if a copy of the function can stand inside it and be called with them.
pub(crate) fn plain_arguments(item: &ItemFn) -> Option<Vec<Ident>> {
    if !item.sig.generics.params.is_empty()
        || mentions(item.sig.to_token_stream(), &["Self", "self"])
        || mentions(item.block.to_token_stream(), &["Self"])
    {
        return None;
    }
    let name = |input: &FnArg| match input {
        FnArg::Typed(argument)
            if argument.attrs.is_empty()
                && let Pat::Ident(name) = &*argument.pat
                && name.by_ref.is_none() =>
        {
            Some(name.ident.clone())
        }
        _ => None,
    };
    item.sig.inputs.iter().map(name).collect()
}

fn mentions(tokens: TokenStream, words: &[&str]) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Group(group) => mentions(group.stream(), words),
        TokenTree::Ident(name) => words.iter().any(|word| name == word),
        _ => false,
    })
}
