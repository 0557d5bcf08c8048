//! A dry run's report: what it found, and the flag for each finding.

use std::fmt;

use a2a_cache::command::util::{format_amount, table_lines};
use a2a_cache::exchange::varying::Varied;
use serde::Serialize;

use super::findings::{Counts, Gain, Obstacle, Turns};

const CAVEAT: &str = "A dry run can't know whether the agent has effects, such as placing an order, and a hit skips them. \
                      Serve hits only if it has none, or marks each one with \"invalidates\".";

#[derive(Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    counts: Counts,
    findings: Vec<Finding>,
    caveat: &'static str,
}

#[derive(Serialize)]
struct Finding {
    /// `None` if no flag would have gained anything.
    flags: Option<String>,
    /// The runs that they would have saved.
    runs: u64,
    text: String,
}

fn finding(flags: impl Into<String>, runs: u64, text: String) -> Finding {
    Finding { flags: Some(flags.into()), runs, text }
}

fn remark(text: String) -> Finding {
    Finding { flags: None, runs: 0, text }
}

impl Turns {
    /// The most hits that flags could gain, and how many of their answers differed.
    fn repeats(&self) -> (u64, u64) {
        (
            self.would_hit.hits + self.near_misses.hits,
            self.would_hit.differed + self.near_misses.differed,
        )
    }

    fn gain(&self, kind: &str) -> String {
        let Self { sends, would_hit, near_misses } = self;
        let more = (near_misses.hits > 0)
            .then(|| format!(", and {} more with the flags below", near_misses.hits));
        format!(
            "It would have answered {} of {sends} {kind} turns{}.",
            would_hit.hits,
            more.unwrap_or_default()
        )
    }
}

impl Gain {
    fn saving(&self) -> String {
        let amounts = self
            .spent
            .iter()
            .map(|(unit, it)| format!(", {} {}", format_amount(*it), unit.escape_default()));
        format!("{:.1} s{}", self.seconds, amounts.collect::<String>())
    }
}

fn modes(Counts { first_turns: first, later_turns: later, .. }: &Counts) -> Vec<Finding> {
    let ((first_hits, first_differed), (later_hits, later_differed)) =
        (first.repeats(), later.repeats());
    let mut all = Vec::new();
    if first_hits > 0 && later.sends == 0 {
        let text = format!(
            "{} No conversation went on. If callers can continue one, and the agent remembers it, use --conversational instead.",
            first.gain("first")
        );
        all.push(finding("--stateless", first_hits, text));
    } else if first_hits > 0 {
        let text = format!(
            "{} Later turns always run, so it suits an agent that remembers.",
            first.gain("first")
        );
        all.push(finding("--conversational", first_hits, text));
    }
    if later_differed > 0 {
        all.push(remark(format!(
            "{later_differed} of {later_hits} repeated later turns got another answer, as they do from an agent that \
             remembers. So later turns must go on running."
        )));
    } else if later_hits > 0 {
        let text = format!(
            "{} None got another answer, which shows nothing if their earlier turns were alike too. It also answers first turns, and is right only if the agent remembers nothing.",
            later.gain("later")
        );
        all.push(finding("--stateless", first_hits + later_hits, text));
    }
    if first_differed > 0 {
        all.push(remark(format!(
            "{first_differed} of {first_hits} repeated first turns got another answer. The model may sample, or the agent \
             may read or change something. A hit repeats the first answer."
        )));
    }
    if all.is_empty() {
        all.push(remark(
            "No send repeated one that could be stored, so no flag would have gained a hit.".into(),
        ));
    }
    all
}

fn obstacle((Obstacle { parts, reply_flag }, gain): (&Obstacle, &Gain)) -> Finding {
    let flag = |part: &Varied| match part {
        Varied::Credential => "--public".to_owned(),
        Varied::Header(name) => format!("--ignore-headers {}", name.escape_default()),
        Varied::Metadata(path) => format!("--ignore-metadata {}", path.escape_default()),
    };
    let flags: Vec<_> = parts.iter().map(flag).chain(reply_flag.clone()).collect();
    let causes = parts.iter().map(|part| format!("{part} was not the same"));
    let causes: Vec<_> = causes
        .chain(reply_flag.as_ref().map(|_| "the reply's headers forbade storing".into()))
        .collect();
    let condition = if parts.contains(&Varied::Credential) {
        "any caller may read what another was told, and with --behind-auth if the agent checks no credentials"
    } else {
        "that can't change the answer, and doesn't say who is asking"
    };
    let Gain { hits, differed, .. } = gain;
    let text = format!(
        "{hits} sends missed only because {}, at a cost of {}. Of those, {differed} got another answer. Add it only if {condition}.",
        causes.join(" and "),
        gain.saving(),
    );
    finding(flags.join(" "), *hits, text)
}

impl Report {
    pub(crate) fn new(counts: Counts) -> Self {
        let (mut findings, Counts { retries, writes, .. }) = (modes(&counts), &counts);
        let mut obstacles: Vec<_> = counts.obstacles.iter().map(obstacle).collect();
        obstacles.sort_by_key(|it| std::cmp::Reverse(it.runs));
        findings.extend(obstacles);
        findings.extend((*retries > 0).then(|| {
            let text = format!("{retries} sends were retries, which the table leaves out, and ran again. It runs each once, and suits any agent.");
            finding("--safe-retries", *retries, text)
        }));
        findings.extend((*writes > 0).then(|| {
            remark(format!("{writes} runs, retries included, said that they wrote. Those always run, and drop the answers that they outdate."))
        }));
        Self { counts, findings, caveat: CAVEAT }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |name: &str, Turns { sends, would_hit: gain, near_misses }: &Turns| {
            let figures =
                [*sends, gain.hits, gain.differed, near_misses.hits].map(|it| it.to_string());
            [&[name.to_owned()][..], &figures, &[gain.saving()]].concat()
        };
        let header = ["dry run", "sends", "would hit", "differed", "near misses", "would save"]
            .map(String::from)
            .into();
        let rows = [
            header,
            row("first turns", &self.counts.first_turns),
            row("later turns", &self.counts.later_turns),
        ];
        table_lines(&rows, 1).try_for_each(|line| writeln!(f, "{line}"))?;
        for Finding { flags, text, .. } in &self.findings {
            match flags {
                Some(flags) => write!(f, "\n{flags}\n  {text}\n"),
                None => write!(f, "\n{text}\n"),
            }?;
        }
        writeln!(f, "\n{}", self.caveat)
    }
}
