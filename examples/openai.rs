//! Caches a streamed chat completion and a batch of embeddings, from any OpenAI-compatible endpoint.
//!
//! Run it again, and the answer is replayed. Add a text, and only that text is embedded.
//!
//! ```sh
//! export OPENAI_BASE_URL=http://localhost:11434/v1  # and OPENAI_API_KEY
//! export OPENAI_MODEL=llama3.2 OPENAI_EMBEDDING_MODEL=all-minilm
//! export A2A_CACHE_URL=disk://target/cache.db
//! cargo run --example openai --features openai,disk -- "Why is the sky blue?" sky sea grass
//! ```

use std::env;
use std::io::{Write, stdout};

use a2a_cache::{CacheManager, a2a_cached, spent};
use anyhow::{Context, ensure};
use async_openai::Client;
use async_openai::config::{Config, OpenAIConfig};
use async_openai::types::chat::{
    ChatCompletionRequestUserMessage as UserMessage, ChatCompletionStreamOptions,
    CreateChatCompletionRequestArgs, CreateChatCompletionStreamResponse as Chunk, FinishReason,
};
use async_openai::types::embeddings::CreateEmbeddingRequestArgs;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};

/// The endpoint is part of the key, and the API key is not. With `anyhow`'s errors in the stream,
/// an identical call that overlaps reads the chunks live.
#[a2a_cached(
    agent_id = "chat",
    stream,
    ttl = "1d",
    skip(client),
    key(client.config().api_base()),
    cache_if = |chunks| is_whole(chunks),
)]
async fn chat(
    client: &Client<OpenAIConfig>,
    model: &str,
    prompt: &str,
) -> anyhow::Result<BoxStream<'static, anyhow::Result<Chunk>>> {
    let request = CreateChatCompletionRequestArgs::default()
        .model(model)
        .messages([UserMessage::from(prompt).into()])
        .stream_options(ChatCompletionStreamOptions {
            include_usage: Some(true),
            include_obfuscation: None,
        })
        .build()?;
    Ok(client.chat().create_stream(request).await?.inspect_ok(report_usage).err_into().boxed())
}

/// The usage comes in the last chunk, which has no choices. Some servers put a running total in
/// the others.
fn report_usage(chunk: &Chunk) {
    if let Some(usage) = chunk.usage.as_ref().filter(|_| chunk.choices.is_empty()) {
        spent("tokens", f64::from(usage.total_tokens));
    }
}

/// A server may end a stream early without an error. Only the finish reason tells.
fn is_whole(chunks: &[Chunk]) -> bool {
    let mut choices = chunks.iter().flat_map(|chunk| &chunk.choices);
    choices.any(|choice| choice.finish_reason == Some(FinishReason::Stop))
}

/// The body gets only the texts that are not cached.
#[a2a_cached(agent_id = "embed", each = texts, ttl = "30d", skip(client), key(client.config().api_base()))]
async fn embed(
    client: &Client<OpenAIConfig>,
    model: &str,
    texts: Vec<String>,
) -> anyhow::Result<Vec<Vec<f32>>> {
    let request = CreateEmbeddingRequestArgs::default().model(model).input(texts).build()?;
    let reply = client.embeddings().create(request).await?;
    spent("tokens", f64::from(reply.usage.total_tokens));
    let mut data = reply.data;
    // A server may answer in any order. The cache checks the number of results, but not their order.
    data.sort_by_key(|item| item.index);
    ensure!(data.iter().zip(0..).all(|(item, at)| item.index == at), "an index is missing");
    Ok(data.into_iter().map(|item| item.embedding).collect())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let required = |name| env::var(name).with_context(|| format!("set {name}"));
    let prompt = env::args().nth(1).context("give a prompt, and then the texts to embed")?;
    let texts: Vec<_> = env::args().skip(2).collect();
    let (model, embedding_model) = (required("OPENAI_MODEL")?, required("OPENAI_EMBEDDING_MODEL")?);
    let base_url = required("OPENAI_BASE_URL")?;
    let config = OpenAIConfig::new().with_api_base(base_url.trim_end_matches('/'));
    let client = Client::with_config(config);
    let cache = CacheManager::from_env()?;
    cache.install();

    let mut chunks = chat(&client, &model, &prompt).await?;
    while let Some(chunk) = chunks.try_next().await? {
        for text in chunk.choices.into_iter().filter_map(|choice| choice.delta.content) {
            print!("{text}");
            stdout().flush()?;
        }
    }
    println!();

    let vectors = embed(&client, &embedding_model, texts.clone()).await?;
    for (text, vector) in texts.iter().zip(vectors) {
        println!("{text}: {:?}…", &vector[..vector.len().min(3)]);
    }
    let total = cache.stats().total();
    eprintln!("tokens: {:.0} spent, {:.0} saved", total.spent("tokens"), total.saved("tokens"));
    Ok(())
}
