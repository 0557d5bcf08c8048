//! A hit's reply as JSON with blanks, so that the next hit on the same answer only fills in its ids and times.
//!
//! It is made by replaying the run for a stand-in, whose ids and times are random, and finding those in the JSON.

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use a2a::Message;
use chrono::SecondsFormat;

use super::task::Record;
use crate::gateway::dialect::ReplyForm;
use crate::server::executor::Recording;

/// Times in the ninth millennium, and ages of over 30,000 years.
const STAND_IN_TIMES_MS: Range<u64> = 190_300_000_000_000..220_000_000_000_000;
const STAND_IN_AGES_MS: Range<u64> = 1_000_000_000_000_000..9_000_000_000_000_000;

pub(super) struct Template {
    pub form: ReplyForm,
    /// One for a reply, or one for each event of a stream.
    results: Vec<Text>,
}

struct Text {
    json: Box<str>,
    /// In order of place.
    blanks: Vec<(Range<usize>, Blank)>,
}

#[derive(Clone, Copy)]
enum Blank {
    TaskId,
    ContextId,
    MessageId,
    Time,
    Age,
}

impl Blank {
    const ALL: [Self; 5] = [Self::TaskId, Self::ContextId, Self::MessageId, Self::Time, Self::Age];

    fn write(self, record: &Record, out: &mut Vec<u8>) {
        match self {
            Self::TaskId => out.extend_from_slice(record.id.as_bytes()),
            Self::ContextId => write_escaped(&record.context_id, out),
            Self::MessageId => write_escaped(&record.message_id, out),
            Self::Time => {
                out.extend(record.time().to_rfc3339_opts(SecondsFormat::AutoSi, true).bytes());
            }
            Self::Age => _ = write!(out, "{}", record.age_ms),
        }
    }
}

/// Writes `text` as it stands between the quotes of a JSON string.
fn write_escaped(text: &str, out: &mut Vec<u8>) {
    let start = out.len();
    _ = serde_json::to_writer(&mut *out, text);
    out.pop();
    out.remove(start);
}

impl Template {
    /// `None` if the dialect can't express the answer.
    pub(super) fn new(form: ReplyForm, message: &Message, run: Recording) -> Option<Self> {
        let stand_in = Record {
            context_id: a2a::new_context_id(),
            message_id: a2a::new_message_id(),
            created_ms: rand::random_range(STAND_IN_TIMES_MS),
            age_ms: rand::random_range(STAND_IN_AGES_MS),
            ..Record::new(message, Duration::ZERO)
        };
        let context = stand_in.context(message.clone());
        let results = form.results(&context, stand_in.replay(run, &context))?;
        Some(Self {
            form,
            results: results.into_iter().map(|json| Text::new(json, &stand_in)).collect(),
        })
    }

    /// A writer for each of the results of `record`'s hit.
    pub(super) fn fill<'a>(
        &'a self,
        record: &'a Record,
    ) -> impl Iterator<Item: FnOnce(&mut Vec<u8>)> {
        self.results.iter().map(move |text| move |out: &mut Vec<u8>| text.fill(record, out))
    }
}

impl Text {
    fn new(json: String, stand_in: &Record) -> Self {
        let mut blanks = Vec::new();
        for blank in Blank::ALL {
            let mut value = Vec::new();
            blank.write(stand_in, &mut value);
            let places = memchr::memmem::find_iter(json.as_bytes(), &value);
            blanks.extend(places.map(|start| (start..start + value.len(), blank)));
        }
        blanks.sort_unstable_by_key(|(place, _)| place.start);
        Self { json: json.into(), blanks }
    }

    fn fill(&self, record: &Record, out: &mut Vec<u8>) {
        let (json, mut written) = (self.json.as_bytes(), 0);
        out.reserve(json.len());
        for (place, blank) in &self.blanks {
            out.extend_from_slice(&json[written..place.start]);
            blank.write(record, out);
            written = place.end;
        }
        out.extend_from_slice(&json[written..]);
    }
}
