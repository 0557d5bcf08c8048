//! Arguments that differ where `Serialize` can't see.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use a2a_cache::Source::{Handler, Memory, Uncached};
use a2a_cache::{A2aCacheAdapter, CacheManager, Source, a2a_cached};
use a2a_cache_tests::{Gate, Logs, Runs, isolated};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{ascoped, scoped, source};

/// Alice's call, Bob's, and each again.
const APART: [Source; 4] = [Handler, Handler, Memory, Memory];
const NO_KEY: [Source; 4] = [Uncached; 4];
const SHARED: [Source; 4] = [Handler, Memory, Memory, Memory];

fn turns<R>(call: impl Fn(&'static str) -> R) -> [Source; 4] {
    scoped(|| ["alice", "bob", "alice", "bob"].map(|user| source(|| call(user))))
}

/// The [`turns`] of a handler that takes this type.
macro_rules! turns {
    ($type:ty, |$user:pat_param| $value:expr) => {{
        #[a2a_cached]
        fn handler(_argument: $type) {}
        turns(|$user| handler($value))
    }};
}

/// A request with these derives, whose `user` is not serialized.
macro_rules! request {
    ($name:ident: $($derive:ident),*) => {
        #[derive(Serialize, $($derive),*)]
        struct $name {
            folder: String,
            #[serde(skip)]
            #[allow(dead_code)]
            user: String,
        }

        impl $name {
            fn of(user: &str) -> Self {
                Self { folder: "inbox".into(), user: user.into() }
            }
        }
    };
}

/// A `Debug` that prints the folder, and then does this.
macro_rules! debug {
    ($name:ident: $($rest:tt)*) => {
        #[allow(clippy::missing_fields_in_debug)]
        impl Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.debug_struct(stringify!($name)).field("folder", &self.folder).$($rest)*
            }
        }
    };
}

mod masks;

request!(Mail: Debug);

fn adapter() -> A2aCacheAdapter {
    A2aCacheAdapter::new(&CacheManager::current(), "adapter")
}

#[test]
fn a_skipped_field_that_debug_or_hash_shows_keeps_calls_apart() {
    request!(Hashed: Hash);
    request!(All: Debug, Hash, PartialEq, Deserialize);

    assert_eq!(turns!(&Mail, |user| &Mail::of(user)), APART);
    assert_eq!(turns!(&Hashed, |user| &Hashed::of(user)), APART);
    assert_eq!(turns!(All, |user| All::of(user)), APART);
    assert_eq!(turns!(&mut Mail, |user| &mut Mail::of(user)), APART);
    assert_eq!(turns!(Option<&Mail>, |user| Some(&Mail::of(user))), APART);
    assert_eq!(turns!(&[(u8, Arc<Hashed>)], |user| &[(1, Hashed::of(user).into())]), APART);
    assert_eq!(turns(|user| adapter().process(|_| (), Mail::of(user))), APART);
    assert_eq!(turns(|user| adapter().wrap(|_: &Mail| ())(&Mail::of(user))), APART);
}

#[test]
fn a_hidden_difference_keeps_calls_apart_however_long_the_rest_is() {
    request!(Hashed: Hash);

    for length in [2000, 2048, 5000, 100_000] {
        let long = |text: &str| format!("{0}{text}{0}", "x".repeat(length / 2));
        assert_eq!(turns!(Mail, |user| Mail::of(&long(user))), APART);
        assert_eq!(turns!(Hashed, |user| Hashed::of(&long(user))), APART);
        assert_eq!(turns!(Mail, |user| Mail { folder: long(""), ..Mail::of(user) }), APART);
        assert_eq!(turns!(Hashed, |user| Hashed { folder: long(""), ..Hashed::of(user) }), APART);
    }
}

#[test]
fn the_variant_of_an_untagged_enum_keeps_calls_apart() {
    macro_rules! owners {
        ($($derive:ident),*) => {{
            #[derive(Serialize, $($derive),*)]
            #[serde(untagged)]
            enum Owner { User(u64), Org(u64) }
            turns!(Owner, |user| if user == "alice" { Owner::User(7) } else { Owner::Org(7) })
        }};
    }

    assert_eq!([owners!(Debug), owners!(Hash)], [APART; 2]);
    assert_eq!(owners!(PartialEq), NO_KEY);
    assert_eq!(owners!(PartialEq, Deserialize), [Handler, Uncached, Memory, Uncached]);
}

#[test]
fn one_trait_that_tells_is_enough() {
    request!(MaskedDebug: Hash);
    debug!(MaskedDebug: field("user", &"***").finish());
    request!(CoarseHash: Debug);
    impl Hash for CoarseHash {
        fn hash<H: Hasher>(&self, state: &mut H) {
            self.folder.hash(state);
        }
    }

    assert_eq!(turns!(MaskedDebug, |user| MaskedDebug::of(user)), APART);
    assert_eq!(turns!(CoarseHash, |user| CoarseHash::of(user)), APART);
}

#[test]
fn an_argument_that_hides_what_no_witness_shows_has_no_key() {
    request!(OnlyEq: PartialEq);
    request!(Copied: Clone, PartialEq, Deserialize);
    request!(Silent: PartialEq);
    debug!(Silent: finish());
    request!(Elided: PartialEq);
    debug!(Elided: finish_non_exhaustive());
    request!(Redacted:);
    debug!(Redacted: field("user", &format_args!("Secret([REDACTED])")).finish());

    assert_eq!(turns!(&OnlyEq, |user| &OnlyEq::of(user)), NO_KEY);
    assert_eq!(turns!(&Copied, |user| &Copied::of(user)), NO_KEY);
    assert_eq!(turns!(&Silent, |user| &Silent::of(user)), NO_KEY);
    assert_eq!(turns!(&Elided, |user| &Elided::of(user)), NO_KEY);
    assert_eq!(turns!(&Redacted, |user| &Redacted::of(user)), NO_KEY);
    assert_eq!(turns(|user| adapter().process(|_| (), Elided::of(user))), NO_KEY);
}

#[test]
fn a_skipped_secret_is_noticed_whatever_else_the_argument_holds() {
    struct Token;

    impl Debug for Token {
        fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("SecretBox<str>([REDACTED])")
        }
    }

    #[derive(Debug, Serialize)]
    struct Request {
        role: a2a::Role,
        query: &'static str,
        #[serde(skip)]
        _token: Token,
    }

    for query in ["mail", "REDACTED", "[REDACTED]"] {
        let role = || a2a::Role::User;
        assert_eq!(turns!(Request, |_| Request { role: role(), query, _token: Token }), NO_KEY);
    }
}

#[test]
fn partial_eq_alone_is_enough_for_an_argument_that_is_shown_to_hide_nothing() {
    #[derive(PartialEq, Serialize)]
    struct Whole(String, Vec<u8>);

    #[derive(PartialEq, Serialize, Deserialize)]
    struct Padded(String, bool);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Borrowing<'a>(&'a str, f64);

    assert_eq!(turns!(Whole, |user| Whole(user.into(), vec![1])), APART);
    assert_eq!(turns!(&Padded, |user| &Padded(user.into(), true)), APART);
    assert_eq!(turns!(&Borrowing<'_>, |user| &Borrowing(user, f64::NAN)), APART);
}

#[test]
fn a_generic_handler_uses_its_bounds() {
    #[a2a_cached]
    fn bounded<T: Serialize + Debug>(_value: T) {}

    #[a2a_cached]
    fn unbounded(_value: &impl Serialize) {}

    #[derive(Serialize)]
    struct Honest(&'static str, u64);

    assert_eq!(turns(|user| bounded(Mail::of(user))), APART);
    assert_eq!(turns(|user| unbounded(&Mail::of(user))), NO_KEY);
    assert_eq!(turns(|user| unbounded(&&Mail::of(user))), NO_KEY);
    assert_eq!(turns(|user| unbounded(&vec![Mail::of(user)])), NO_KEY);
    assert_eq!(turns(|user| unbounded(&Box::new(Mail::of(user)))), NO_KEY);
    assert_eq!(turns(|user| unbounded(&Honest(user, 1))), APART);
    assert_eq!(turns(|user| unbounded(&vec![user])), APART);
}

#[test]
fn a_container_without_its_elements_traits_never_shares() {
    request!(Hashed: Hash);

    #[derive(Serialize)]
    struct Wrapper<T>(T);

    assert_eq!(
        turns!(HashMap<u8, Hashed>, |user| (0..9).map(|n| (n, Hashed::of(user))).collect()),
        APART
    );
    assert_eq!(turns!((Hashed, f64), |user| (Hashed::of(user), 1.0)), NO_KEY);
    assert_eq!(turns!(Wrapper<Mail>, |user| Wrapper(Mail::of(user))), NO_KEY);
    assert_eq!(turns!(Vec<Wrapper<&str>>, |user| vec![Wrapper(user)]), APART);
}

#[test]
fn a_debug_that_shows_only_some_of_what_is_skipped_gives_no_key() {
    request!(Derived: Debug, PartialEq, Deserialize);

    #[derive(Default, PartialEq)]
    struct Token(String);

    impl Debug for Token {
        fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("Token")
        }
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Opaque {
        #[serde(skip)]
        token: Token,
    }

    #[derive(Default, PartialEq, Serialize, Deserialize)]
    struct Traced {
        folder: String,
        #[serde(skip)]
        trace: u32,
        #[serde(skip)]
        user: String,
    }
    debug!(Traced: field("trace", &0).finish());

    #[derive(Default, PartialEq, Serialize)]
    struct Paged {
        folder: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        page: Option<u8>,
        #[serde(skip)]
        user: String,
    }
    debug!(Paged: finish());

    let opaque = |user: &str| Opaque { token: Token(user.into()) };
    assert_eq!(turns!(Opaque, |user| opaque(user)), NO_KEY);
    assert_eq!(turns!(Vec<Opaque>, |user| vec![opaque(user)]), NO_KEY);
    assert_eq!(turns(|user| adapter().process(|_| (), opaque(user))), NO_KEY);
    assert_eq!(turns!(Traced, |user| Traced { user: user.into(), ..Traced::default() }), NO_KEY);
    assert_eq!(turns!(Paged, |user| Paged { user: user.into(), ..Paged::default() }), NO_KEY);
    assert_eq!(turns!(Derived, |user| Derived::of(user)), APART);
}

#[async_trait]
trait Read {
    async fn read(&self, runs: &Runs, gate: &Gate) -> String;
}

#[async_trait]
impl Read for Mail {
    #[a2a_cached(skip(gate))]
    async fn read(&self, runs: &Runs, gate: &Gate) -> String {
        runs.tick();
        gate.pass().await;
        self.user.clone()
    }
}

#[tokio::test]
async fn calls_that_overlap_share_a_run_only_if_nothing_hidden_differs() {
    let (runs, gate) = (Runs::default(), Gate::default());
    let requests = ["alice", "bob", "alice"].map(Mail::of);
    let calls = futures::future::join_all(requests.iter().map(|mail| mail.read(&runs, &gate)));
    let open = async {
        runs.reach(2).await;
        gate.open();
    };
    let (answers, ()) = ascoped(async { tokio::join!(calls, open) }).await;
    assert_eq!(answers, ["alice", "bob", "alice"]);
    assert_eq!(runs.count(), 2);
}

#[test]
fn equal_maps_hit_in_any_order_and_swapped_values_do_not() {
    #[derive(Debug, Serialize)]
    struct Shown(HashMap<String, HashSet<char>>, serde_json::Value);

    #[derive(Debug, Serialize)]
    struct Unseen(
        #[serde(skip)]
        #[expect(dead_code)]
        HashMap<u8, &'static str>,
        u8,
    );

    let shown = |user| {
        let entry = |n| (format!("{n}, \"}}\\"), "{'\",\\}é".chars().collect());
        let json = if user == "bob" { r#"{"a":1,"b":2}"# } else { r#"{"b":2,"a":1}"# };
        Shown((0..30).map(entry).collect(), serde_json::from_str(json).unwrap())
    };
    let unseen = |user| {
        let other = if user == "bob" { "alice" } else { "bob" };
        Unseen((0..30).zip([user, other].into_iter().cycle()).collect(), 0)
    };
    assert_eq!(turns!(Shown, |user| shown(user)), SHARED);
    assert_eq!(turns!(Unseen, |user| unseen(user)), APART);
}

#[test]
fn a_skipped_field_that_leads_back_to_its_owner_is_no_crash() {
    #[derive(Debug, Default, Serialize)]
    struct Node {
        #[serde(skip)]
        parent: OnceLock<Arc<Node>>,
    }

    let node = Arc::new(Node::default());
    node.parent.set(node.clone()).unwrap();
    assert_eq!(turns!(&Node, |_| &node), NO_KEY);
}

#[test]
fn hidden_differences_give_one_warning_that_names_the_way_out() {
    #[a2a_cached]
    fn warned(_other: Option<Mail>, mail: &Mail) {}

    #[a2a_cached(skip(mail), key(mail))]
    fn trusted(mail: &Mail) {}

    isolated(&[], || {
        let logs = Logs::capture();
        assert_eq!(turns(|user| trusted(&Mail::of(user))), SHARED);
        assert!(!logs.text().contains("WARN"), "{}", logs.text());
        for user in ["alice", "bob", "carol", "dave"] {
            warned(None, &Mail::of(user));
        }
        let text = logs.text();
        assert_eq!(text.matches("WARN").count(), 1, "{text}");
        assert!(text.contains("`skip(mail), key(mail)`") && !text.contains("alice"), "{text}");
    });
}
