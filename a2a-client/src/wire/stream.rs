//! The events of a streaming send or a subscription.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use a2a::{SendMessageResponse, StreamResponse, Task, TaskState, TaskStatus};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use reqwest::Response;
use sse_stream::SseByteStream;
use tokio::time::timeout;

use super::answer;
use super::json::decoded_bytes;
use super::reply::Expected;
use crate::is_settled;
use crate::net::http::has_media_type;
use crate::{Access, Assembler, Error, ErrorKind, ResultReader};

/// In bytes.
#[derive(Default)]
struct Size {
    wire: usize,
    decoded: usize,
}

/// A stream of a task's events. It ends after a direct message, or when the task has ended or
/// needs input. If it breaks off before that, its last item is an error.
#[must_use = "a stream does nothing unless it is polled"]
pub struct Events {
    /// Each event, and its size.
    sized: BoxStream<'static, Result<(StreamResponse, Size), Error>>,
    access: Arc<Access>,
    /// Whether events have been taken, so that `finish` would miss them.
    taken: bool,
}

impl Events {
    pub(crate) async fn open(
        access: Arc<Access>,
        response: Response,
        expected: Expected,
    ) -> Result<Self, Error> {
        let events =
            if response.status().is_success() && has_media_type(&response, "text/event-stream") {
                Reader::new(access.clone(), response, expected).into_stream()
            } else {
                // Errors come as plain JSON. So may the one event of an agent that does not stream.
                let event = access.unary(response, expected).await?;
                let early = (progress(&event) == StreamState::Running)
                    .then(|| Err(access.error(ErrorKind::StreamEndedEarly)));
                stream::iter([Ok((event, Size::default()))].into_iter().chain(early)).boxed()
            };
        Ok(Self { sized: events, access, taken: false })
    }

    /// Shows each event to `watcher` as it is read, and holds it back until the watcher's future is ready.
    #[doc(hidden)]
    pub fn watched<F: Future<Output = ()> + Send + 'static>(
        self,
        mut watcher: impl FnMut(&StreamResponse) -> F + Send + 'static,
    ) -> Self {
        let sized = self.sized.and_then(move |sized| watcher(&sized.0).map(|()| Ok(sized)));
        Self { sized: sized.boxed(), ..self }
    }

    /// Reads the stream to its end, and returns the task with its chunks assembled, or the direct
    /// message. It is an error to take events from the stream first.
    pub async fn finish(mut self) -> Result<SendMessageResponse, Error> {
        if self.taken {
            return Err(self
                .access
                .error(ErrorKind::InvalidRequest("`finish` needs a stream that is still unread")));
        }
        let (mut task, mut assembler, mut total) = (None, Assembler::default(), Size::default());
        let mut last_said = None;
        while let Some((event, size)) = self.sized.next().await.transpose()? {
            total.wire = total.wire.saturating_add(size.wire);
            total.decoded = total.decoded.saturating_add(size.decoded);
            self.access.allow(
                "max_stream_bytes",
                self.access.limits.max_stream_bytes,
                total.wire,
            )?;
            self.access.allow_decoded(total.decoded)?;
            last_said = match &event {
                StreamResponse::StatusUpdate(update) => {
                    update.status.message.clone().filter(answer::is_answer).or(last_said)
                }
                // These put a later answer in the history themselves.
                StreamResponse::Message(message) if answer::is_answer(message) => None,
                StreamResponse::Task(task) if answer::in_history(task).is_some() => None,
                _ => last_said,
            };
            match (&mut task, event) {
                (None, StreamResponse::Message(message)) => {
                    return Ok(SendMessageResponse::Message(message));
                }
                // A closing snapshot may leave out the artifacts that were streamed.
                (Some(Task { artifacts, .. }), StreamResponse::Task(last))
                    if last.artifacts.as_ref().is_none_or(Vec::is_empty) =>
                {
                    task = Some(Task { artifacts: artifacts.take(), ..last });
                }
                (task, event) => {
                    assembler.apply(task.get_or_insert_with(|| blank_task(&event)), event);
                }
            }
        }
        let mut task = task.ok_or_else(|| self.access.error(ErrorKind::StreamEndedEarly))?;
        // A server moves the message of each earlier status to the history, which a stream leaves out.
        if answer::lacks_answer(&task) {
            task.history.get_or_insert_default().extend(last_said);
            answer::take_from_history(&mut task);
        }
        Ok(SendMessageResponse::Task(task))
    }
}

/// Not every server starts a stream with its task.
fn blank_task(event: &StreamResponse) -> Task {
    let (id, context_id) = match event {
        StreamResponse::StatusUpdate(update) => (update.task_id.clone(), update.context_id.clone()),
        StreamResponse::ArtifactUpdate(update) => {
            (update.task_id.clone(), update.context_id.clone())
        }
        StreamResponse::Task(_) | StreamResponse::Message(_) => Default::default(),
    };
    let status = TaskStatus { state: TaskState::Unspecified, message: None, timestamp: None };
    Task { id, context_id, status, artifacts: None, history: None, metadata: None }
}

impl Stream for Events {
    type Item = Result<StreamResponse, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.taken = true;
        self.sized.poll_next_unpin(cx).map_ok(|(event, _)| event)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").field("peer", &self.access.peer).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum StreamState {
    Running,
    /// The stream may close here, or go on.
    MayEnd,
    Ended,
}

fn progress(event: &StreamResponse) -> StreamState {
    match event {
        StreamResponse::Message(_) => StreamState::Ended,
        StreamResponse::StatusUpdate(update) if update.status.state == TaskState::InputRequired => {
            StreamState::Ended
        }
        // The stream of a follow-up may start with the task as it stood, still asking for input.
        StreamResponse::Task(Task { status, .. })
        | StreamResponse::StatusUpdate(a2a::TaskStatusUpdateEvent { status, .. }) => {
            match &status.state {
                state if state.is_terminal() => StreamState::Ended,
                state if is_settled(state) => StreamState::MayEnd,
                _ => StreamState::Running,
            }
        }
        StreamResponse::ArtifactUpdate(_) => StreamState::Running,
    }
}

struct Reader {
    events: SseByteStream<BoxStream<'static, Result<Bytes, Error>>>,
    /// The bytes given to the parser since its last event.
    unfinished: Arc<AtomicUsize>,
    access: Arc<Access>,
    expected: Expected,
    results: ResultReader,
    status: u16,
    progress: StreamState,
    has_task: bool,
}

impl Reader {
    fn new(access: Arc<Access>, response: Response, expected: Expected) -> Self {
        let (unfinished, status) = (Arc::<AtomicUsize>::default(), response.status().as_u16());
        // The parser asks for more only when it has used up the last chunk.
        let state = (response, access.clone(), unfinished.clone());
        let chunks = stream::try_unfold(state, async |(mut response, access, unfinished)| {
            let silence = access.limits.stream_silence;
            check_event_size(&access, unfinished.load(Relaxed))?;
            let chunk = timeout(silence, response.chunk())
                .await
                .map_err(|_| access.error(ErrorKind::Timeout(silence)))?;
            let chunk = chunk.map_err(|cause| {
                access.caused_by(ErrorKind::StreamEndedEarly, cause.without_url())
            })?;
            unfinished.fetch_add(chunk.as_ref().map_or(0, Bytes::len), Relaxed);
            Ok(chunk.map(|chunk| (chunk, (response, access, unfinished))))
        });
        let events = SseByteStream::new(chunks.boxed());
        Self {
            events,
            unfinished,
            access,
            results: expected.reader(),
            expected,
            status,
            progress: StreamState::Running,
            has_task: false,
        }
    }

    fn into_stream(self) -> BoxStream<'static, Result<(StreamResponse, Size), Error>> {
        let events = stream::try_unfold(self, async |mut reader| {
            let event =
                reader.next().await.map_err(|error| error.with_status(reader.status, None))?;
            Ok(event.map(|event| (event, reader)))
        });
        events.fuse().boxed()
    }

    async fn next(&mut self) -> Result<Option<(StreamResponse, Size)>, Error> {
        while self.progress != StreamState::Ended {
            let data = match self.events.next().await {
                Some(Ok(event))
                    if matches!(
                        event.event.as_deref(),
                        Some("ping" | "heartbeat" | "keepalive")
                    ) =>
                {
                    String::new()
                }
                Some(Ok(event)) => event.data.unwrap_or_default(),
                Some(Err(error)) => return Err(self.convert(error)),
                None if self.progress == StreamState::MayEnd => break,
                None => return Err(self.access.error(ErrorKind::StreamEndedEarly)),
            };
            self.unfinished.store(0, Relaxed);
            check_event_size(&self.access, data.len())?;
            if !data.trim().is_empty() {
                let size = Size { wire: data.len(), decoded: decoded_bytes(data.as_bytes()) };
                self.access.allow_decoded(size.decoded)?;
                let event = self.expected.read(&self.access, &mut self.results, data.as_bytes())?;
                // Some peers begin by repeating what they were sent.
                if matches!(&event, StreamResponse::Message(said) if said.role == a2a::Role::User) {
                    continue;
                }
                let is_message = matches!(event, StreamResponse::Message(_));
                // A message in the middle of a task does not end it.
                self.progress = if is_message && self.has_task {
                    StreamState::Running
                } else {
                    progress(&event)
                };
                if self.expected.is_subscription
                    && matches!(&event, StreamResponse::Task(task) if task.status.state == TaskState::InputRequired)
                {
                    self.progress = StreamState::Ended;
                }
                self.has_task |= !is_message;
                return Ok(Some((event, size)));
            }
        }
        Ok(None)
    }

    fn convert(&self, error: sse_stream::Error) -> Error {
        match error {
            sse_stream::Error::Body(cause) => match cause.downcast::<Error>() {
                Ok(ours) => *ours,
                Err(cause) => self.access.caused_by(ErrorKind::Transport, cause),
            },
            cause => self.access.caused_by(ErrorKind::Malformed, cause),
        }
    }
}

fn check_event_size(access: &Access, bytes: usize) -> Result<(), Error> {
    access.allow("max_event_bytes", access.limits.max_event_bytes, bytes)
}
