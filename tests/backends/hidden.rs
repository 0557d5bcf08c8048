//! Arguments that differ where `Serialize` can't see, across processes and releases.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use a2a_cache::Source::{Handler, Shared};
use a2a_cache::{A2aCacheAdapter, CacheManager, a2a_cached, observe};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Store, bare, on_both};

on_both!(
    callers_that_serialize_alike_each_hit_their_own_answer,
    a_record_answers_only_the_arguments_that_it_was_made_for,
    a_result_that_may_lose_a_field_unseen_is_not_shared,
);

#[derive(Debug, Serialize)]
struct Mail {
    #[serde(skip)]
    user: &'static str,
}

#[derive(Hash, Serialize)]
#[serde(untagged)]
enum Owner {
    User(u64),
    Org(u64),
}

fn callers_that_serialize_alike_each_hit_their_own_answer(store: &Store) {
    #[a2a_cached]
    fn read(mail: &Mail) -> String {
        mail.user.into()
    }

    #[a2a_cached]
    fn is_org(owner: &Owner) -> bool {
        matches!(owner, Owner::Org(_))
    }

    fn user(mail: &Mail) -> String {
        mail.user.into()
    }

    let adapter = || A2aCacheAdapter::new(&CacheManager::current(), "adapter");
    let calls: [&dyn Fn(); 6] = [
        &|| assert_eq!(read(&Mail { user: "alice" }), "alice"),
        &|| assert_eq!(read(&Mail { user: "bob" }), "bob"),
        &|| assert!(!is_org(&Owner::User(7))),
        &|| assert!(is_org(&Owner::Org(7))),
        &|| assert_eq!(adapter().process(user, &Mail { user: "alice" }), "alice"),
        &|| assert_eq!(adapter().process(user, &Mail { user: "bob" }), "bob"),
    ];
    for expected in [Handler, Shared] {
        let sources = store.cache().scope(|| calls.map(|call| observe(call).1.unwrap().source));
        assert_eq!(sources, [expected; 6]);
    }
}

/// Each variant has the name of a text that is written, so both keep the plain digest.
fn a_record_answers_only_the_arguments_that_it_was_made_for(store: &Store) {
    #[derive(Debug, Serialize)]
    #[serde(untagged)]
    enum Side {
        Left([&'static str; 2]),
        Right([&'static str; 2]),
    }

    #[a2a_cached]
    fn is_left(side: &Side) -> bool {
        matches!(side, Side::Left(_))
    }

    let (cache, both) = (bare(&store.url()), ["left", "right"]);
    let [(left, first), (right, second)] = [Side::Left(both), Side::Right(both)]
        .map(|side| cache.scope(|| observe(|| is_left(&side))));
    assert_eq!(first.unwrap().key, second.unwrap().key);
    assert!(left && !right);
}

fn a_result_that_may_lose_a_field_unseen_is_not_shared(store: &Store) {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Token {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        uses: Option<u8>,
        #[serde(skip)]
        text: String,
    }

    impl Debug for Token {
        fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("Token")
        }
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Session {
        #[serde(skip)]
        token: Token,
    }

    #[derive(Clone, Serialize, Deserialize)]
    struct Ranked {
        id: u64,
        #[serde(skip)]
        score: u64,
    }

    impl PartialEq for Ranked {
        fn eq(&self, other: &Self) -> bool {
            self.id == other.id
        }
    }

    #[a2a_cached]
    fn token() -> Token {
        Token { uses: None, text: "s3".into() }
    }

    #[a2a_cached]
    fn session() -> Session {
        Session { token: token() }
    }

    #[a2a_cached]
    fn ranked() -> Ranked {
        Ranked { id: 1, score: 9 }
    }

    for _ in 0..2 {
        store.cache().scope(|| {
            assert_eq!(token().text, "s3");
            assert_eq!(session().token.text, "s3");
            assert_eq!(ranked().score, 9);
        });
    }
}

/// Whether an argument has the digest that it has by `Serialize` alone, as in earlier releases.
macro_rules! keeps_its_digest {
    ($type:ty, $value:expr) => {{
        let value: $type = $value;
        let as_argument = {
            #[a2a_cached(version = "1")]
            fn handler(value: &$type) {}
            observe(|| handler(&value)).1.unwrap().key.unwrap()
        };
        let as_expression = {
            #[a2a_cached(version = "1", skip(value), key(value))]
            fn handler(value: &$type) {}
            observe(|| handler(&value)).1.unwrap().key.unwrap()
        };
        as_argument == as_expression
    }};
}

/// An ordinary request with these derives.
macro_rules! ordinary_request_keeps_its_digest {
    ($($derive:ident),*) => {{
        #[derive(Serialize, $($derive),*)]
        #[serde(rename_all = "snake_case")]
        enum Effort { VeryHigh, #[serde(rename = "n")] Tokens(u32) }

        #[derive(Serialize, $($derive),*)]
        #[serde(transparent)]
        struct Id(u64);

        #[derive(Serialize, $($derive),*)]
        #[serde(rename_all = "camelCase", rename = "Renamed")]
        struct Request {
            user_id: Id,
            #[serde(rename = "q")]
            query: String,
            efforts: Vec<Effort>,
            #[serde(skip_serializing_if = "Option::is_none")]
            note: Option<String>,
            limits: (Option<i8>, Option<usize>, bool, char),
            bytes: Vec<u8>,
            offsets: Vec<i32>,
        }

        keeps_its_digest!(Request, Request {
            user_id: Id(255),
            query: "a \"b\", {c}: 'é'\n".into(),
            efforts: vec![Effort::VeryHigh, Effort::Tokens(9)],
            note: None,
            limits: (Some(-1), None, true, '\''),
            bytes: vec![0, 255, 3],
            offsets: vec![-5, 70_000],
        })
    }};
}

#[test]
fn arguments_that_hide_nothing_keep_their_digests() {
    #[derive(Debug, PartialEq, Serialize)]
    #[serde(tag = "type", rename_all = "snake_case")]
    enum Tool {
        WebSearch { depth: f32 },
    }

    #[derive(Debug, PartialEq, Serialize)]
    struct Rich {
        tool: Tool,
        message: a2a::Message,
        timeout: Duration,
        address: IpAddr,
        #[serde(flatten)]
        rest: HashMap<String, serde_json::Value>,
    }

    #[derive(Debug, Hash, Serialize)]
    struct Mount(PathBuf, IpAddr, Duration);

    #[derive(Debug, Serialize)]
    enum Mode {
        Fast,
    }

    #[derive(Debug, Serialize)]
    struct Search {
        #[serde(skip_serializing_if = "is_default")]
        mode: Mode,
    }

    fn is_default(mode: &Mode) -> bool {
        matches!(mode, Mode::Fast)
    }

    let mount = Mount("/a/b/c".into(), [10, 0, 0, 1].into(), Duration::from_secs(3));
    let rich = Rich {
        tool: Tool::WebSearch { depth: 0.1 },
        message: a2a::Message::new(
            a2a::Role::User,
            vec![
                a2a::Part::text("hello"),
                a2a::Part::data(json!({"a": 1})),
                a2a::Part::raw(vec![1, 2]),
            ],
        ),
        timeout: Duration::from_millis(1500),
        address: [127, 0, 0, 1].into(),
        rest: [("a".into(), json!({"b": [1, -2.5, null, true, "c"]}))].into(),
    };
    CacheManager::default().scope(|| {
        assert!(ordinary_request_keeps_its_digest!(Debug));
        assert!(ordinary_request_keeps_its_digest!(Hash));
        assert!(ordinary_request_keeps_its_digest!(Debug, PartialEq));
        assert!(ordinary_request_keeps_its_digest!(Debug, Hash, PartialEq, Deserialize));
        assert!(keeps_its_digest!(Rich, rich));
        assert!(keeps_its_digest!(Mount, mount));
        assert!(keeps_its_digest!(Search, Search { mode: Mode::Fast }));
    });
}

#[test]
fn arguments_that_hide_something_never_find_what_was_stored_without_a_witness() {
    #[derive(Debug, Serialize)]
    struct Anonymous {
        #[serde(skip)]
        _user: Option<String>,
    }

    #[derive(Debug, Default, Serialize)]
    struct Filtered {
        filters: HashMap<String, u8>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        labels: Vec<String>,
        #[serde(skip)]
        _user: Option<String>,
    }

    CacheManager::default().scope(|| {
        assert!(!keeps_its_digest!(Mail, Mail { user: "" }));
        assert!(!keeps_its_digest!(Owner, Owner::User(7)));
        assert!(!keeps_its_digest!(Anonymous, Anonymous { _user: None }));
        assert!(!keeps_its_digest!(Filtered, Filtered::default()));
    });
}
