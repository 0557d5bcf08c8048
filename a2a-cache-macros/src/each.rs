//! The generated body for `each`: look every item up, and hand the body those that are missing.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Block, Error, Expr, FnArg, GenericArgument, Pat, PathArguments, Result, Type};

use crate::argument::{Argument, Variable, ungrouped};
use crate::ast::{Handler, Style};
use crate::attr::Options;
use crate::expand::{Expansion, error_span, private_ident, private_ident_at};

/// The argument that holds the items.
pub(crate) struct Each<'a> {
    position: usize,
    argument: &'a Argument,
    /// As the signature has it, which is how the body knows it.
    name: &'a Ident,
    form: Form,
    /// Whether the items are references. The key then looks at what they refer to.
    holds_references: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Vec,
    BorrowedVec,
    Slice,
}

impl<'a> Each<'a> {
    pub(crate) fn find(handler: &'a Handler, options: &Options) -> Result<Option<Self>> {
        let Some(wanted) = &options.each else { return Ok(None) };
        let mut inputs = handler.item.sig.inputs.iter().enumerate();
        let found = inputs.find_map(|(position, input)| match input {
            FnArg::Typed(typed) => match &*typed.pat {
                Pat::Ident(it) if it.ident == *wanted => Some((position, &it.ident, &*typed.ty)),
                _ => None,
            },
            FnArg::Receiver(_) => None,
        });
        let Some((position, name, ty)) = found else {
            let message = format!(
                "no argument is named `{wanted}`; write the name of the `Vec` or slice of items"
            );
            return Err(Error::new(wanted.span(), message));
        };
        if let Some(skipped) = options.skip.iter().find(|skipped| *skipped == wanted) {
            let message = format!("each item of `{wanted}` is a key; remove it from `skip`");
            return Err(Error::new(skipped.span(), message));
        }
        let (form, list) = match ungrouped(ty) {
            Type::Reference(reference) if reference.mutability.is_some() => {
                let message =
                    "changes to the items would be lost on a hit; write `&[T]` or `Vec<T>`";
                return Err(Error::new_spanned(ty, message));
            }
            Type::Reference(reference) => match ungrouped(&reference.elem) {
                list @ Type::Slice(_) => (Form::Slice, list),
                list => (Form::BorrowedVec, list),
            },
            list => (Form::Vec, list),
        };
        if !may_be_a_list(list) {
            let message = "`each` needs a `Vec` or a slice; write `Vec<T>` or `&[T]`";
            return Err(Error::new_spanned(ty, message));
        }
        let holds_references = matches!(element(list).map(ungrouped), Some(Type::Reference(_)));
        let argument = &handler.arguments[position];
        Ok(Some(Self { position, argument, name, form, holds_references }))
    }

    /// Whether `expr` may use the item. A format string names it within a literal, so this goes by text.
    fn may_be_in(&self, expr: &Expr) -> bool {
        let name = self.name.to_string();
        expr.to_token_stream().to_string().contains(name.trim_start_matches("r#"))
    }
}

/// A path may be an alias of a `Vec`, which the runtime's trait bounds check.
fn may_be_a_list(ty: &Type) -> bool {
    match ty {
        Type::Path(ty) => !ty.path.is_ident("str") && !ty.path.is_ident("String"),
        other => matches!(other, Type::Slice(_) | Type::Macro(_)),
    }
}

/// The `T` of `[T]` or `Vec<T>`.
fn element(list: &Type) -> Option<&Type> {
    match list {
        Type::Slice(slice) => Some(&slice.elem),
        Type::Path(path)
            if let Some(last) = path.path.segments.last().filter(|last| last.ident == "Vec")
                && let PathArguments::AngleBracketed(generics) = &last.arguments
                && let Some(GenericArgument::Type(element)) = generics.args.first() =>
        {
            Some(element)
        }
        _ => None,
    }
}

impl Expansion<'_> {
    pub(crate) fn batch(&self, each: &Each<'_>, fingerprint: &str, body: &Block) -> TokenStream {
        let (batch, missing) = (private_ident("__batch"), private_ident("__missing"));
        let (runtime, output) = (self.runtime(), &self.output);
        let (drop_order, lookups) = (self.drop_order(), self.look_up_items(each, fingerprint));
        let body = self.body(&self.narrow(each), body);
        let wrong_length = quote!({
            #[allow(unused_imports)]
            use #runtime::{PanicsOnWrongLength as _, ReturnsWrongLength as _};
            (&::core::marker::PhantomData::<#output>).a2a_wrong_length()
        });
        let (name, items) = (each.name, private_ident("__items"));
        let [enumerate, take] = if each.form == Form::Vec {
            [
                quote!(let mut #items = ::core::iter::IntoIterator::into_iter(#name).enumerate();),
                quote!(#[allow(unused_mut, unused_variables)] let mut #name = #missing.take(&mut #items);),
            ]
        } else {
            <[TokenStream; 2]>::default()
        };
        let is_sync = self.handler.style == Style::Sync;
        let body = if is_sync { body } else { quote!(async move { #body }) };
        let body = if self.options.chunk.is_none() {
            quote!(#runtime::at_most_once(move |#missing| { #take #body }))
        } else {
            let copies = self.owned().filter(|(_, it)| it.name != *name).map(|(cfg, Variable { name, .. })| {
                    let runtime = self.runtime_at(name);
                    quote_spanned!(error_span(name)=> #(#cfg)* #[allow(unused_mut)] let mut #name = #runtime::for_chunk(&#name);)
                });
            quote!(move |#missing| { #take #(#copies)* #body })
        };
        let run = if is_sync {
            quote!(#enumerate #batch.run(#wrong_length, #body))
        } else {
            quote!(#enumerate #batch.arun(#wrong_length, #body).await)
        };
        quote! {
            #drop_order
            #[allow(unused_mut, unused_variables, clippy::used_underscore_binding)]
            let #batch = { #lookups };
            #run
        }
    }

    /// A block's statements that give a `Batch`. In `key(…)` and `tags(…)`, the name is of one item.
    fn look_up_items(&self, each: &Each<'_>, fingerprint: &str) -> TokenStream {
        let Each { position, argument, name, .. } = *each;
        let (runtime, options, output) = (self.runtime(), self.options, &self.output);
        let [batch, common, item, key, miss] =
            ["__batch", "__common", "__item", "__key", "__miss"].map(private_ident);
        let (own, shared): (Vec<_>, Vec<_>) = options.key.iter().partition(|it| each.may_be_in(it));
        let (own, shared) = (self.push_expressions(own), self.push_expressions(shared));
        let (others, position) = (self.push_arguments(Some(name)), position as u64);
        let push_item = self.push_argument(argument, name, true);
        let (imports, unpack, tags) = (self.imports(), self.unpack(), self.tags());
        let (handler, cache) = (self.identity(fingerprint), self.cache());
        let (at_output, at_name) = (self.runtime_at(output), self.runtime_at(name));
        let shape = self.shape(&quote_spanned! {error_span(output)=>
            #at_output::item_type(::core::marker::PhantomData::<#output>)
        });
        let cache_if = options.cache_if.as_ref().map(|predicate| {
            let batch = private_ident_at("__batch", predicate);
            quote_spanned!(error_span(predicate)=> #batch.cache_if(#predicate);)
        });
        let chunk = options.chunk.as_ref().map(|size| {
            let batch = private_ident_at("__batch", size);
            quote_spanned!(error_span(size)=> #batch.chunk(::core::num::NonZeroUsize::new(#size).expect("`chunk` must be above zero"));)
        });
        let borrow = (each.form == Form::Vec).then(|| quote_spanned!(error_span(name)=> &));
        let items = quote_spanned!(error_span(name)=> #at_name::ItemList::items(#borrow #name));
        let one = if each.holds_references { quote!(&**#item) } else { quote!(#item) };
        quote! {
            #imports
            #unpack
            let mut #batch = #runtime::Batch::new(#shape);
            #cache_if
            #chunk
            let #common = |#key: &mut #runtime::KeyWriter| { #key.push(&#position); #others #shared };
            let #common = #runtime::CommonParts::new(&#common);
            for #item in #items {
                let #name = #one;
                let #key = |#key: &mut #runtime::KeyWriter| { #key.push_common(&#common); #push_item #own };
                #batch.push(#runtime::lookup(#handler, #cache, #batch.shape(), &#key), |#miss| { #tags });
            }
            #batch
        }
    }

    /// Declares a borrowed argument again, with only the missing items.
    fn narrow(&self, each: &Each<'_>) -> TokenStream {
        let (name, runtime) = (each.name, self.runtime_at(each.name));
        let (missing, kept) = (private_ident("__missing"), private_ident("__kept"));
        let clones = quote_spanned!(error_span(name)=> #runtime::clone_missing(#name, #missing));
        let (kept_items, argument) = match each.form {
            Form::Vec => return TokenStream::new(),
            Form::BorrowedVec => (clones, quote!(&#kept)),
            Form::Slice => (clones, quote!(#kept.as_slice())),
        };
        quote! {
            #[allow(clippy::used_underscore_binding)]
            let #kept = #kept_items;
            #[allow(unused_mut, unused_variables)]
            let mut #name = #argument;
        }
    }
}
