use a2a_cache::a2a_cached;
use futures::stream::{self, BoxStream, Empty, Stream, StreamExt};

#[a2a_cached]
fn opaque() -> impl Stream<Item = u8> {
    stream::empty()
}

type Tokens = BoxStream<'static, u8>;

#[a2a_cached]
fn aliased() -> Tokens {
    stream::empty().boxed()
}

#[a2a_cached]
async fn opened() -> anyhow::Result<BoxStream<'static, u8>> {
    Ok(stream::empty().boxed())
}

#[a2a_cached(stream)]
fn concrete() -> Empty<u8> {
    stream::empty()
}

#[a2a_cached(stream)]
async fn opened_concrete() -> anyhow::Result<Empty<u8>> {
    Ok(stream::empty())
}

fn main() {}
