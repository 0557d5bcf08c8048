//! The signatures and bodies that `stream` takes. Each handler counts its run and spells its text.

use std::pin::Pin;
use std::rc::Rc;

use a2a_cache::{KeyPart, a2a_cached};
use a2a_cache_tests::Runs;
use a2a_cache_tests::script::{Failure, Token, read};
use futures::executor::block_on;
use futures::stream::{self, BoxStream, LocalBoxStream};
use futures::{Stream, StreamExt};

use crate::scoped;

fn spell(runs: &Runs, text: &str) -> stream::Iter<std::vec::IntoIter<char>> {
    runs.tick();
    stream::iter(text.chars().collect::<Vec<_>>())
}

/// Checks that each call spells its text, and runs once for each text.
macro_rules! hits {
    (|$runs:ident, $text:ident| $($call:expr),+ $(,)?) => {$(
        scoped(|| {
            let runs = Runs::default();
            for text in ["ab", "c", "ab", "c"].map(String::from) {
                let ($runs, $text) = (runs.clone(), text.as_str());
                assert_eq!(read($call), format!("{text}."), stringify!($call));
            }
            assert_eq!(runs.count(), 2, stringify!($call));
        });
    )+};
}

fn send<T: Send>(value: T) -> T {
    value
}

fn owned<T: Send + 'static>(value: T) -> T {
    value
}

#[test]
fn an_opaque_stream_keeps_its_bounds() {
    #[a2a_cached(stream)]
    fn bare(runs: Runs, text: String) -> impl Stream<Item = char> {
        spell(&runs, &text)
    }
    #[a2a_cached(stream)]
    fn lasting(runs: &Runs, text: &str) -> impl Stream<Item = char> + Send + 'static {
        spell(runs, text)
    }
    #[a2a_cached(stream)]
    fn precise(runs: Runs, text: &str) -> impl Stream<Item = char> + use<> {
        spell(&runs, text)
    }
    #[a2a_cached(stream)]
    fn all(runs: Runs, text: String) -> impl futures::Stream<Item = Token> + Send + Sync + Unpin {
        spell(&runs, &text).map(Ok)
    }
    #[a2a_cached(stream)]
    fn local(runs: Runs, text: String) -> impl Stream<Item = char> {
        let held = Rc::new(text);
        spell(&runs, &held).inspect(move |letter| assert!(held.contains(*letter)))
    }
    hits!(|runs, text| owned(bare(runs, text.into())), owned(lasting(&runs, text)));
    hits!(
        |runs, text| owned(precise(runs, text)),
        all(runs, text.into()),
        local(runs, text.into())
    );
}

#[test]
fn a_stream_can_borrow_its_arguments() {
    #[a2a_cached(stream)]
    fn elided(runs: Runs, text: &str) -> impl Stream<Item = char> + '_ {
        runs.tick();
        stream::iter(text.chars())
    }
    #[a2a_cached(stream)]
    fn named<'a>(runs: &'a Runs, text: &'a str) -> impl Stream<Item = char> + Send + use<'a> {
        runs.tick();
        stream::iter(text.chars())
    }
    #[a2a_cached(stream)]
    fn buffered(runs: Runs, text: &str) -> impl Stream<Item = char> + Send {
        runs.tick();
        let letter = move |index| async move { text.chars().nth(index).unwrap() };
        stream::iter(0..text.len()).map(letter).buffered(2)
    }
    #[a2a_cached(stream)]
    fn flattened(runs: Runs, text: &str) -> impl Stream<Item = char> {
        runs.tick();
        stream::iter(text.split(' ')).flat_map(|word| stream::iter(word.chars()))
    }
    #[a2a_cached(stream)]
    fn sliced(runs: &Runs, text: &[u8]) -> impl Stream<Item = char> {
        runs.tick();
        stream::iter(text).map(|byte| char::from(*byte))
    }
    #[a2a_cached(stream)]
    async fn awaited(runs: &Runs, text: &str) -> impl Stream<Item = char> {
        runs.tick();
        stream::iter(text.chars())
    }
    hits!(|runs, text| elided(runs, text), send(named(&runs, text)), send(buffered(runs, text)));
    hits!(|runs, text| flattened(runs, text), sliced(&runs, text.as_bytes()));
    hits!(|runs, text| block_on(send(awaited(&runs, text))));
}

type Tokens = Pin<Box<dyn Stream<Item = anyhow::Result<char>> + Send>>;
type Opened = anyhow::Result<Tokens>;

#[test]
fn a_stream_can_be_boxed_or_aliased() {
    #[a2a_cached(stream)]
    fn boxed(runs: Runs, text: &str) -> BoxStream<'static, char> {
        spell(&runs, text).boxed()
    }
    #[a2a_cached(stream)]
    fn borrowed(runs: Runs, text: &str) -> BoxStream<'_, char> {
        runs.tick();
        Box::pin(stream::iter(text.chars()))
    }
    #[a2a_cached(stream)]
    fn local(runs: Runs, text: &str) -> LocalBoxStream<'static, Token> {
        spell(&runs, text).map(Ok).boxed_local()
    }
    #[a2a_cached(stream)]
    fn pinned(runs: &Runs, text: &str) -> Pin<Box<dyn Stream<Item = char>>> {
        Box::pin(spell(runs, text))
    }
    #[a2a_cached(stream)]
    fn synced(runs: &Runs, text: &str) -> Pin<Box<dyn Stream<Item = char> + Send + Sync>> {
        Box::pin(spell(runs, text))
    }
    #[a2a_cached(stream)]
    fn aliased(runs: &Runs, text: &str) -> Tokens {
        Box::pin(spell(runs, text).map(Ok))
    }
    hits!(|runs, text| boxed(runs, text), borrowed(runs, text), local(runs, text));
    hits!(|runs, text| pinned(&runs, text), synced(&runs, text), aliased(&runs, text));
}

#[test]
fn a_stream_can_come_in_a_result_from_a_body_that_leaves_early() {
    #[a2a_cached(stream)]
    async fn aliased(runs: &Runs, text: &str) -> Opened {
        anyhow::ensure!(!text.is_empty());
        Ok(Box::pin(spell(runs, text).map(Ok)))
    }
    #[a2a_cached(stream)]
    async fn opaque(runs: Runs, text: String) -> anyhow::Result<impl Stream<Item = Token> + Send> {
        u8::try_from(text.len())?;
        Ok(spell(&runs, &text).map(Ok))
    }
    #[a2a_cached(stream)]
    fn sync(runs: &Runs, text: &str) -> Result<impl Stream<Item = char> + use<>, Failure> {
        text.chars().next().ok_or(Failure)?;
        Ok(spell(runs, text))
    }
    #[a2a_cached(stream)]
    fn returning(runs: Runs, text: &str) -> BoxStream<'static, char> {
        if text.len() == 1 {
            return Box::pin(spell(&runs, text).take(1));
        }
        Box::pin(spell(&runs, text))
    }
    hits!(|runs, text| block_on(send(aliased(&runs, text))).unwrap());
    hits!(|runs, text| owned(block_on(owned(opaque(runs, text.into()))).unwrap()));
    hits!(|runs, text| sync(&runs, text).unwrap(), returning(runs, text));
    assert!(scoped(|| sync(&Runs::default(), "").is_err()));
}

#[test]
fn an_error_need_not_be_clone_or_send() {
    #[derive(Debug)]
    struct Unique;
    #[a2a_cached(stream)]
    async fn unique(runs: Runs, text: &str) -> Result<BoxStream<'_, Result<char, Unique>>, Unique> {
        Ok(spell(&runs, text).map(Ok).boxed())
    }
    #[a2a_cached(stream)]
    fn local(runs: Runs, text: &str) -> impl Stream<Item = Result<char, Rc<str>>> {
        spell(&runs, text).map(Ok)
    }
    #[a2a_cached(stream)]
    fn boxed(
        runs: Runs,
        text: &str,
    ) -> impl Stream<Item = Result<char, Box<dyn std::error::Error>>> {
        spell(&runs, text).map(Ok)
    }
    #[a2a_cached(stream)]
    fn io(runs: Runs, text: &str) -> impl Stream<Item = std::io::Result<char>> + Send {
        spell(&runs, text).map(Ok)
    }
    hits!(|runs, text| block_on(unique(runs, text)).unwrap(), local(runs, text));
    hits!(|runs, text| boxed(runs, text), io(runs, text));
}

#[derive(Debug, KeyPart)]
struct Model(Runs);

impl Model {
    #[a2a_cached(stream)]
    fn borrowing(&self, text: &str) -> impl Stream<Item = char> {
        spell(&self.0, text).inspect(|_| assert!(self.0.count() > 0))
    }

    #[a2a_cached(stream)]
    fn consuming(self, text: String) -> impl Stream<Item = char> + Send {
        spell(&self.0, &text)
    }

    #[a2a_cached(stream)]
    async fn opening(&self, text: &str) -> Opened {
        Ok(spell(&self.0, text).map(Ok).boxed())
    }
}

#[async_trait::async_trait]
trait Chat {
    async fn chat(&self, text: &str) -> Opened;
    fn sync_chat(&self, text: &str) -> impl Stream<Item = char> + Send;
}

#[async_trait::async_trait]
impl Chat for Model {
    #[a2a_cached(stream)]
    async fn chat(&self, text: &str) -> Opened {
        u8::try_from(text.len())?;
        Ok(Box::pin(spell(&self.0, text).map(Ok)))
    }

    #[a2a_cached(stream)]
    fn sync_chat(&self, text: &str) -> impl Stream<Item = char> + Send {
        spell(&self.0, text)
    }
}

#[test]
fn methods_and_trait_methods_can_stream() {
    hits!(|runs, text| Model(runs).borrowing(text), owned(Model(runs).consuming(text.into())));
    hits!(|runs, text| block_on(send(Model(runs).opening(text))).unwrap());
    hits!(|runs, text| block_on(Model(runs).chat(text)).unwrap(), Model(runs).sync_chat(text));
}

#[test]
fn a_generic_handler_can_stream() {
    #[a2a_cached(stream)]
    fn argument<T: AsRef<str> + KeyPart>(runs: Runs, text: T) -> impl Stream<Item = char> {
        spell(&runs, text.as_ref())
    }
    #[a2a_cached(stream)]
    fn item<T>(runs: Runs, text: &str) -> impl Stream<Item = T> + Send
    where
        T: From<char> + a2a_cache::Storable,
    {
        spell(&runs, text).map(T::from)
    }
    hits!(|runs, text| argument(runs, text), item::<char>(runs, text));
}
