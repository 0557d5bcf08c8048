//! A line and a count for each request. A thread writes the lines, so a slow terminal holds up nobody.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, mem, thread};

use a2a_cache::command::util::Unpoison;
use a2a_cache::{MissCause, Source};
use axum::body::Body;
use http::{Method, Request, Response};
use metrics::Counter;

const WRITE_INTERVAL: Duration = Duration::from_millis(50);
const MAX_PENDING_BYTES: usize = 4 << 20;
const MAX_PATH_CHARS: usize = 256;
/// The status of a request whose caller left before the answer, as nginx logs it.
const HUNG_UP: u16 = 499;

/// What became of a request. It is in the response's extensions, unless it is `Passed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Passed,
    Hit(Source),
    Miss(MissCause),
    WouldHit,
    /// A stream began, or a task was handed out, while it waited for an identical request's run.
    Waiting,
    /// It was answered from an earlier try of the same send.
    Retry,
    Task,
    Card,
    Failed,
}

impl Outcome {
    const NAMES: [&str; 9] =
        ["passed", "hit", "miss", "would-hit", "task", "card", "failed", "waiting", "retry"];

    fn index(self) -> usize {
        match self {
            Self::Passed => 0,
            Self::Hit(_) => 1,
            Self::Miss(_) => 2,
            Self::WouldHit => 3,
            Self::Task => 4,
            Self::Card => 5,
            Self::Failed => 6,
            Self::Waiting => 7,
            Self::Retry => 8,
        }
    }
}

pub(crate) fn with_outcome(mut response: Response<Body>, outcome: Outcome) -> Response<Body> {
    response.extensions_mut().insert(outcome);
    response
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::NAMES[self.index()])?;
        match self {
            Self::Hit(source) => write!(f, " source={source:?}"),
            Self::Miss(cause) => write!(f, " reason={cause:?}"),
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
pub(crate) struct Log {
    is_quiet: bool,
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
    pub(crate) fn start(is_quiet: bool) -> io::Result<Arc<Self>> {
        let log = Arc::new(Self { is_quiet, ..Self::default() });
        let written = log.clone();
        thread::Builder::new().name("a2a-cache-log".into()).spawn(move || {
            loop {
                thread::sleep(WRITE_INTERVAL);
                written.write_out();
            }
        })?;
        let subscriber = tracing_subscriber::fmt().with_target(false).with_writer(log.clone());
        _ = tracing::subscriber::set_global_default(subscriber.finish());
        Ok(log)
    }

    pub(crate) fn begin(&self, request: &Request<Body>) -> Line<'_> {
        let request = (!self.is_quiet).then(|| {
            let path = request.uri().path().chars().take(MAX_PATH_CHARS);
            let path = path.map(|c| if c.is_ascii_graphic() { c } else { '?' }).collect();
            (request.method().clone(), path, Instant::now())
        });
        Line { log: self, request, status: HUNG_UP, outcome: Outcome::Passed }
    }

    /// Writes the pending lines to the standard error.
    pub(crate) fn write_out(&self) {
        let mut output = io::stderr().lock();
        let Pending { text, dropped_lines } = mem::take(&mut *self.pending());
        _ = output.write_all(&text);
        if dropped_lines > 0 {
            _ = writeln!(
                output,
                "{dropped_lines} lines were dropped, as the log is read too slowly"
            );
        }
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

/// A request's line. It is logged when dropped, so a request whose caller hangs up has one too.
pub(crate) struct Line<'a> {
    log: &'a Log,
    /// The method, path and start, unless the log is quiet.
    request: Option<(Method, String, Instant)>,
    status: u16,
    outcome: Outcome,
}

impl Line<'_> {
    pub(crate) fn answered(&mut self, response: &Response<Body>) {
        self.status = response.status().as_u16();
        self.outcome = response.extensions().get().copied().unwrap_or(Outcome::Passed);
    }
}

impl Drop for Line<'_> {
    fn drop(&mut self) {
        let Self { log, request, status, outcome } = self;
        log.count(*outcome);
        let Some((method, path, start)) = request else { return };
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        let micros = start.elapsed().as_micros();
        let (millis, fraction) = (micros / 1000, micros % 1000);
        log.add(|text| {
            _ = writeln!(text, "{now} {method} {path} {status} {millis}.{fraction:03}ms {outcome}");
        });
    }
}
