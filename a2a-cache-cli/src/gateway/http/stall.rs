//! Cuts off a caller that sends or reads too slowly. Time spent waiting for the agent never counts.

use std::error::Error;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::BoxError;
use axum::body::{Bytes, HttpBody};
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep};

#[derive(Debug, thiserror::Error)]
#[error("the caller is too slow")]
pub(crate) struct TooSlow;

impl TooSlow {
    pub(crate) fn caused(error: &(dyn Error + 'static)) -> bool {
        let mut causes = std::iter::successors(Some(error), |error| (*error).source());
        causes.any(|it| {
            it.downcast_ref()
                .and_then(io::Error::get_ref)
                .is_some_and(<dyn Error + Send + Sync>::is::<Self>)
        })
    }
}

/// The time that a caller may still keep us waiting. Each byte earns a millisecond back, so a
/// trickle runs out as silence does.
struct StallTimer {
    limit: Duration,
    left: Duration,
    wait: Option<Pin<Box<Sleep>>>,
}

impl StallTimer {
    fn new(limit: Duration) -> Self {
        Self { limit, left: limit, wait: None }
    }

    fn poll_spent(&mut self, cx: &mut Context<'_>) -> Poll<io::Error> {
        ready!(self.wait.get_or_insert_with(|| Box::pin(sleep(self.left))).as_mut().poll(cx));
        Poll::Ready(io::Error::new(io::ErrorKind::TimedOut, TooSlow))
    }

    fn earn(&mut self, bytes: usize) {
        if let Some(wait) = self.wait.take() {
            self.left = wait.deadline().saturating_duration_since(Instant::now());
        }
        self.left = self.limit.min(self.left + Duration::from_millis(bytes as u64));
    }
}

/// A request's body, which fails if the caller stalls.
pub(crate) struct TimedBody(Incoming, StallTimer);

impl TimedBody {
    pub(crate) fn new(body: Incoming, limit: Duration) -> Self {
        Self(body, StallTimer::new(limit))
    }
}

impl HttpBody for TimedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.0).poll_frame(cx)? else {
            return self.1.poll_spent(cx).map(|error| Some(Err(error.into())));
        };
        self.1.earn(frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len));
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

/// A caller's socket, whose writes fail if the caller stops reading.
pub(crate) struct TimedSocket(TcpStream, StallTimer);

impl TimedSocket {
    pub(crate) fn new(socket: TcpStream, limit: Duration) -> Self {
        Self(socket, StallTimer::new(limit))
    }
}

impl AsyncRead for TimedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for TimedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Poll::Ready(written) = Pin::new(&mut self.0).poll_write_vectored(cx, slices)? else {
            return self.1.poll_spent(cx).map(Err);
        };
        self.1.earn(written);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
