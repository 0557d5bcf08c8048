//! What `tags(…)` accepts.

use std::borrow::Cow;
use std::sync::Arc;

pub(crate) const MAX_TAGS: usize = 1024;
const MAX_TAG_BYTES: usize = 1024;

/// One tag or several: a string, or an `Option`, array, slice or `Vec` of tags.
///
/// A call with more than 1,024 tags, or a tag longer than 1,024 bytes, runs uncached. A run
/// also inherits the tags of the cached calls that it makes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tag",
    label = "write a string, such as `format!(\"doc:{{id}}\")`, or a list of strings"
)]
pub trait Tags {
    /// Adds these tags to `tags`.
    fn append_to(&self, tags: &mut Vec<String>);
}

macro_rules! strings {
    ($($string:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Tags for $string {
            fn append_to(&self, tags: &mut Vec<String>) {
                tags.push(self.to_string());
            }
        }
    )*};
}

strings!(str, String, Box<str>, Arc<str>, Cow<'_, str>);

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<T: Tags, $($generics)*> Tags for $list {
            fn append_to(&self, tags: &mut Vec<String>) {
                for tag in self.iter() {
                    tag.append_to(tags);
                }
            }
        }
    )*};
}

lists!([] [T], [] Vec<T>, [] Option<T>, [const N: usize] [T; N]);

#[diagnostic::do_not_recommend]
impl<T: Tags + ?Sized> Tags for &T {
    fn append_to(&self, tags: &mut Vec<String>) {
        (**self).append_to(tags);
    }
}

/// Sorts `tags` and drops repeats. Returns whether the rest are within the limits.
pub(crate) fn normalize(tags: &mut Vec<String>) -> bool {
    tags.sort_unstable();
    tags.dedup();
    tags.len() <= MAX_TAGS && tags.iter().all(|tag| tag.len() <= MAX_TAG_BYTES)
}
