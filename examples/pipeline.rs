//! Takes a document through a planner, a researcher and a writer, twice.
//!
//! `cargo run --example pipeline [PATH]`
//!
//! With a shared backend, a second run hits on its first pass:
//!
//! `A2A_CACHE_URL=disk://target/cache.db cargo run --example pipeline --features disk`

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use a2a_cache::{CacheManager, KeyPart, a2a_cached, aobserve, spent};
use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

/// A stand-in for the time that a model would take. The work on the text is real.
const SIMULATED_MODEL_LATENCY: Duration = Duration::from_millis(300);

/// A stand-in for the tokens that a model would bill: the words that a stage reads.
const UNIT: &str = "words";

/// Words that are frequent in any text, and so say nothing of this one.
const COMMON_WORDS: &str = "about after again before being could every other should their there \
                            these those under where which while without would";

#[derive(Clone, Debug, KeyPart, Serialize, Deserialize)]
struct Finding {
    topic: String,
    mentions: usize,
    sentence: String,
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn pay_to_read(text: &str) {
    spent(UNIT, words(text).map(|_| 1.0).sum());
}

/// Picks the three words that the document dwells on most.
#[a2a_cached(agent_id = "planner")]
fn plan(document: &str) -> Vec<String> {
    std::thread::sleep(SIMULATED_MODEL_LATENCY);
    pay_to_read(document);
    let mut counts = BTreeMap::<String, usize>::new();
    for word in words(document) {
        if word.chars().count() > 4 && !COMMON_WORDS.split(' ').any(|common| common == word) {
            *counts.entry(word).or_default() += 1;
        }
    }
    let mut ranked = Vec::from_iter(counts);
    ranked.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    ranked.into_iter().take(3).map(|(word, _)| word).collect()
}

/// Finds the sentence that says most about each topic.
#[a2a_cached(agent_id = "researcher", ttl = "10m")]
async fn research(document: &str, topics: &[String]) -> anyhow::Result<Vec<Finding>> {
    ensure!(!topics.is_empty(), "the document has no words to research");
    tokio::time::sleep(SIMULATED_MODEL_LATENCY).await;
    pay_to_read(document);
    let sentences: Vec<_> = sentences(document).collect();
    let mut findings = Vec::<Finding>::new();
    for topic in topics {
        let mentions = |text: &str| words(text).filter(|word| word == topic).count();
        let is_new = |sentence: &str| findings.iter().all(|found| found.sentence != sentence);
        let about = sentences.iter().rev().filter(|sentence| mentions(sentence) > 0);
        let best = about.max_by_key(|sentence| (is_new(sentence), mentions(sentence)));
        let sentence = best.map_or("It appears only in code or tables", String::as_str).to_owned();
        findings.push(Finding { topic: topic.clone(), mentions: mentions(document), sentence });
    }
    Ok(findings)
}

/// The sentences outside Markdown's code blocks, headings and tables.
fn sentences(document: &str) -> impl Iterator<Item = String> {
    let prose = document.split("```").step_by(2).flat_map(str::lines);
    let lines = prose.map(|line| if line.starts_with(['#', '|']) { "" } else { line.trim() });
    let lines: Vec<_> = lines.collect();
    let paragraphs: Vec<_> =
        lines.split(|line| line.is_empty()).map(|lines| lines.join(" ")).collect();
    paragraphs.into_iter().flat_map(|paragraph| {
        paragraph.split(". ").map(|s| s.trim_end_matches(['.', ':']).to_owned()).collect::<Vec<_>>()
    })
}

/// Writes the findings up.
#[a2a_cached(agent_id = "writer")]
async fn write(findings: &[Finding]) -> anyhow::Result<String> {
    tokio::time::sleep(SIMULATED_MODEL_LATENCY).await;
    let mut brief = String::new();
    for Finding { topic, mentions, sentence } in findings {
        pay_to_read(sentence);
        writeln!(brief, "- {topic} ({mentions} mentions): {sentence}.")?;
    }
    Ok(brief)
}

/// Awaits one stage, and prints what the cache did for it.
async fn stage<T>(name: &str, call: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let (output, report) = aobserve(call).await;
    if let Some(report) = report {
        println!("  {name:<10}  {:<10}  {:>8.1?}", report.source, start.elapsed());
    }
    output
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1);
    let path = path.as_deref().unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../README.md"));
    let document = std::fs::read_to_string(path).with_context(|| format!("can't read {path}"))?;

    let cache = CacheManager::from_env()?;
    cache.install();
    if let Err(error) = cache.acheck().await {
        eprintln!("caching in memory alone, since {error}");
    }

    println!(
        "Each stage sleeps for {SIMULATED_MODEL_LATENCY:?} as a stand-in for a model's latency."
    );
    println!("It counts the {UNIT} that it reads as a stand-in for tokens. No model is called.");
    let mut brief = String::new();
    for pass in 1..=2 {
        let before = cache.stats().total();
        println!("\npass {pass}");
        let topics = stage("planner", async { plan(&document) }).await;
        let findings = stage("researcher", research(&document, &topics)).await?;
        brief = stage("writer", write(&findings)).await?;
        let after = cache.stats().total();
        println!(
            "pass {pass} spent {} {UNIT} and saved {} (a stand-in for tokens), and saved {:.1?}",
            after.spent(UNIT) - before.spent(UNIT),
            after.saved(UNIT) - before.saved(UNIT),
            after.time_saved.saturating_sub(before.time_saved),
        );
    }
    println!("\n{brief}\n{}", cache.stats());
    Ok(())
}
