//! Checks that a `cache_if` predicate takes the handler's whole result.

use crate::call::Miss;

/// Implemented only where a predicate's `Argument` is the handler's result type. It exists for its
/// error message.
#[diagnostic::on_unimplemented(
    message = "`cache_if` gets the handler's whole result, `{Self}`",
    label = "this takes `&{Argument}`",
    note = "to test the `Ok` value of a `Result`, write \
            `cache_if = |result| result.as_ref().is_ok_and(|value| …)`"
)]
pub trait WholeResult<Argument: ?Sized> {
    /// The same predicate, with `Argument` known to be `Self`.
    fn predicate(predicate: fn(&Argument) -> bool) -> fn(&Self) -> bool;
}

#[diagnostic::do_not_recommend]
impl<R> WholeResult<R> for R {
    fn predicate(predicate: fn(&R) -> bool) -> fn(&R) -> bool {
        predicate
    }
}

/// Stores the result only if `predicate` accepts it. The predicate comes first, as the compiler
/// would otherwise infer `A` from `R` and report a plain type mismatch.
pub fn cache_if<A: ?Sized, R: WholeResult<A>>(predicate: fn(&A) -> bool, miss: &mut Miss<R>) {
    miss.cache_if(R::predicate(predicate));
}
