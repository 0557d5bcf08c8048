//! The network between a process and a test's own Redis.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use std::{io, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use crate::Redis;

const CHUNK_BYTES: usize = 64 << 10;

/// A TCP proxy on loopback that can delay, throttle, hold and cut traffic. It runs on one thread of
/// its own, which ends when the proxy is dropped.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    network: Arc<Network>,
    _stop: oneshot::Sender<()>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Conditions {
    round_trip: Duration,
    bytes_per_second: Option<u32>,
    is_held: bool,
    is_cut: bool,
    /// A connection ends when this changes, so it can't miss a brief cut.
    cuts: u64,
}

/// A request's depth is one more than that of the deepest request answered before it was sent.
#[derive(Debug, Default)]
struct Network {
    conditions: watch::Sender<Conditions>,
    deepest_sent: AtomicU64,
    deepest_answered: AtomicU64,
}

struct Chunk {
    bytes: Vec<u8>,
    due: Instant,
    depth: u64,
}

impl Proxy {
    /// Starts a proxy that passes everything on at once. It outlasts restarts of `redis`.
    #[must_use]
    pub fn to(redis: &Redis) -> Self {
        let (network, upstream) = (Arc::<Network>::default(), redis.port);
        let ((stop, stopped), (tell_port, port)) = (oneshot::channel(), std::sync::mpsc::channel());
        let served = network.clone();
        let serve = async move {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            let listener = socket.listen(4096).unwrap();
            tell_port.send(listener.local_addr().unwrap().port()).unwrap();
            tokio::spawn(served.accept(listener, upstream));
            _ = stopped.await;
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::spawn(move || runtime.block_on(serve));
        Self { port: port.recv().unwrap(), network, _stop: stop }
    }

    /// Its `redis://` URL.
    #[must_use]
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Delays each direction by half of `round_trip`, and a new connection by all of it, as TCP's
    /// handshake does. Requests that are sent together travel together.
    pub fn set_latency(&self, round_trip: Duration) {
        self.network.conditions.send_modify(|now| now.round_trip = round_trip);
    }

    /// Limits each direction of each connection.
    pub fn set_bandwidth(&self, bytes_per_second: u32) {
        self.network.conditions.send_modify(|now| now.bytes_per_second = Some(bytes_per_second));
    }

    /// Delivers nothing until [`resume`](Self::resume), and loses nothing.
    pub fn hold(&self) {
        self.network.conditions.send_modify(|now| now.is_held = true);
    }

    /// Closes every connection, and new ones until [`resume`](Self::resume). Bytes under way are lost.
    pub fn cut(&self) {
        self.network.conditions.send_modify(|now| (now.is_cut, now.cuts) = (true, now.cuts + 1));
    }

    /// Ends a [`hold`](Self::hold) or a [`cut`](Self::cut).
    pub fn resume(&self) {
        self.network.conditions.send_modify(|now| (now.is_held, now.is_cut) = (false, false));
    }

    /// The longest chain of requests during `work`, each sent after the reply to the one before.
    /// Background requests can only add to it. Set a latency, so that a pipeline counts once.
    pub fn round_trips(&self, work: impl FnOnce()) -> u64 {
        let before = self.network.deepest_answered.load(SeqCst);
        work();
        self.network.deepest_sent.load(SeqCst) - before
    }
}

impl Network {
    async fn accept(self: Arc<Self>, listener: TcpListener, upstream: u16) {
        loop {
            let (client, network) = (listener.accept().await.unwrap().0, self.clone());
            tokio::spawn(async move {
                let mut conditions = network.conditions.subscribe();
                let cuts = conditions.borrow().cuts;
                tokio::select! {
                    biased;
                    _ = conditions.wait_for(|now| now.is_cut || now.cuts != cuts) => {}
                    _ = network.connect(client, upstream) => {}
                }
            });
        }
    }

    async fn connect(&self, mut client: TcpStream, upstream: u16) -> io::Result<()> {
        let handshake = self.conditions.borrow().round_trip;
        sleep(handshake).await;
        let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let at_server = AtomicU64::new(0);
        let request_depth = || {
            let depth = self.deepest_answered.load(SeqCst) + 1;
            self.deepest_sent.fetch_max(depth, SeqCst);
            depth
        };
        let reply_depth = || at_server.load(SeqCst);
        tokio::try_join!(
            self.carry(from_client, to_server, request_depth, &at_server),
            self.carry(from_server, to_client, reply_depth, &self.deepest_answered),
        )
        .map(drop)
    }

    /// One direction of a connection. It goes on reading while earlier chunks wait to be delivered.
    async fn carry(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        depth: impl Fn() -> u64,
        deepest_delivered: &AtomicU64,
    ) -> io::Result<()> {
        let (line, mut under_way) = mpsc::unbounded_channel();
        let read = async move {
            let (mut buffer, mut sent) = (vec![0; CHUNK_BYTES], Instant::now());
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let Conditions { round_trip, bytes_per_second, .. } = *self.conditions.borrow();
                let sending =
                    bytes_per_second.map(|rate| Duration::from_secs(length as u64) / rate);
                sent = sent.max(Instant::now()) + sending.unwrap_or_default();
                let bytes = buffer[..length].to_vec();
                _ = line.send(Chunk { bytes, due: sent + round_trip / 2, depth: depth() });
            }
            Ok(())
        };
        let write = async {
            let mut conditions = self.conditions.subscribe();
            while let Some(Chunk { bytes, due, depth }) = under_way.recv().await {
                // Tokio rounds even a sleep that is over up to the next millisecond.
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                _ = conditions.wait_for(|now| !now.is_held).await;
                deepest_delivered.fetch_max(depth, SeqCst);
                to.write_all(&bytes).await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }
}
