//! Steps 5 and 6 on a task of their own, so that a run is stored though its callers have left.
//!
//! | The call has | It |
//! |---|---|
//! | an answer that is due for `refresh_ahead`, or within `stale_while_revalidate` | returns that at once |
//! | another stale answer | returns that after `soft_timeout`, unless the run has ended |
//! | neither | waits for the run |

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use tokio::runtime::Handle;
use tracing::Instrument;

use super::answer::Answer;
use super::miss::Resolved;
use super::{Components, Miss};
use crate::util::sync::within;

/// Past this many, a run stays with its caller.
const MAX_DETACHED: usize = 10_000;

/// One of a manager's detached runs, which `close` waits for.
struct Place(Arc<Components>);

impl Place {
    fn take(cache: &Arc<Components>) -> Option<Self> {
        let (others, place) = (cache.detached.fetch_add(1, SeqCst), Self(cache.clone()));
        (others < MAX_DETACHED).then_some(place)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.detached.fetch_sub(1, SeqCst);
    }
}

impl<R: Send + 'static> Miss<R> {
    /// [`arun`](Self::arun) for a handler with `detach`.
    pub fn detach(self, body: impl Future<Output = R> + Send + 'static) -> impl Future<Output = R> {
        let body = Box::pin(body);
        Box::pin(async move {
            let began = Instant::now();
            let mut guard = match self.resolve().await.unwrap_or_else(|failure| failure.panic()) {
                Resolved::Hit(hit) => return hit.value(),
                Resolved::Run(guard) => guard,
            };
            let found = guard
                .call()
                .zip(guard.flight())
                .filter(|(call, _)| call.cache.settings.mode.serves_by_ttl());
            let Some(((call, flight), runtime)) = found.zip(Handle::try_current().ok()) else {
                return guard.run(body).await;
            };
            let Some(place) = Place::take(&call.cache) else { return guard.run(body).await };
            let (cache, context, policy, rebuild) =
                (call.cache.clone(), call.context.clone(), call.times.policy, guard.shape.rebuild);
            let [at_once, later] = [policy.stale_while_revalidate, policy.grace()]
                .map(|grace| call.local_answer(flight, grace));
            let serve = |answer: Answer| {
                answer.deliver(&context, &cache);
                rebuild(&*answer.entry.value)
            };
            if at_once.is_some() {
                guard.context_mut().and_then(|context| context.observer.take());
            }
            let run = async move {
                let _place = place;
                guard.run(body).await
            };
            let mut run = runtime.spawn(run.in_current_span());
            if let Some(answer) = at_once {
                return serve(answer);
            }
            let mut ended = None;
            if let Some((patience, stale)) = policy.soft_timeout.zip(later) {
                ended = within(patience.saturating_sub(began.elapsed()), &mut run).await;
                if ended.is_none() && !stale.entry.token.is_revoked() {
                    return serve(stale);
                }
            }
            let ended = if let Some(ended) = ended { ended } else { run.await };
            ended.unwrap_or_else(|error| {
                resume_unwind(error.try_into_panic().unwrap_or_else(|error| Box::new(error)))
            })
        })
    }
}
