//! Which of a type's parameters a field needs bounds on.

use syn::visit_mut::{self, VisitMut};
use syn::{Generics, Type, TypePath};

/// The type parameters in `ty`, and their associated types. A bound on `ty` itself would be endless
/// for a type that holds itself.
pub(super) fn parameters_in(ty: &Type, generics: &Generics) -> Vec<TypePath> {
    struct Search<'a>(&'a Generics, Vec<TypePath>);

    impl VisitMut for Search<'_> {
        fn visit_type_path_mut(&mut self, ty: &mut TypePath) {
            let is_parameter = |name| self.0.type_params().any(|it| it.ident == name);
            let is_needed = match (&ty.qself, ty.path.segments.first()) {
                (Some(owner), _) => !parameters_in(&owner.ty, self.0).is_empty(),
                (None, first) => first.is_some_and(|first| is_parameter(first.ident.clone())),
            };
            if is_needed {
                self.1.push(ty.clone());
            } else if ty.path.segments.last().is_none_or(|last| last.ident != "PhantomData") {
                visit_mut::visit_type_path_mut(self, ty);
            }
        }
    }

    let mut search = Search(generics, Vec::new());
    search.visit_type_mut(&mut ty.clone());
    search.1
}
