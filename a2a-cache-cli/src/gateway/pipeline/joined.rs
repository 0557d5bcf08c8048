//! A stream that joins an identical send's run: it gets a task of its own, the events so far, and then the rest.

use std::sync::Arc;
use std::time::Duration;

use a2a::{Message, Part, Role, TaskState};
use a2a_cache::Source;
use a2a_cache::exchange::joining::{BROKE_OFF, News};
use a2a_cache::exchange::recording::MessageContent;
use a2a_cache::exchange::send::{Found, Sender};
use axum::body::Body;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use http::Response;
use tokio::sync::mpsc;

use super::call::{Call, Finding};
use crate::gateway::dialect;
use crate::gateway::http::response_headers::repeat_lasting;
use crate::gateway::report::outcome::{Outcome, with_outcome};
use crate::gateway::tasks::{HitTask, State};

/// How often a stream that has no news looks whether its task has been canceled.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) async fn answer(
    call: Arc<Call>,
    mut finding: BoxFuture<'static, Finding>,
) -> Response<Body> {
    let first = tokio::select! {
        biased;
        found = &mut finding => Err(found),
        Some(news) = call.joiner.next(|| call.unkeyed()), if call.joiner().is_some() => Ok(news),
    };
    let first = match first {
        Ok(news) => news,
        Err(found) => return call.respond(found).await,
    };
    let mut response = dialect::event_stream(Body::empty());
    repeat_lasting(&first.recording.headers, response.headers_mut());
    let (task, (to_caller, mut bodies)) = (call.waiting_task(), mpsc::channel(1));
    call.gateway.tasks.save(&call.incoming.caller.id, task.clone()).await;
    call.gateway.runs.clone().spawn(async move {
        let content = call.incoming.message_content();
        let last = match content
            .map(|content| pass_on(&call, &task, content, first, finding, &to_caller))
        {
            Some(passing) => passing.await,
            None => None,
        };
        let last = if let Some(last) = last { last } else { break_off(&call, task).await };
        _ = to_caller.send(last).await;
    });
    let events = stream::poll_fn(move |cx| bodies.poll_recv(cx)).flat_map(Body::into_data_stream);
    with_outcome(response.map(|_| Body::from_stream(events)), Outcome::Hit(Source::Joined))
}

/// Returns the last events, or `None` if the run gives no answer. The task gets its answer even if its caller has left.
async fn pass_on(
    call: &Call,
    task: &HitTask,
    content: MessageContent,
    first: News,
    mut finding: BoxFuture<'static, Finding>,
    to_caller: &mpsc::Sender<Body>,
) -> Option<Body> {
    let (Call { gateway, incoming, joiner, .. }, mut news) = (call, Some(first));
    let found = loop {
        if let Some(news) = news.take() {
            _ = to_caller.send(task.record.events(news, content.clone(), &incoming.a2a)).await;
        }
        tokio::select! {
            biased;
            (found, _) = &mut finding => break found,
            next = joiner.next(|| call.unkeyed()) => news = Some(next?),
            () = tokio::time::sleep(LOOK_EVERY) => {
                let now = gateway.tasks.find(&gateway.caching, incoming, &task.record.id).await;
                if let Some(canceled) = now.filter(|it| matches!(it.record.state, State::Ended(_))) {
                    return canceled.updates(&incoming.a2a).map(Body::from);
                }
                _ = to_caller.send(": waiting\n\n".into()).await;
            }
        }
    };
    let Found::Hit(replay) = found else { return None };
    call.replay(task.record.clone(), replay).await.map(Response::into_body)
}

async fn break_off(call: &Call, mut task: HitTask) -> Body {
    task.record.state = State::ended(
        TaskState::Failed,
        Some(Message::new(Role::Agent, vec![Part::text(BROKE_OFF)])),
    );
    call.gateway.tasks.save(&call.incoming.caller.id, task.clone()).await;
    task.updates(&call.incoming.a2a).unwrap_or_default().into()
}
