//! Misuse that can be seen from the tokens alone. The runtime's trait bounds report the rest.

use syn::{Error, Result, Type};

use crate::ast::{self, Handler, Style};
use crate::attr::Options;
use crate::stream;

pub(crate) fn check(handler: &Handler, options: &Options) -> Result<()> {
    if let Some(token) = &handler.item.sig.constness {
        return Err(Error::new_spanned(token, "a `const fn` can't be cached; remove `const`"));
    }
    check_skip(handler, options)?;
    check_future(handler)?;
    if let Some(each) = options.each.as_ref().filter(|_| options.stream) {
        return Err(Error::new(
            each.span(),
            "a batch can't be a stream; remove `each` or `stream`",
        ));
    }
    if options.stream {
        return Ok(());
    }
    if stream::names_a_stream(&handler.output) {
        let message =
            "a stream can't be stored as it is; add the option `stream` to cache its items";
        return Err(Error::new_spanned(&handler.output, message));
    }
    check_output(&handler.output)
}

fn check_skip(handler: &Handler, options: &Options) -> Result<()> {
    let names: Vec<_> = handler.arguments.iter().flat_map(|argument| &argument.names).collect();
    let Some(unknown) = options.skip.iter().find(|name| !names.contains(name)) else {
        return Ok(());
    };
    let advice = if names.is_empty() {
        "remove it".to_owned()
    } else {
        let names: Vec<_> = names.iter().map(|name| format!("`{name}`")).collect();
        format!("write one of {}", names.join(", "))
    };
    Err(Error::new(unknown.span(), format!("no argument is named `{unknown}`; {advice}")))
}

fn check_future(handler: &Handler) -> Result<()> {
    let returns_future = ast::future_output(handler.output.clone()).is_some()
        || ast::async_block(&mut handler.item.block.clone()).is_some();
    if handler.style == Style::Sync && returns_future {
        let message = "a future can't be stored; write `async fn` to cache the future's output";
        return Err(Error::new_spanned(&handler.output, message));
    }
    Ok(())
}

fn check_output(output: &Type) -> Result<()> {
    let message = match stored_part(output) {
        Type::Reference(_) => {
            "a borrowed result can't be stored; return an owned type, such as `String` for `&str`"
        }
        Type::ImplTrait(_) => {
            "an `impl Trait` result can't be stored; name its type, or cache an inner function \
             that returns the data"
        }
        Type::Never(_) => "a handler that never returns can't be cached; return a value",
        _ => return Ok(()),
    };
    Err(Error::new_spanned(stored_part(output), message))
}

/// The type inside any `Result`, `Option` or `Vec`, which is where a reference usually appears.
fn stored_part(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => stored_part(&group.elem),
        Type::Path(path)
            if let Some(last) = path.path.segments.last()
                && ["Result", "Option", "Vec"].iter().any(|name| last.ident == name)
                && let syn::PathArguments::AngleBracketed(generics) = &last.arguments
                && let Some(syn::GenericArgument::Type(inner)) = generics.args.first() =>
        {
            stored_part(inner)
        }
        other => other,
    }
}
