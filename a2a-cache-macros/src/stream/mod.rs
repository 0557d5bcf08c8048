//! The generated body of a handler with the option `stream`.
//!
//! The compiler can't be asked whether a type is `'static`, so the signature decides that. Whether the
//! stream is `Send`, and what its error type allows, is left to the runtime's probes.

mod signature;

use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Block, ItemFn, Result};

use self::signature::Opaque;
pub(crate) use self::signature::{borrows, names_a_stream};
use crate::ast::Style;
use crate::expand::{Expansion, error_span, private_ident, private_ident_at};

pub(crate) struct StreamHandler<'a> {
    expansion: &'a Expansion<'a>,
    opaque: Option<Opaque>,
    /// Whether the stream borrows nothing from the caller.
    is_static: bool,
    /// The `&str` arguments to copy, if the body runs only when the stream is polled.
    deferred: Option<Vec<Ident>>,
    /// A copy of the function, and its arguments. The compiler can tell whether an `impl Stream` is
    /// `Send` only if another function returns it.
    inner: Option<(ItemFn, Vec<Ident>)>,
    /// Whether the stream may borrow the copies, and so has to own them.
    owns_texts: bool,
}

impl<'a> StreamHandler<'a> {
    /// `original` is the function as the user wrote it.
    pub(crate) fn new(expansion: &'a Expansion<'a>, original: &ItemFn) -> Result<Self> {
        let handler = expansion.handler;
        let opaque = Opaque::find(&handler.output)?;
        let texts = signature::borrowed_texts(&original.sig);
        let is_static = match &opaque {
            Some(opaque) => opaque.is_static || texts.as_ref().is_some_and(Vec::is_empty),
            None => !signature::borrows(&handler.output),
        };
        let is_bare_stream = handler.style == Style::Sync
            && opaque
                .as_ref()
                .map_or_else(|| signature::is_a_box(&handler.output), |opaque| !opaque.is_nested);
        let can_own_texts = is_bare_stream && !is_static && texts.is_some() && opaque.is_some();
        let needs_inner = handler.style != Style::AsyncBlock
            && (can_own_texts || is_static && opaque.as_ref().is_some_and(|it| !it.is_send));
        let inner = signature::plain_arguments(original).filter(|_| needs_inner).map(|arguments| {
            let mut copy = original.clone();
            (copy.attrs, copy.vis) = (Vec::new(), syn::Visibility::Inherited);
            copy.sig.ident = private_ident("__a2a_body");
            (copy, arguments)
        });
        let owns_texts = can_own_texts && inner.is_some();
        let is_static = is_static || owns_texts;
        let deferred = texts.filter(|_| is_bare_stream && is_static);
        Ok(Self { expansion, opaque, is_static, deferred, inner, owns_texts })
    }

    pub(crate) fn expand(&self, fingerprint: &str, body: &Block) -> TokenStream {
        let (expansion, runtime) = (self.expansion, self.expansion.runtime());
        let [returns, kind, items, lookup, miss, call, opened] =
            ["returns", "kind", "items", "lookup", "miss", "call", "opened"]
                .map(|name| private_ident(&format!("__{name}")));
        let (types, items_expr, sharing) = (self.types(), self.items(), self.sharing());
        let find = expansion.find(fingerprint, &quote!(#items.shape));
        let (unpack, drop_order) = (expansion.unpack(), expansion.drop_order());
        let (options, open) = (expansion.miss_options(), self.open(body));
        let inner = self.inner.as_ref().map(|(copy, _)| copy);
        let boxed = self.opaque.is_none().then(|| {
            let output = &expansion.handler.output;
            let (runtime, stream_at_output) =
                (expansion.runtime_at(output), private_ident_at("__stream", output));
            quote_spanned!(error_span(output)=> let #opened = #runtime::stream::boxed(#stream_at_output, #opened);)
        });
        let imports = expansion.imports();
        quote! {
            #drop_order
            #imports
            #[allow(unused_imports)]
            use #runtime::stream::{
                ErrorClones as _, ErrorConverts as _, ErrorDoesNotClone as _, ErrorDoesNotConvert as _,
                HoldsValue as _, IsNotSend as _, IsSend as _,
            };
            #inner
            #types
            #[allow(unused_mut, clippy::used_underscore_binding)]
            let #call = {
                let #items = #items_expr;
                #unpack
                let mut #lookup = #find;
                if let #runtime::Lookup::Miss(#miss) = &mut #lookup {
                    #options
                }
                #runtime::stream::StreamCall::new(#lookup, #items, #sharing.sharing())
            };
            #[allow(clippy::used_underscore_binding)]
            let #opened = #open;
            #boxed
            #runtime::stream::Opens::join(&#kind, #returns, #opened)
        }
    }

    /// Declares the types of the result, its stream and its items, and the result's kind.
    fn types(&self) -> TokenStream {
        let (runtime, output) = (self.expansion.runtime(), &self.expansion.output);
        let [returns, kind, stream, item] =
            ["__returns", "__kind", "__stream", "__item"].map(private_ident);
        let returns_expr = if let Some((copy, arguments)) = &self.inner {
            let name = &copy.sig.ident;
            let any = arguments.iter().map(|_| quote!(#runtime::stream::any()));
            let of = if copy.sig.asyncness.is_some() { quote!(output_of) } else { quote!(type_of) };
            quote!(#runtime::stream::#of(|| #name(#(#any),*)))
        } else {
            quote!(::core::marker::PhantomData::<#output>)
        };
        let (kind_expr, item_expr) = if let Some(Opaque { item, is_nested, .. }) = &self.opaque {
            let kind = if *is_nested { quote!(Fallible) } else { quote!(Plain) };
            (quote!(#runtime::#kind), quote!(::core::marker::PhantomData::<#item>))
        } else {
            let (runtime, stream) =
                (self.expansion.runtime_at(output), private_ident_at("__stream", output));
            let item = quote_spanned!(error_span(output)=> #runtime::stream::item_type(#stream));
            (quote!((&#returns).a2a_kind()), item)
        };
        quote! {
            let #returns = #returns_expr;
            let #kind = #kind_expr;
            let #stream = #runtime::stream::Opens::stream_type(&#kind, #returns);
            let #item = #item_expr;
        }
    }

    /// An expression of type `Items`.
    fn items(&self) -> TokenStream {
        let [item, kind, items] = ["__item", "__item_kind", "__items"].map(private_ident);
        let shape = self.expansion.shape(&quote!(#kind.list_type(#item)));
        let complete_if = self.expansion.options.complete_if.iter();
        quote!({
            let #kind = (&#item).a2a_kind();
            let #items = #kind.items(#item, #shape) #(.complete_if(#complete_if))*;
            let #items = (&#items).a2a_cloning();
            (&#items).a2a_converting()
        })
    }

    /// `Shareable` or `Unshareable`.
    fn sharing(&self) -> TokenStream {
        let runtime = self.expansion.runtime();
        let [stream, item] = ["__stream", "__item"].map(private_ident);
        match &self.opaque {
            _ if !self.is_static => quote!(#runtime::stream::Unshareable),
            Some(opaque) if opaque.is_send => {
                quote!((&(::core::marker::PhantomData::<()>, #item)).a2a_shareable())
            }
            Some(_) if self.inner.is_none() => quote!(#runtime::stream::Unshareable),
            _ => quote!((&(#stream, #item)).a2a_shareable()),
        }
    }

    /// An expression for the caller's stream, or the error of opening it.
    fn open(&self, body: &Block) -> TokenStream {
        let (runtime, style) = (self.expansion.runtime(), self.expansion.handler.style);
        let [call, kind, returns, outlet] =
            ["__call", "__kind", "__returns", "__outlet"].map(private_ident);
        let body = match &self.inner {
            Some((copy, arguments)) => {
                let name = &copy.sig.ident;
                let wait = copy.sig.asyncness.map(|_| quote!(.await));
                quote!(#name(#(#arguments),*) #wait)
            }
            None => self.expansion.body(&TokenStream::new(), body),
        };
        let Some(texts) = &self.deferred else {
            return if style == Style::Sync {
                let closure = private_ident("__body");
                quote!({
                    let #closure = #runtime::stream::once(#returns, move || { #body });
                    #call.open(|| #runtime::stream::Opens::split(&#kind, #closure()))
                })
            } else {
                quote!(#call.aopen(#runtime::stream::split_output(#kind, #returns, async move { #body })).await)
            };
        };
        let lend =
            quote!(#(#[allow(unused_variables)] let #texts: &::core::primitive::str = &#texts;)*);
        let source = if self.owns_texts {
            quote!(#runtime::stream::Owning::new(move |#outlet| async move {
                #lend
                #outlet.forward(#body).await;
            }))
        } else {
            quote!(#runtime::stream::Deferred::new(#runtime::stream::once(#returns, move || { #lend #body })))
        };
        quote!({
            #(let #texts = ::std::string::String::from(#texts);)*
            ::core::result::Result::Ok(#call.lazy(#source))
        })
    }
}
