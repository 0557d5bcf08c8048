//! Misuse that can be seen from the tokens alone. The runtime's trait bounds report the rest.

use syn::visit_mut::VisitMut;
use syn::{Error, Expr, ExprPath, FnArg, Ident, Result, Type};

use crate::ast::{self, Handler, Style};
use crate::attr::{Options, bare_name};
use crate::duration::{Length, Ttl};
use crate::stream;

pub(crate) fn check(handler: &Handler, options: &Options) -> Result<()> {
    if let Some(token) = &handler.item.sig.constness {
        return Err(Error::new_spanned(token, "a `const fn` can't be cached; remove `const`"));
    }
    check_names(handler, options)?;
    check_constants(handler, options)?;
    check_future(handler)?;
    check_combination(options)?;
    if options.detach {
        check_owned(handler, options)?;
    }
    if let Some(receiver) = handler.item.sig.receiver().filter(|_| options.chunk.is_some())
        && !handler.arguments[0].is_borrowed
    {
        return Err(Error::new_spanned(
            receiver,
            "with `chunk` the body runs several times; take `&self`",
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

fn check_combination(options: &Options) -> Result<()> {
    let has = |name| options.spans.contains_key(name);
    let has_stale = has("stale_if_error") || has("stale_while_revalidate");
    for (option, is_wrong, message) in [
        ("each", has("stream"), "a batch can't be a stream; remove `each` or `stream`"),
        (
            "detach",
            has("stream") || has("each"),
            "a stream or a batch can't be detached; remove `detach`",
        ),
        (
            "refresh_ahead",
            !has("detach"),
            "`refresh_ahead` renews an answer in the background; add `detach`",
        ),
        (
            "soft_timeout",
            !has("detach"),
            "after `soft_timeout` the run goes on in the background; add `detach`",
        ),
        (
            "soft_timeout",
            !has_stale,
            r#"`soft_timeout` returns a stale answer; keep one with `stale_if_error = "1h"`"#,
        ),
        ("complete_if", !has("stream"), "`complete_if` ends a stream; add `stream`"),
        ("chunk", !has("each"), "`chunk` divides a batch; add `each`, as in `each = texts`"),
    ] {
        if let Some(span) = options.spans.get(option).filter(|_| is_wrong) {
            return Err(Error::new(*span, message));
        }
    }
    Ok(())
}

fn check_owned(handler: &Handler, options: &Options) -> Result<()> {
    if handler.style == Style::Sync {
        return Err(Error::new(
            options.spans["detach"],
            "`detach` runs the handler as a task; write `async fn`",
        ));
    }
    for (input, argument) in handler.item.sig.inputs.iter().zip(&handler.arguments) {
        let advice = match input {
            FnArg::Receiver(_) if argument.is_borrowed => "take `self: Arc<Self>`",
            FnArg::Typed(typed) if stream::borrows(&typed.ty) => {
                "take an owned type, such as `String` for `&str`, or an `Arc`"
            }
            _ => continue,
        };
        let message =
            format!("with `detach` the run may outlive its caller, so it can't borrow; {advice}");
        return Err(Error::new_spanned(input, message));
    }
    Ok(())
}

fn check_names(handler: &Handler, options: &Options) -> Result<()> {
    let names: Vec<_> = handler.arguments.iter().flat_map(|argument| &argument.names).collect();
    let is_in_key = |name: &Ident| options.key.iter().any(|expr| bare_name(expr) == Some(name));
    let mut skipped = options.by_serde.iter().filter(|name| options.skip.contains(name));
    if let Some(name) = skipped.find(|name| !is_in_key(name)) {
        let message = format!("`{name}` is skipped; remove it from `skip` or from `by_serde`");
        return Err(Error::new(name.span(), message));
    }
    let mut listed = options.skip.iter().chain(&options.by_serde);
    let Some(unknown) = listed.find(|name| !names.contains(name)) else {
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

/// Refuses an argument, or `self`, in an option that the compiler computes.
fn check_constants(handler: &Handler, options: &Options) -> Result<()> {
    struct Search<'a>(&'a Handler, Option<Ident>);

    impl VisitMut for Search<'_> {
        fn visit_expr_path_mut(&mut self, expr: &mut ExprPath) {
            let mut names = self.0.arguments.iter().flat_map(|argument| &argument.names);
            if let Some(name) = expr.path.get_ident().filter(|name| names.any(|it| it == *name)) {
                self.1.get_or_insert(name.clone());
            }
        }
    }

    fn constant(length: Option<&Length>) -> Option<&Expr> {
        if let Length::Constant(expr) = length? { Some(expr) } else { None }
    }

    let ttl = if let Some(Ttl::After(length)) = &options.ttl { Some(length) } else { None };
    let in_key = "put what varies in `key(…)`";
    let adapter = "to choose it at run time, use an `A2aCacheAdapter`";
    for (option, expr, advice) in [
        ("ttl", constant(ttl), "call `a2a_cache::CachedRun::current().ttl(…)` in the body"),
        ("stale_if_error", constant(options.stale_if_error.as_ref()), adapter),
        ("stale_while_revalidate", constant(options.stale_while_revalidate.as_ref()), adapter),
        ("refresh_ahead", constant(options.refresh_ahead.as_ref()), "write a duration"),
        ("soft_timeout", constant(options.soft_timeout.as_ref()), "write a duration"),
        ("agent_id", options.agent_id.as_ref(), adapter),
        ("version", options.version.as_ref(), in_key),
    ] {
        let mut search = Search(handler, None);
        expr.cloned().iter_mut().for_each(|expr| search.visit_expr_mut(expr));
        if let Some(name) = search.1 {
            let message = format!("`{option}` is a constant, so it can't use `{name}`; {advice}");
            return Err(Error::new(name.span(), message));
        }
    }
    Ok(())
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
