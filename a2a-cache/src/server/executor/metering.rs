//! Counts what an executor spends, whether or not its run is stored.

use std::sync::{Arc, LazyLock, Mutex};
use std::task::Poll;

use a2a_server::{AgentExecutor, ExecutorContext};
use futures_util::{StreamExt, stream};

use super::by_task::ByTask;
use crate::call::{CachedRun, Context};
use crate::exchange::usage::UsageMeter;
use crate::server::events::Events;
use crate::stats::AgentCounters;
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

/// Runs `executor` inside `run`, and counts the usage that its events report.
pub(super) fn execute(
    executor: &dyn AgentExecutor,
    context: ExecutorContext,
    run: CachedRun,
    agent: Arc<AgentCounters>,
) -> Events {
    let enclosing = METERED.all(&context.task_id);
    let listed =
        METERED.insert(&context.task_id, MeteredRun { run, counted_inside: Mutex::default() });
    let mut meter = context.stored_task.as_ref().map(UsageMeter::after).unwrap_or_default();
    let mut events = inside(&listed.value.run, &agent).enter(|| executor.execute(context));
    let metered = stream::poll_fn(move |cx| {
        let own = &listed;
        let poll = inside(&own.value.run, &agent).enter(|| events.poll_next_unpin(cx));
        if let Poll::Ready(Some(Ok(event))) = &poll
            && let tokens = meter.read(event)
            && tokens > 0.0
        {
            own.value.count(tokens, &enclosing);
        }
        poll
    });
    metered.boxed()
}

/// The current context, within `run`. If another run reads the events, it still inherits from them.
fn inside(run: &CachedRun, agent: &Arc<AgentCounters>) -> Context {
    let mut context = Context::current();
    context.run = if context.run.is_active() && !run.is_within(&context.run.nearest_active()) {
        CachedRun::uncached_within(&context.run, Some(agent.clone()))
    } else {
        run.clone()
    };
    context
}
