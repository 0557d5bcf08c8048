//! What `#[derive(KeyPart)]` and `by_serde` put in a key.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::marker::PhantomData;

use a2a_cache::Source::{Handler, Memory};
use a2a_cache::{
    A2aCacheAdapter, BySerde, CacheManager, Encoded, KeyEncoder, KeyPart, Source, a2a_cached,
};
use axum::http::{HeaderMap, HeaderValue};
use serde::Serialize;

use crate::{scoped, source};

/// Alice's call, Bob's, and each again.
const APART: [Source; 4] = [Handler, Handler, Memory, Memory];
const SHARED: [Source; 4] = [Handler, Memory, Memory, Memory];

fn turns<R>(call: impl Fn(&'static str) -> R) -> [Source; 4] {
    scoped(|| ["alice", "bob", "alice", "bob"].map(|user| source(|| call(user))))
}

#[a2a_cached]
fn take(_value: impl KeyPart) {}

#[derive(KeyPart, Serialize)]
struct Ask<A> {
    question: &'static str,
    #[serde(skip)]
    auth: A,
}

impl<A> Debug for Ask<A> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Ask").field("question", &self.question).finish_non_exhaustive()
    }
}

fn ask<A>(auth: A) -> Ask<A> {
    Ask { question: "why?", auth }
}

#[derive(Clone, KeyPart, Serialize)]
#[serde(untagged)]
enum Who {
    User(u64),
    Org(u64),
}

fn who(user: &str) -> Who {
    if user == "alice" { Who::User(7) } else { Who::Org(7) }
}

#[test]
fn a_field_that_serde_skips_and_debug_hides_keeps_callers_apart() {
    let sensitive = |user| {
        let mut value = HeaderValue::from_static(user);
        value.set_sensitive(true);
        value
    };
    let headers =
        |user| HeaderMap::from_iter([(axum::http::header::AUTHORIZATION, sensitive(user))]);
    assert_eq!(turns(|user| take(ask(user))), APART);
    assert_eq!(turns(|user| take(ask(sensitive(user)))), APART);
    assert_eq!(turns(|user| take(ask(headers(user)))), APART);
    assert_eq!(turns(|user| take(ask(secrecy::SecretString::from(user)))), APART);
    assert_eq!(turns(|user| take(HashMap::from([(1, vec![Some(Box::new(ask(user)))])]))), APART);
}

#[test]
fn one_rule_holds_for_self_expressions_items_and_payloads() {
    #[derive(KeyPart)]
    struct Session {
        who: Who,
    }

    impl Session {
        #[a2a_cached]
        fn whole(&self) {}

        #[a2a_cached(skip(self), key(self.who))]
        fn by_expression(&self) {}
    }

    #[a2a_cached(each = items)]
    fn batch(items: &[Who]) -> Vec<u8> {
        vec![0; items.len()]
    }

    let adapter = || A2aCacheAdapter::new(&CacheManager::current(), "agent");
    assert_eq!(turns(|user| Session { who: who(user) }.whole()), APART);
    assert_eq!(turns(|user| Session { who: who(user) }.by_expression()), APART);
    assert_eq!(turns(|user| batch(&[who(user)])), APART);
    assert_eq!(turns(|user| adapter().process(drop::<Who>, who(user))), APART);
}

#[test]
fn by_serde_trusts_what_a_value_serializes() {
    #[derive(Clone, Serialize)]
    struct Foreign(
        &'static str,
        #[serde(skip)]
        #[expect(dead_code)]
        &'static str,
    );

    #[derive(KeyPart)]
    struct Holder<T>(#[key(by_serde)] Vec<T>);

    #[a2a_cached(by_serde(value))]
    fn argument(value: &Foreign) {}

    #[a2a_cached(skip(value), key(value), by_serde(value))]
    fn expression(value: Foreign) {}

    #[a2a_cached(each = items, by_serde(items))]
    fn batch(items: Vec<Foreign>) -> Vec<u8> {
        vec![0; items.len()]
    }

    let adapter = || A2aCacheAdapter::new(&CacheManager::current(), "agent");
    let calls: [&dyn Fn(Foreign); 6] = [
        &|value| argument(&value),
        &expression,
        &|value| drop(batch(vec![value])),
        &|value| take(Holder(vec![value])),
        &|value| take(BySerde(value)),
        &|value| adapter().process(drop::<BySerde<Foreign>>, BySerde(value)),
    ];
    for call in calls {
        assert_eq!(turns(|user| call(Foreign(user, ""))), APART);
        assert_eq!(turns(|user| call(Foreign("", user))), SHARED);
    }
}

#[test]
fn a_field_can_be_skipped_or_stand_for_what_a_function_makes_of_it() {
    struct Connection(#[expect(dead_code)] &'static str);

    #[derive(KeyPart)]
    enum Request<C> {
        Named {
            #[key(skip)]
            _connection: C,
            #[key(with = str::to_lowercase)]
            r#type: String,
        },
        Only(#[key(skip)] C),
    }

    let named = |user, kind: &str| {
        take(Request::Named { _connection: Connection(user), r#type: kind.into() });
    };
    assert_eq!(turns(|user| named(user, if user == "bob" { "A" } else { "a" })), SHARED);
    assert_eq!(turns(|user| named("", user)), APART);
    assert_eq!(turns(|user| take(Request::Only(Connection(user)))), SHARED);
}

#[test]
fn bounds_are_inferred_for_recursive_associated_and_unused_parameters() {
    struct NoPart;

    #[derive(KeyPart)]
    struct Tree<'a, T: ?Sized, const N: usize>(&'a T, Vec<Self>, [u8; N]);

    #[derive(KeyPart)]
    struct Next<I: Iterator, M>(Option<I::Item>, Option<<I as Iterator>::Item>, PhantomData<M>);

    #[derive(KeyPart)]
    enum Never {}

    type Words = std::str::Lines<'static>;

    assert_eq!(turns(|user| take(Tree("", vec![Tree(user, vec![], [0; 40])], [0; 40]))), APART);
    assert_eq!(turns(|user| take(Next::<Words, NoPart>(None, Some(user), PhantomData))), APART);
    assert_eq!(turns(|_| take(None::<Never>)), SHARED);
}

#[test]
fn a_type_can_say_by_hand_what_stands_for_it() {
    struct Document(&'static str, #[expect(dead_code)] &'static str);

    impl KeyPart for Document {
        fn encode_key(&self, encoder: KeyEncoder<'_>) -> Encoded {
            self.0.encode_key(encoder)
        }
    }

    assert_eq!(turns(|user| take(Document(user, ""))), APART);
    assert_eq!(turns(|user| take(Document("", user))), SHARED);
}

#[test]
fn no_text_decides_whether_a_call_is_cached() {
    #[derive(KeyPart)]
    enum Chunk {
        Text(&'static str),
    }

    for text in ["***Important***", "call sign(secret)", "###", "[REDACTED]", "..", ""] {
        assert_eq!(turns(|_| take(&[Chunk::Text(text)][..])), SHARED, "{text}");
    }
}

#[test]
fn long_arguments_that_differ_in_one_byte_are_different_calls() {
    #[derive(KeyPart)]
    struct Chat(Vec<String>, HashMap<u8, String>);

    let chat = |length: usize, changed: usize| {
        let mut text = "x".repeat(4 * length + 1);
        text.replace_range(changed..=changed, "y");
        let piece = |at: usize| text[at * length..(at + 1) * length].to_owned();
        Chat(vec![piece(0), piece(1)], [(1, piece(2)), (2, piece(3))].into())
    };
    scoped(|| {
        for length in [500, 2040, 4090, 4096, 9000, 70_000] {
            for changed in [0, length - 1, length, 2 * length - 1, 3 * length, 4 * length] {
                let sources = [(); 2].map(|()| source(|| take(chat(length, changed))));
                assert_eq!(sources, [Handler, Memory], "{length} {changed}");
            }
        }
    });
}

#[test]
fn what_a_standard_type_leaves_out_of_its_text_is_in_the_key() {
    use std::net::{Ipv6Addr, SocketAddr, SocketAddrV6};

    let address = |flow| SocketAddr::V6(SocketAddrV6::new(Ipv6Addr::LOCALHOST, 80, flow, 0));
    assert_eq!(turns(|user| take(address(u32::from(user == "bob")))), APART);
    let range = |user| {
        let mut range = 1..=1;
        _ = (user == "bob").then(|| range.next());
        range
    };
    assert_eq!(turns(|user| take(range(user))), APART);
}
