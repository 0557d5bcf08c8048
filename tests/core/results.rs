//! Which results are stored.

use std::rc::Rc;

use a2a_cache::{CacheManager, Source, Storable, a2a_cached};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use crate::{scoped, source};

fn is_stored<R>(call: impl Fn() -> R) -> bool {
    scoped(|| source(&call) == Source::Handler && source(&call) == Source::Memory)
}

#[a2a_cached(skip(result))]
fn generic<T: Storable>(result: T) -> T {
    result
}

#[test]
fn err_and_none_are_never_stored() {
    struct Unbounded(#[expect(dead_code)] Rc<()>);
    type Outcome = Result<Option<u8>, Unbounded>;
    type Maybe = Option<Option<u8>>;

    #[a2a_cached(skip(result))]
    fn aliased(result: Outcome) -> Outcome {
        result
    }

    #[a2a_cached(skip(result))]
    fn optional(result: Maybe) -> Maybe {
        result
    }

    assert!(!is_stored(|| aliased(Err(Unbounded(Rc::new(()))))));
    assert!(!is_stored(|| optional(None)));
    assert!(!is_stored(|| generic(Err::<u8, u8>(1))));
    assert!(!is_stored(|| generic(None::<u8>)));

    assert!(is_stored(|| aliased(Ok(None))));
    assert!(is_stored(|| optional(Some(None))));
    assert!(is_stored(|| generic(Ok::<Option<u8>, u8>(None))));
    assert!(is_stored(|| generic(Value::Null)));
    assert!(is_stored(|| generic(vec![Err::<u8, u8>(1)])));
}

#[test]
fn an_err_within_an_ok_or_a_some_is_never_stored() {
    #[a2a_cached]
    fn nested(inner: Result<u8, u8>) -> Result<Result<u8, u8>, ()> {
        Ok(inner)
    }

    assert!(!is_stored(|| nested(Err(1))) && is_stored(|| nested(Ok(1))));
    assert!(!is_stored(|| generic(Ok::<_, u8>(Some(Ok::<_, u8>(Err::<u8, u8>(1)))))));
}

#[test]
fn cache_if_chooses_among_the_results_that_could_be_stored() {
    #[a2a_cached(cache_if = |result| result.as_ref().is_ok_and(|n| *n > 0))]
    fn parse(text: &str) -> Result<u8, std::num::ParseIntError> {
        text.parse()
    }

    #[a2a_cached(cache_if = |_| true)]
    fn nothing() -> Option<u8> {
        None
    }

    assert!(is_stored(|| parse("1")));
    assert!(!is_stored(|| parse("0")));
    assert!(!is_stored(nothing));
}

#[test]
fn a_result_that_cannot_be_stored_is_returned_whole_and_counted() {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Broken(bool);

    impl Serialize for Broken {
        fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            assert!(self.0);
            Err(serde::ser::Error::custom("no"))
        }
    }

    let deep = (0..129).fold(json!(1), |inner, _| json!([inner]));
    let long = "x".repeat((16 << 20) + 1);
    scoped(|| {
        assert_eq!(generic(Broken(true)), Broken(true));
        assert_eq!(generic(Broken(false)), Broken(false));
        assert_eq!(generic(deep.clone()), deep);
        assert!(generic(long.clone()) == long);
        let stats = CacheManager::current().stats().total();
        assert_eq!((stats.errors, stats.entries), (4, 0));
    });
}
