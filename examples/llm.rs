//! Caches calls to an OpenAI-compatible endpoint. It asks twice, and pays once.
//!
//! ```sh
//! export OPENAI_BASE_URL=http://localhost:11434/v1 OPENAI_MODEL=llama3.2  # and OPENAI_API_KEY
//! export A2A_CACHE_URL=disk://target/cache.db                             # to keep it for next time
//! cargo run --example llm --features llm,disk -- "Why is the sky blue?"
//! ```

use std::env;
use std::time::{Duration, Instant};

use a2a_cache::{CacheManager, a2a_cached, aobserve, spent};
use anyhow::{Context, ensure};
use serde_json::{Value, json};

struct Llm {
    http: reqwest::Client,
    base_url: String,
    model: String,
    api_key: Option<String>,
}

impl Llm {
    fn from_env() -> anyhow::Result<Self> {
        let required = |name| env::var(name).with_context(|| format!("set {name}"));
        Ok(Self {
            http: reqwest::Client::builder().timeout(Duration::from_secs(100)).build()?,
            base_url: required("OPENAI_BASE_URL")?.trim_end_matches('/').to_owned(),
            model: required("OPENAI_MODEL")?,
            api_key: env::var("OPENAI_API_KEY").ok(),
        })
    }

    /// The endpoint and the model decide the answer. The HTTP client and the API key don't.
    #[a2a_cached(agent_id = "llm", ttl = "1d", skip(self), key(self.base_url, self.model))]
    async fn ask(&self, prompt: &str) -> anyhow::Result<String> {
        let body = json!({"model": self.model, "messages": [{"role": "user", "content": prompt}]});
        let mut request = self.http.post(format!("{}/chat/completions", self.base_url)).json(&body);
        if let Some(api_key) = &self.api_key {
            request = request.bearer_auth(api_key);
        }
        let reply: Value = request.send().await?.error_for_status()?.json().await?;
        // Before the checks below, since an answer that fails them is paid for too.
        if let Some(tokens) = reply["usage"]["total_tokens"].as_f64() {
            spent("tokens", tokens);
        }
        let choice = &reply["choices"][0];
        // An `Err` is not stored, so a cut-off answer is not served again.
        ensure!(choice["finish_reason"] != "length", "the answer was cut off");
        Ok(choice["message"]["content"].as_str().context("the reply holds no text")?.to_owned())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let prompt = env::args().nth(1).context("give the prompt as an argument")?;
    let llm = Llm::from_env()?;
    let cache = CacheManager::from_env()?;
    cache.install();

    for _ in 0..2 {
        let start = Instant::now();
        let (answer, report) = aobserve(llm.ask(&prompt)).await;
        let source = report.context("the call was not cached")?.source;
        println!("[{source}, {:.1?}] {}", start.elapsed(), answer?);
    }
    let total = cache.stats().total();
    eprintln!("tokens: {} spent, {} saved", total.spent("tokens"), total.saved("tokens"));
    Ok(())
}
