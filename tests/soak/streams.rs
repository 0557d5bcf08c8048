//! A worker's streams: read whole, dropped halfway, failing midway, and joined.

use std::pin::pin;
use std::process;
use std::time::Duration;

use a2a_cache::{a2a_cached, arefresh};
use fastrand::Rng;
use futures::future::join;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use tokio::time::sleep;

use crate::history::{Answer, Ending, Event, Handler, PIECES, Piece, Question, Reading, Span, now};
use crate::worker::{finish_run, record};

const PIECE_TIME: Duration = Duration::from_millis(3);

/// Neither `Clone` nor made from the cache's error, so it rules out joining live.
#[derive(Debug)]
struct Failure;

/// What the run does, if this caller is the one to start it.
#[derive(Clone, Copy)]
enum Plan {
    Finish,
    FailAt(usize),
    Planted(Flaw),
}

/// A planted fault.
#[derive(Clone, Copy)]
enum Flaw {
    OtherCaller,
    Splice,
    EarlyEnd,
    NeedlessError,
}

impl Flaw {
    const ALL: [Self; 4] = [Self::OtherCaller, Self::Splice, Self::EarlyEnd, Self::NeedlessError];

    fn run(self, question: Question) -> BoxStream<'static, Result<Piece, Failure>> {
        let half = run(question, Plan::Finish).take(PIECES / 2);
        match self {
            Self::OtherCaller => run(Question { caller: u8::MAX, ..question }, Plan::Finish),
            Self::Splice => {
                let retry = stream::once(async move { run(question, Plan::Finish) }).flatten();
                half.chain(retry.skip(PIECES / 2)).boxed()
            }
            Self::EarlyEnd => half.boxed(),
            Self::NeedlessError => half.chain(stream::iter([Err(Failure)])).boxed(),
        }
    }
}

fn run(question: Question, plan: Plan) -> BoxStream<'static, Result<Piece, Failure>> {
    let (last, run_will_fail) = match plan {
        Plan::Finish => (PIECES - 1, false),
        Plan::FailAt(index) => (index, true),
        Plan::Planted(flaw) => return flaw.run(question),
    };
    let began = now();
    let piece = move |index| async move {
        sleep(PIECE_TIME).await;
        let answer = if index < last {
            Answer { question, worker: process::id(), run: Span::since(began) }
        } else if run_will_fail {
            return Err(Failure);
        } else {
            finish_run(question, began)
        };
        Ok(Piece { index, answer, run_will_fail })
    };
    stream::iter(0..=last).then(piece).boxed()
}

#[a2a_cached(agent_id = "stream", stream, skip(plan), tags(question.doc.to_string()))]
fn live(question: Question, plan: Plan) -> impl Stream<Item = anyhow::Result<Piece>> + Send {
    run(question, plan).map_err(|Failure| anyhow::anyhow!("the run failed"))
}

#[a2a_cached(agent_id = "stream", stream, skip(plan), tags(question.doc.to_string()))]
async fn replayed(question: Question, plan: Plan) -> BoxStream<'static, Result<Piece, Failure>> {
    sleep(PIECE_TIME).await;
    run(question, plan)
}

/// One caller's choices.
struct Reader {
    question: Question,
    plan: Plan,
    is_refresh: bool,
    /// How many pieces it reads before it drops the stream.
    drops_after: Option<usize>,
}

impl Reader {
    fn random(question: Question, is_faulty: bool, rng: &mut Rng) -> Self {
        let plan = match rng.u8(..6) {
            0 => Plan::FailAt(rng.usize(..PIECES)),
            1 | 2 if is_faulty => Plan::Planted(rng.choice(Flaw::ALL).unwrap()),
            _ => Plan::Finish,
        };
        let drops_after = (rng.u8(..4) == 0).then(|| rng.usize(..PIECES));
        Self { question, plan, is_refresh: rng.u8(..100) == 0, drops_after }
    }

    async fn call(&self) {
        let (question, plan, began) = (self.question, self.plan, now());
        let call = async {
            if question.handler == Handler::LiveStream {
                self.read(began, live(question, plan)).await;
            } else {
                self.read(began, replayed(question, plan).await).await;
            }
        };
        if self.is_refresh { arefresh(call).await } else { call.await }
    }

    async fn read<E>(&self, began: Duration, stream: impl Stream<Item = Result<Piece, E>>) {
        let (mut stream, mut pieces, mut first_piece_at) = (pin!(stream), Vec::new(), None);
        let ending = loop {
            if self.drops_after == Some(pieces.len()) {
                break Ending::Dropped;
            }
            match stream.next().await {
                Some(Ok(piece)) => pieces.push(piece),
                Some(Err(_)) => break Ending::Failed,
                None => break Ending::Finished,
            }
            first_piece_at.get_or_insert_with(now);
        };
        record(&Event::Reading(Reading {
            worker: process::id(),
            span: Span::since(began),
            question: self.question,
            is_refresh: self.is_refresh,
            pieces,
            first_piece_at,
            ending,
        }));
    }
}

/// Calls once, and half the time again while the first call may still be running.
pub(crate) async fn call(question: Question, is_faulty: bool, rng: &mut Rng) {
    let [first, second] = [(); 2].map(|()| Reader::random(question, is_faulty, rng));
    let delay = rng.bool().then(|| PIECE_TIME * rng.u32(..6));
    let overlapping = async {
        if let Some(delay) = delay {
            sleep(delay).await;
            second.call().await;
        }
    };
    join(first.call(), overlapping).await;
}
