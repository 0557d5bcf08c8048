//! A line and a count for each request. A thread writes the lines, so a slow terminal holds up nobody.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use std::{mem, thread};

use a2a_cache::command::util::Unpoison;
use a2a_cache::exchange::json::Json;
use axum::body::Body;
use http::{Method, Request, Response};
use metrics::Counter;
use serde_json::json;
use tracing::subscriber::set_global_default;

use super::outcome::{AboutTask, Details, Outcome, Pass};
use crate::gateway::dialect::task_id_of;
use crate::gateway::http::results::{self, Editor};

const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_PENDING_BYTES: usize = 4 << 20;
const MAX_CHARS: usize = 256;
/// The status of a request whose caller left before the answer, as nginx logs it.
const HUNG_UP: u16 = 499;

#[derive(Default)]
pub(crate) struct Log {
    is_quiet: bool,
    pub is_json: bool,
    pending: Mutex<Pending>,
    /// One for each outcome, made on first use, when the metrics recorder is in place.
    counters: OnceLock<[Counter; Outcome::NAMES.len()]>,
}

#[derive(Default)]
struct Pending {
    text: Vec<u8>,
    dropped_lines: u64,
}

impl Log {
    /// Starts the writing thread, and takes the cache's warnings too.
    pub(crate) fn start(is_quiet: bool, is_json: bool) -> io::Result<Arc<Self>> {
        let log = Arc::new(Self { is_quiet, is_json, ..Self::default() });
        let written = log.clone();
        thread::Builder::new().name("a2a-cache-log".into()).spawn(move || {
            loop {
                thread::sleep(WRITE_INTERVAL);
                written.write_out();
            }
        })?;
        let subscriber = tracing_subscriber::fmt().with_target(false).with_writer(log.clone());
        _ = if is_json {
            set_global_default(subscriber.json().flatten_event(true).finish())
        } else {
            set_global_default(subscriber.finish())
        };
        Ok(log)
    }

    pub(crate) fn begin(self: Arc<Self>, request: &Request<Body>) -> Line {
        let header = |name| request.headers().get(name)?.to_str().ok().filter(|_| self.is_json);
        let request = (!self.is_quiet).then(|| Requested {
            method: request.method().clone(),
            path: printable(request.uri().path()),
            start: Instant::now(),
            trace_id: header("traceparent").and_then(|it| it.split('-').nth(1)).map(printable),
            request_id: header("x-request-id").map(printable),
        });
        let (details, task_id, took) = Default::default();
        Line {
            log: self,
            request,
            status: HUNG_UP,
            outcome: Outcome::Passed(Pass::CallerLeft),
            details,
            task_id,
            took,
        }
    }

    /// Writes the pending lines to the standard error.
    pub(crate) fn write_out(&self) {
        let mut output = io::stderr().lock();
        let Pending { text, dropped_lines } = mem::take(&mut *self.pending());
        _ = output.write_all(&text);
        if dropped_lines > 0 {
            let message =
                format!("{dropped_lines} lines were dropped, as the log is read too slowly");
            _ = writeln!(output, "{}", self.styled(&message));
        }
    }

    /// `message` as it is, or as a line of JSON.
    pub(crate) fn styled(&self, message: &str) -> String {
        if self.is_json { json!({"message": message}).to_string() } else { message.to_owned() }
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unpoison()
    }

    fn add(&self, write: impl FnOnce(&mut Vec<u8>)) {
        let mut pending = self.pending();
        if pending.text.len() < MAX_PENDING_BYTES {
            write(&mut pending.text);
        } else {
            pending.dropped_lines += 1;
        }
    }

    fn count(&self, outcome: Outcome) {
        let counter =
            |name| metrics::counter!("a2a_cache_gateway_requests_total", "outcome" => name);
        self.counters.get_or_init(|| Outcome::NAMES.map(counter))[outcome.index()].increment(1);
    }
}

impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.add(|text| text.extend_from_slice(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn printable(text: &str) -> String {
    text.chars().take(MAX_CHARS).map(|c| if c.is_ascii_graphic() { c } else { '?' }).collect()
}

struct Requested {
    method: Method,
    path: String,
    start: Instant,
    trace_id: Option<String>,
    request_id: Option<String>,
}

/// A request's line. It is logged when dropped, so a request whose caller hangs up has one too.
pub(crate) struct Line {
    log: Arc<Log>,
    /// `None` if the log is quiet.
    request: Option<Requested>,
    status: u16,
    outcome: Outcome,
    details: Details,
    task_id: Option<String>,
    /// The time until its answer began.
    took: Option<Duration>,
}

impl Line {
    /// A line of JSON waits for the first result of a send, which names its task.
    pub(crate) async fn answered(
        mut self,
        mut response: Response<Body>,
        limit: usize,
    ) -> Response<Body> {
        (self.status, self.outcome) = (response.status().as_u16(), Outcome::of(&response));
        self.details = response.extensions_mut().remove().unwrap_or_default();
        self.took = self.request.as_ref().map(|request| request.start.elapsed());
        match response
            .extensions_mut()
            .remove()
            .filter(|_| self.log.is_json && self.request.is_some())
        {
            Some(AboutTask(None)) => {
                return Box::pin(results::edit(response, limit, Some(self))).await;
            }
            Some(AboutTask(named)) => self.task_id = named,
            None => {}
        }
        response
    }
}

impl Editor for Option<Line> {
    fn wants(&self, _: &[u8]) -> bool {
        self.is_some()
    }

    async fn edit(&mut self, result: &mut Json) -> bool {
        if let Some(mut line) = self.take() {
            line.task_id = task_id_of(result);
        }
        false
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let Self { log, request, status, outcome, details, task_id, took } = self;
        log.count(*outcome);
        let Some(Requested { method, path, start, trace_id, request_id }) = request else { return };
        let (now, name) = (humantime::format_rfc3339_millis(SystemTime::now()), outcome.name());
        let millis = took.unwrap_or_else(|| start.elapsed()).as_secs_f64() * 1000.0;
        let line = if log.is_json {
            let mut line = json!({
                "timestamp": now.to_string(), "method": method.as_str(), "path": path, "status": status,
                "ms": (millis * 1000.0).round() / 1000.0, "outcome": name,
            });
            let known = [
                ("key", details.key.as_ref().map(ToString::to_string)),
                ("differs_in", details.difference()),
                ("trace_id", trace_id.take()),
                ("request_id", request_id.take()),
                ("task_id", task_id.as_deref().map(printable)),
            ];
            for (name, value) in
                known.into_iter().filter_map(|(name, it)| Some((name, it?))).chain(outcome.field())
            {
                line[name] = value.into();
            }
            line.to_string()
        } else {
            let mut line = format!("{now} {method} {path} {status} {millis:.3}ms {name}");
            line.extend(outcome.field().map(|(name, value)| format!(" {name}={value}")));
            line.extend(details.difference().map(|parts| format!(" differs_in={parts:?}")));
            line
        };
        log.add(|text| _ = writeln!(text, "{line}"));
    }
}
