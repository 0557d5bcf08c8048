//! The ways to write a `cache_if` predicate.

use std::fmt::Debug;

use a2a_cache::{Source, a2a_cached};

use crate::{scoped, source};

type Words<'a> = Result<Vec<String>, &'a str>;

fn has_words(result: &Words) -> bool {
    result.as_ref().is_ok_and(|words| !words.is_empty())
}

fn prints_a_quote<T: Debug>(result: &T) -> bool {
    format!("{result:?}").contains('"')
}

const HAS_WORDS: fn(&Words) -> bool = has_words;

/// Whether an answer with words is stored, and whether an empty one is.
macro_rules! stored_with {
    ($predicate:expr) => {{
        #[a2a_cached(cache_if = $predicate)]
        fn split(text: &str) -> Words<'_> {
            Ok(text.split_whitespace().map(str::to_owned).collect())
        }
        ["a b", ""].map(|text| {
            scoped(|| {
                split(text).unwrap();
                source(|| split(text)) == Source::Memory
            })
        })
    }};
}

#[test]
fn a_predicate_can_be_a_function_whether_generic_or_not() {
    assert_eq!(stored_with!(has_words), [true, false]);
    assert_eq!(stored_with!(HAS_WORDS), [true, false]);
    assert_eq!(stored_with!(prints_a_quote), [true, false]);
    assert_eq!(stored_with!(Result::is_ok), [true, true]);
}

#[test]
fn a_closure_may_write_all_of_its_arguments_type_or_part_or_none() {
    let stored = [
        stored_with!(|r: &Words| r.as_ref().is_ok_and(|words| !words.is_empty())),
        stored_with!(|r: &Result<_, _>| r.as_ref().is_ok_and(|words| !words.is_empty())),
        stored_with!(|r: &_| r.as_ref().is_ok_and(|words| !words.is_empty())),
        stored_with!(|r| r.as_ref().is_ok_and(|words| !words.is_empty())),
    ];
    assert_eq!(stored, [[true, false]; 4]);
}
