//! Counts what an executor spends, and drops what it outdates, whether or not its run is stored.

use std::sync::{Arc, LazyLock, Mutex};
use std::task::Poll;

use a2a_server::{AgentExecutor, ExecutorContext};
use futures_util::{FutureExt, StreamExt, stream};

use super::by_task::ByTask;
use crate::call::{CachedRun, Context};
use crate::exchange::usage::UsageMeter;
use crate::exchange::writes::{Reach, Writes};
use crate::server::events::Events;
use crate::util::sync::Unpoison;

/// The runs whose events are being read, recorded or not.
static METERED: LazyLock<ByTask<MeteredRun>> = LazyLock::new(ByTask::default);

struct MeteredRun {
    run: CachedRun,
    /// Tokens that a `CachedExecutor` inside this run has counted, and that this run's events may repeat.
    counted_inside: Mutex<f64>,
}

impl MeteredRun {
    fn count(&self, reported: f64, enclosing: &[Arc<Self>]) {
        let mut counted = self.counted_inside.lock().unpoison();
        let repeated = reported.min(*counted);
        *counted -= repeated;
        drop(counted);
        self.run.spent("tokens", reported - repeated);
        for outer in enclosing {
            *outer.counted_inside.lock().unpoison() += reported - repeated;
        }
    }
}

/// The innermost run of a task.
pub(super) fn run_of(context: &ExecutorContext) -> Option<CachedRun> {
    METERED.all(&context.task_id).pop().map(|metered| metered.run.clone())
}

/// Runs `executor` inside `run`, and obeys what its events report.
pub(super) fn execute(
    executor: &dyn AgentExecutor,
    context: ExecutorContext,
    run: CachedRun,
    reach: Reach,
) -> Events {
    let writes = Writes::of_run(run.clone(), reach);
    let enclosing = METERED.all(&context.task_id);
    let listed =
        METERED.insert(&context.task_id, MeteredRun { run, counted_inside: Mutex::default() });
    let mut meter = context.stored_task.as_ref().map(UsageMeter::after).unwrap_or_default();
    let mut events = inside(&listed.value.run).enter(|| executor.execute(context));
    let metered = stream::poll_fn(move |cx| {
        let own = &listed;
        let poll = inside(&own.value.run).enter(|| events.poll_next_unpin(cx));
        if let Poll::Ready(Some(Ok(event))) = &poll
            && let tokens = meter.read(event)
            && tokens > 0.0
        {
            own.value.count(tokens, &enclosing);
        }
        poll
    });
    // `None` marks the end of the events.
    let obeyed = metered.map(Some).chain(stream::iter([None])).filter_map(move |item| {
        let dropped = match &item {
            Some(Ok(event)) => writes.before(event).left_future(),
            _ => writes.drop_answers(true).right_future(),
        };
        dropped.map(|()| item)
    });
    obeyed.boxed()
}

/// The current context, within `run`. If another run reads the events, it still inherits from them.
fn inside(run: &CachedRun) -> Context {
    let mut context = Context::current();
    context.run = if context.run.is_active() && !run.is_within(&context.run.nearest_active()) {
        CachedRun::uncached_within(&context.run, run.owner())
    } else {
        run.clone()
    };
    context
}
