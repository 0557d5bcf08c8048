//! Arguments that serialize as a mask, and text that only looks like one.

use std::fmt::{self, Debug};

use a2a_cache::{CacheManager, a2a_cached};
use a2a_cache_tests::{Logs, isolated};
use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::{APART, NO_KEY, SHARED, adapter, turns};

#[derive(Debug, Hash)]
struct Secret(&'static str, &'static str);

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.1)
    }
}

#[test]
fn a_value_that_serializes_as_a_mask_is_never_a_key() {
    fn stars<S: Serializer>(_: &str, serializer: S) -> Result<S::Ok, S::Error> {
        "***".serialize(serializer)
    }

    #[derive(Serialize)]
    struct Login(#[serde(serialize_with = "stars")] &'static str, u8);

    #[a2a_cached(skip(secret), key(secret))]
    fn by_expression(secret: Secret) {}

    for mask in ["***", "[REDACTED]", "<hidden>", "redacted", "sk-****", "xxxx", "••••"] {
        assert_eq!(turns!(Secret, |user| Secret(user, mask)), NO_KEY, "{mask}");
    }
    assert_eq!(turns!(Vec<Option<Login>>, |user| vec![Some(Login(user, 0))]), NO_KEY);
    assert_eq!(turns(|user| by_expression(Secret(user, "***"))), NO_KEY);
    assert_eq!(turns(|user| adapter().process(|_| (), Secret(user, "***"))), NO_KEY);
}

#[test]
fn text_that_looks_like_a_mask_is_a_key_and_so_is_a_secret_that_only_debug_masks() {
    #[derive(Debug, Serialize)]
    struct Markdown(String, Vec<&'static str>, serde_json::Value);

    #[derive(PartialEq, Serialize)]
    struct Token {
        folder: String,
        token: String,
    }
    debug!(Token: field("token", &"***").finish());

    assert_eq!(turns!(&str, |_| "***"), SHARED);
    assert_eq!(turns!(Markdown, |_| Markdown("***".into(), vec!["***"], json!("***"))), SHARED);
    assert_eq!(turns!(Token, |user| Token { folder: "inbox".into(), token: user.into() }), APART);
}

#[test]
fn a_mask_is_counted_and_logged_with_its_arguments_name() {
    #[a2a_cached]
    fn log_in(token: Secret) {}

    isolated(&[], || {
        let logs = Logs::capture();
        assert_eq!(logs.causes(|| log_in(Secret("alice", "***"))), ["NoKey(Masked)"]);
        assert_eq!(CacheManager::current().stats().total().errors, 1);
        assert!(logs.text().contains("`token`: it serializes as a mask"), "{}", logs.text());
    });
}

#[test]
fn a_mask_that_is_written_through_a_plain_type_is_never_a_key() {
    enum Login {
        Literal,
        Repeated(&'static str),
        Json,
    }

    impl Serialize for Login {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            if matches!(self, Self::Json) {
                return json!({"password": "***"}).serialize(serializer);
            }
            let mut login = serializer.serialize_struct("Login", 1)?;
            match self {
                Self::Repeated(text) => {
                    login.serialize_field("password", &"*".repeat(text.len()))?;
                }
                _ => login.serialize_field("password", &"***")?,
            }
            login.end()
        }
    }

    #[expect(clippy::ref_option)]
    fn stars<S: Serializer>(text: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
        text.as_ref().map(|_| "***").serialize(serializer)
    }

    #[derive(Serialize)]
    struct Optional(#[serde(serialize_with = "stars")] Option<String>, u8);

    #[a2a_cached(skip(login), key(login))]
    fn log_in(login: impl Serialize) {}

    assert_eq!(turns(|_| log_in(Login::Literal)), NO_KEY);
    assert_eq!(turns(|_| log_in(vec![Login::Literal])), NO_KEY);
    assert_eq!(turns(|user| log_in(vec![Login::Repeated(user)])), NO_KEY);
    assert_eq!(turns(|_| log_in(vec![Login::Json])), NO_KEY);
    assert_eq!(turns(|_| log_in(Login::Json)), NO_KEY);
    assert_eq!(turns(|user| log_in(Login::Repeated(user))), NO_KEY);
    assert_eq!(turns(|user| log_in(Optional(Some(user.into()), 0))), NO_KEY);
}

#[test]
fn sentences_tags_and_field_names_are_not_masks() {
    #[derive(Serialize)]
    #[serde(transparent)]
    struct Prompt(&'static str);

    #[derive(Serialize)]
    struct Options {
        redacted: bool,
    }

    #[derive(Serialize)]
    struct Flat {
        #[serde(flatten)]
        options: Options,
    }

    #[derive(Serialize)]
    #[serde(tag = "type")]
    enum Block {
        Redacted { data: u8 },
    }

    #[derive(Serialize)]
    struct Line(String);

    assert_eq!(turns!(Vec<Line>, |_| vec![Line("***".into())]), SHARED);
    for text in ["make it ***bold***", "list my repos (private ones too)"] {
        assert_eq!(turns!(Prompt, |_| Prompt(text)), SHARED, "{text}");
    }
    assert_eq!(turns!(Flat, |_| Flat { options: Options { redacted: true } }), SHARED);
    assert_eq!(turns!(Block, |_| Block::Redacted { data: 1 }), SHARED);
}
