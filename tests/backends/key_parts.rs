//! Arguments and results that differ where `Serialize` can't see, across processes.

use std::fmt::{self, Debug};

use a2a_cache::Source::{Handler, Shared};
use a2a_cache::{KeyPart, a2a_cached, observe};
use futures::executor::block_on_stream;
use futures::{Stream, stream};
use serde::{Deserialize, Serialize};

use crate::{Store, on_both};

on_both!(
    callers_that_serialize_alike_each_hit_their_own_answer,
    a_result_is_shared_whatever_its_text_looks_like,
    a_result_that_loses_a_field_or_may_is_not_shared,
);

fn callers_that_serialize_alike_each_hit_their_own_answer(store: &Store) {
    #[derive(KeyPart, Serialize)]
    #[serde(untagged)]
    enum Owner {
        User(u64, #[serde(skip)] &'static str),
        Org(u64, #[serde(skip)] &'static str),
    }

    #[a2a_cached]
    fn describe(owner: &Owner) -> String {
        match owner {
            Owner::User(_, name) => format!("user {name}"),
            Owner::Org(_, name) => format!("org {name}"),
        }
    }

    for expected in [Handler, Shared] {
        let cache = store.cache();
        for (owner, answer) in [
            (Owner::User(7, "a"), "user a"),
            (Owner::User(7, "b"), "user b"),
            (Owner::Org(7, "a"), "org a"),
        ] {
            let (text, report) = cache.scope(|| observe(|| describe(&owner)));
            assert_eq!((&*text, report.unwrap().source), (answer, expected));
        }
    }
}

fn a_result_is_shared_whatever_its_text_looks_like(store: &Store) {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    enum Chunk {
        Text(String),
    }

    #[a2a_cached(stream)]
    fn speak(text: &'static str) -> impl Stream<Item = Chunk> + Send + 'static {
        stream::iter([Chunk::Text(text.into())])
    }

    for text in ["###", "***", "[REDACTED]", "Secret { .. }"] {
        for misses in [1, 0] {
            let cache = store.cache();
            let chunks: Vec<_> = cache.scope(|| block_on_stream(Box::pin(speak(text))).collect());
            assert!(matches!(&chunks[..], [Chunk::Text(said)] if said == text));
            assert_eq!(cache.stats().total().misses, misses, "{text}");
        }
    }
}

fn a_result_that_loses_a_field_or_may_is_not_shared(store: &Store) {
    fn stars<S: serde::Serializer>(_: &str, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("***")
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Masked(#[serde(serialize_with = "stars")] String);

    #[derive(Clone, Serialize, Deserialize)]
    struct Token {
        #[serde(skip)]
        text: String,
    }

    impl Debug for Token {
        fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.debug_struct("Token").finish_non_exhaustive()
        }
    }

    #[a2a_cached]
    fn masked() -> Masked {
        Masked("s3".into())
    }

    #[a2a_cached]
    fn tokens() -> Vec<Token> {
        vec![Token { text: "s3".into() }]
    }

    for _ in 0..2 {
        store.cache().scope(|| assert_eq!([&masked().0, &tokens()[0].text], ["s3"; 2]));
    }
}
