//! A response's body on its way to a caller, who may be slow or gone, while the gateway reads it too.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use a2a_cache::NotStorable;
use axum::body::{Body, BodyDataStream, Bytes};
use futures_util::{Stream, StreamExt, stream};
use sse_stream::{Sse, SseByteStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

/// How many bytes a caller may fall behind before the agent has to wait for it.
const BACKLOG_BYTES: u32 = 16 << 20;
/// What a chunk takes beside its bytes.
const CHUNK_OVERHEAD: u32 = 256;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Why a caller reads no more.
#[derive(PartialEq)]
pub(crate) enum Gone {
    /// It has the whole body.
    Answered,
    HungUp,
}

type Chunk = (Result<Bytes, axum::Error>, Option<OwnedSemaphorePermit>);

pub(crate) struct Tee {
    /// A chunk that waits for room. It is kept here so that [`next`](Self::next) can be dropped.
    held: Option<Bytes>,
    from_agent: BodyDataStream,
    /// `None` once the body has ended.
    to_caller: Option<mpsc::UnboundedSender<Chunk>>,
    room: Arc<Semaphore>,
}

/// The agent's body broke off.
#[derive(Debug, thiserror::Error)]
#[error("the agent's response broke off")]
pub(crate) struct BrokeOff;

impl Tee {
    /// Returns the caller's body too.
    pub(crate) fn new(body: Body) -> (Self, Body) {
        let (sender, mut chunks) = mpsc::unbounded_channel::<Chunk>();
        let chunks = stream::poll_fn(move |cx| chunks.poll_recv(cx)).map(|(chunk, _room)| chunk);
        let room = Arc::new(Semaphore::new(BACKLOG_BYTES as usize));
        (
            Self { held: None, from_agent: body.into_data_stream(), to_caller: Some(sender), room },
            Body::from_stream(chunks),
        )
    }

    /// The agent's next chunk, which the caller has been given.
    pub(crate) async fn next(&mut self) -> Option<Result<Bytes, BrokeOff>> {
        let to_caller = self.to_caller.as_ref()?;
        let next = match self.held.take() {
            Some(chunk) => Some(Ok(chunk)),
            None => self.from_agent.next().await,
        };
        match next {
            Some(Ok(chunk)) => {
                self.held = Some(chunk.clone());
                let bytes =
                    u32::try_from(chunk.len()).unwrap_or(u32::MAX).saturating_add(CHUNK_OVERHEAD);
                let room = self.room.clone().acquire_many_owned(bytes.min(BACKLOG_BYTES)).await;
                _ = to_caller.send((Ok(chunk), room.ok()));
                self.held.take().map(Ok)
            }
            Some(Err(error)) => {
                _ = self.to_caller.take()?.send((Err(error), None));
                Some(Err(BrokeOff))
            }
            None => self.to_caller.take().and(None),
        }
    }

    /// The events of a stream, until it ends or breaks off. One that is longer than `max_bytes` is an error.
    pub(crate) fn events(
        &mut self,
        max_bytes: usize,
    ) -> impl Stream<Item = Result<Sse, NotStorable>> + Unpin {
        let unfinished = Arc::new(AtomicUsize::new(0));
        let chunks =
            stream::unfold((self, unfinished.clone()), move |(tee, unfinished)| async move {
                let chunk = tee.next().await?;
                let bytes = chunk.as_ref().map_or(0, Bytes::len);
                (unfinished.fetch_add(bytes, Relaxed) + bytes <= max_bytes)
                    .then_some((chunk, (tee, unfinished)))
            });
        let mut events = SseByteStream::new(chunks.boxed());
        stream::poll_fn(move |cx| {
            let event = ready!(events.poll_next_unpin(cx)).and_then(Result::ok);
            let is_too_large = unfinished.swap(0, Relaxed) > max_bytes;
            Poll::Ready(event.map(Ok).or(is_too_large.then_some(Err(NotStorable::TooLarge))))
        })
    }

    /// The whole of a body that is no stream.
    pub(crate) async fn whole(&mut self, max_bytes: usize) -> Result<Vec<u8>, NotStorable> {
        let mut reply = Vec::new();
        while let Some(chunk) = self.next().await {
            reply.extend_from_slice(&chunk.or(Err(NotStorable::Unfinished))?);
            if reply.len() > max_bytes {
                return Err(NotStorable::TooLarge);
            }
        }
        Ok(reply)
    }

    /// Returns once the caller reads no more.
    pub(crate) fn abandoned(&self) -> impl Future<Output = Gone> + use<> {
        let to_caller = self.to_caller.as_ref().map(mpsc::UnboundedSender::downgrade);
        async move {
            // A strong sender would keep the caller's body from ending, so this looks now and then.
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                match to_caller.as_ref().and_then(mpsc::WeakUnboundedSender::upgrade) {
                    None => return Gone::Answered,
                    Some(sender) if sender.is_closed() => return Gone::HungUp,
                    Some(_) => {}
                }
            }
        }
    }

    /// Gives the caller the rest, for as long as it is there.
    pub(crate) async fn pass_on_rest(mut self) {
        let Some(to_caller) = self.to_caller.clone() else { return };
        tokio::select! {
            () = to_caller.closed() => {}
            () = async { while self.next().await.is_some() {} } => {}
        }
    }
}
