//! `#[a2a_cached]`: parses, validates and expands.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, Result, Stmt, parse_quote};

use crate::ast::{self, Handler, Style};
use crate::attr::Options;
use crate::each::Each;
use crate::expand::Expansion;
use crate::fingerprint;
use crate::stream::StreamHandler;
use crate::valid;

pub(crate) fn attribute(options: TokenStream, item: &TokenStream) -> TokenStream {
    // The function stays when the attribute is wrong, so that its callers add no errors.
    try_expand(options, item.clone()).unwrap_or_else(|error| {
        let error = error.into_compile_error();
        quote!(#error #item)
    })
}

fn try_expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let options = Options::parse(options)?;
    let item = ast::parse(item)?;
    let fingerprint = fingerprint::of(&item, &options);
    let handler = Handler::new(item.clone());
    valid::check(&handler, &options)?;

    let expansion =
        Expansion { output: handler.nameable_output(), options: &options, handler: &handler };
    let each = Each::find(&handler, &options)?;
    let stream = options.stream.then(|| StreamHandler::new(&expansion, &item)).transpose()?;
    let mut item = handler.item.clone();
    let block = match ast::async_block(&mut item.block) {
        Some(future) if handler.style == Style::AsyncBlock => {
            future.capture = Some(parse_quote!(move));
            &mut future.block
        }
        _ => &mut *item.block,
    };
    let code = match (&each, &stream) {
        (Some(each), _) => expansion.batch(each, &fingerprint, block),
        (_, Some(stream)) => stream.expand(&fingerprint, block),
        _ => TokenStream::from_iter([expansion.lookup(&fingerprint), expansion.run(block)]),
    };
    block.stmts = vec![Stmt::Expr(Expr::Verbatim(code), None)];
    Ok(item.into_token_stream())
}
