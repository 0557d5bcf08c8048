//! Calls to one peer: each finds its endpoint by route or by card, and records the route.

#![expect(clippy::missing_errors_doc, reason = "every call fails with an `Error`, which says why")]

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use a2a::error_code::INTERNAL_ERROR;
use a2a::{
    AgentCard, CancelTaskRequest, GetTaskRequest, ListTasksRequest, ListTasksResponse,
    SendMessageRequest, SendMessageResponse, SubscribeToTaskRequest, Task,
};
use a2a_cache_client::{Error, ErrorKind, Events, Session, is_settled};
use http::HeaderMap;
use tokio::time::timeout;

use super::agents::{Listing, Purpose};
use super::cached_send::{CachedSend, agent_of};
use super::identity::CallHeaders;
use super::route_recorder::RouteRecorder;
use super::{A2aHttpClient, Outgoing, Reply, RouteHandle};
use crate::exchange::content::stands_alone;
use crate::exchange::marker::{Marker, ReadMarker};
use crate::exchange::writes::{Reach, Writes};
use crate::manager::CacheManager;

/// A task, and the headers of the reply that had it.
type TaskReply = (Task, HeaderMap);

const FIRST_POLL: Duration = Duration::from_millis(100);
const SLOWEST_POLL: Duration = Duration::from_secs(2);

/// A peer, by name. [`A2aHttpClient::peer`] makes one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Peer {
    client: A2aHttpClient,
    name: String,
    agent: Option<String>,
    headers: CallHeaders,
}

/// The endpoint of one call, and what records the routes of its tasks.
struct Destination<'a> {
    session: Session<'a>,
    recorder: RouteRecorder,
    /// The card that named the endpoint, unless a task's route did.
    listing: Option<Arc<Listing>>,
}

impl A2aHttpClient {
    /// The peer of this name. Whether there is one is found out at each call.
    pub fn peer(&self, name: impl Into<String>) -> Peer {
        Peer::new(self.clone(), name.into())
    }
}

impl Peer {
    pub(super) fn new(client: A2aHttpClient, name: String) -> Self {
        Self { client, name, agent: None, headers: CallHeaders::default() }
    }

    /// Picks one of several [agents](Self::agents) that the peer's card lists.
    pub fn agent(mut self, agent: impl Into<String>) -> Self {
        self.agent = Some(agent.into());
        self
    }

    /// Adds a header to this handle's calls, in place of a configured one of that name. It is not sent
    /// for the card. The value is used as it is, with no `${VAR}`.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.0.push((name.into(), value.into()));
        self
    }

    fn cache(&self) -> CacheManager {
        self.client.cache.clone().unwrap_or_else(CacheManager::current)
    }

    /// `None` unless the peer's answers are cached.
    fn writes(&self, recorder: &RouteRecorder) -> Option<Writes> {
        let agent = recorder.peer.config.cache_ttl.map(|_| agent_of(&self.name))?;
        Some(Writes::new(&self.cache(), &agent, Reach::of_peer(&agent)))
    }

    /// Drops the peer's answers that the markers in its reply say are outdated.
    async fn obey(&self, recorder: &RouteRecorder, markers: Vec<ReadMarker>) {
        if let Some(writes) = (!markers.is_empty()).then(|| self.writes(recorder)).flatten() {
            writes.note(markers);
            writes.drop_answers(true).await;
        }
    }

    async fn saw(&self, recorder: &RouteRecorder, task: &Task) {
        recorder.saw(task);
        self.obey(recorder, Marker::all_in_task(task).collect()).await;
    }

    /// This handle, with the headers of one send.
    fn with(&self, headers: CallHeaders) -> Cow<'_, Self> {
        headers.0.into_iter().fold(Cow::Borrowed(self), |peer, (name, value)| {
            Cow::Owned(peer.into_owned().header(name, value))
        })
    }

    /// The peer's card, from the cache if it is fresh there.
    pub async fn card(&self) -> Result<Arc<AgentCard>, Error> {
        Ok(self.listing().await?.card.clone())
    }

    /// The agents that the card lists: each tenant, and `default` for interfaces without one.
    pub async fn agents(&self) -> Result<Vec<String>, Error> {
        Ok(self.listing().await?.agents())
    }

    /// Sends a message and, unless it asks otherwise, waits until its task ends or needs input.
    /// A task that failed is an `Ok` too, so look at its state.
    pub async fn send(&self, message: impl Into<Outgoing>) -> Result<Reply, Error> {
        let Outgoing { request, tags, headers } = message.into();
        self.with(headers).send_request(request, tags).await
    }

    async fn send_request(
        &self,
        request: SendMessageRequest,
        mut tags: Vec<String>,
    ) -> Result<Reply, Error> {
        tags.extend_from_slice(&self.client.tags);
        let (task_id, tenant) = (request.message.task_id.as_deref(), request.tenant.as_deref());
        let is_cacheable = stands_alone(&request);
        let destination = self.find_destination(task_id, tenant, is_cacheable).await?;
        let (start, limit) = (Instant::now(), destination.session.access.limits.request_timeout);
        let waits = request
            .configuration
            .as_ref()
            .is_none_or(|asked| asked.return_immediately != Some(true));
        let poll_for = if waits { limit } else { Duration::ZERO };
        let deliver = |request| self.deliver(&destination, request, start, poll_for);
        let config = &destination.recorder.peer.config;
        let cached = config.cache_ttl.filter(|_| is_cacheable).zip(destination.listing.as_ref());
        let Some((ttl, listing)) = cached else {
            return Ok(Reply { response: deliver(request).await?.0, cached: None });
        };
        let send = CachedSend {
            cache: self.cache(),
            ttl,
            ignores_no_store: config.ignore_no_store,
            tags,
            session: &destination.session,
            deploy: &listing.deploy,
            // Half the time is kept for sending, if the identical send fails. With no time left, this
            // send could start a task and never learn its id.
            max_wait: poll_for / 2,
        };
        Box::pin(send.answer(request, deliver)).await
    }

    /// Sends `request`. Some peers reply before the task has settled, so it is then polled until
    /// `poll_for` has passed since `start`.
    async fn deliver(
        &self,
        Destination { session, recorder, .. }: &Destination<'_>,
        request: SendMessageRequest,
        start: Instant,
        poll_for: Duration,
    ) -> Result<(SendMessageResponse, HeaderMap), Error> {
        let limit = session.access.limits.request_timeout;
        let sent = timeout(limit.saturating_sub(start.elapsed()), session.send(request)).await;
        let (response, headers) =
            sent.map_err(|_| Error::new(&self.name, ErrorKind::Timeout(limit)))??;
        let task = match response {
            SendMessageResponse::Task(task) => task,
            SendMessageResponse::Message(message) => {
                message.task_id.iter().for_each(|id| recorder.record(id, false));
                self.obey(recorder, Marker::all_in_message(&message).collect()).await;
                return Ok((SendMessageResponse::Message(message), headers));
            }
        };
        self.saw(recorder, &task).await;
        let (agent, id) = (self.clone().agent(&recorder.agent), task.id.clone());
        let settled =
            Box::pin(agent.settle((task, headers), poll_for.saturating_sub(start.elapsed()))).await;
        settled
            .map(|(task, headers)| (SendMessageResponse::Task(task), headers))
            .map_err(|error| error.of_task(session.access.redact(&id)))
    }

    /// Sends a message, and streams what follows. Streams are never cached.
    pub async fn stream(&self, message: impl Into<Outgoing>) -> Result<Events, Error> {
        let Outgoing { request, headers, .. } = message.into();
        let peer = self.with(headers);
        let Destination { session, recorder, .. } =
            peer.destination(request.message.task_id.as_deref(), request.tenant.as_deref()).await?;
        let writes = self.writes(&recorder);
        Ok(recorder.watch(session.stream(request).await?, writes))
    }

    /// Gets a task as it is now.
    pub async fn get_task(&self, task_id: &str) -> Result<Task, Error> {
        self.get_with_headers(task_id).await.map(|(task, _)| task)
    }

    async fn get_with_headers(&self, task_id: &str) -> Result<TaskReply, Error> {
        let Destination { session, recorder, .. } = self.destination(Some(task_id), None).await?;
        let request = GetTaskRequest { id: task_id.to_owned(), history_length: None, tenant: None };
        let reply = session.get(request).await?;
        self.saw(&recorder, &reply.0).await;
        Ok(reply)
    }

    /// Gets a page of the agent's tasks. Peers on A2A 0.3 can't do this.
    pub async fn list_tasks(&self, request: ListTasksRequest) -> Result<ListTasksResponse, Error> {
        let Destination { session, recorder, .. } =
            self.destination(None, request.tenant.as_deref()).await?;
        let page = session.list(request).await?;
        let markers = page.tasks.iter().flat_map(Marker::all_in_task).collect();
        self.obey(&recorder, markers).await;
        Ok(page)
    }

    /// Cancels a task. One that is already canceled is returned.
    pub async fn cancel_task(&self, task_id: &str) -> Result<Task, Error> {
        let Destination { session, recorder, .. } = self.destination(Some(task_id), None).await?;
        let request = CancelTaskRequest { id: task_id.to_owned(), metadata: None, tenant: None };
        let task = session.cancel(request).await?;
        self.saw(&recorder, &task).await;
        Ok(task)
    }

    /// Streams a task that is under way, starting with the task as it is now.
    pub async fn subscribe(&self, task_id: &str) -> Result<Events, Error> {
        let Destination { session, recorder, .. } = self.destination(Some(task_id), None).await?;
        let request = SubscribeToTaskRequest { id: task_id.to_owned(), tenant: None };
        let writes = self.writes(&recorder);
        Ok(recorder.watch(session.subscribe(request).await?, writes))
    }

    /// Polls a task until it ends or needs input, and returns it with its artifacts whole. It keeps
    /// polling through transient and internal errors.
    /// After `deadline` it fails with a timeout, and the task goes on.
    pub async fn wait(&self, task_id: &str, deadline: Duration) -> Result<Task, Error> {
        let task = self
            .poll(task_id, deadline)
            .await?
            .map(|(task, _)| task)
            .filter(|task| is_settled(&task.status.state));
        task.ok_or_else(|| Error::new(&self.name, ErrorKind::Timeout(deadline)))
    }

    /// The task once it has settled or, after `poll_for`, as it was last seen.
    pub(super) async fn settle(
        &self,
        seen: TaskReply,
        poll_for: Duration,
    ) -> Result<TaskReply, Error> {
        if is_settled(&seen.0.status.state) || poll_for.is_zero() {
            return Ok(seen);
        }
        Ok(self.poll(&seen.0.id, poll_for).await?.unwrap_or(seen))
    }

    /// Polls until the task settles or the time runs out. `None` if no poll succeeded.
    async fn poll(&self, task_id: &str, poll_for: Duration) -> Result<Option<TaskReply>, Error> {
        let mut last_seen = None;
        let polling = async {
            let mut pause = FIRST_POLL;
            loop {
                let asked_for = match self.get_with_headers(task_id).await {
                    Ok(seen) if is_settled(&seen.0.status.state) => return Ok(Some(seen)),
                    Ok(seen) => last_seen.replace(seen).and(None),
                    // A server whose task store is briefly away answers with an internal error.
                    Err(error) if error.is_transient() || error.code() == Some(INTERNAL_ERROR) => {
                        error.retry_after()
                    }
                    Err(error) => return Err(error),
                };
                tokio::time::sleep(pause.max(asked_for.unwrap_or_default())).await;
                pause = SLOWEST_POLL.min(pause * 3 / 2);
            }
        };
        let outcome = timeout(poll_for, polling).await;
        outcome.unwrap_or(Ok(last_seen))
    }

    pub(super) async fn listing(&self) -> Result<Arc<Listing>, Error> {
        let config = self.client.snapshot();
        let peer = config.peer(&self.name)?;
        self.client.cards.get(&self.client.http, peer, &*config.access(peer)?).await
    }

    async fn destination(
        &self,
        task_id: Option<&str>,
        tenant: Option<&str>,
    ) -> Result<Destination<'_>, Error> {
        self.find_destination(task_id, tenant, false).await
    }

    /// Finds the endpoint by the task's recorded route if that is still valid, and otherwise by the card.
    async fn find_destination(
        &self,
        task_id: Option<&str>,
        tenant: Option<&str>,
        is_cacheable: bool,
    ) -> Result<Destination<'_>, Error> {
        let A2aHttpClient { http, cards, routes, .. } = &self.client;
        let config = self.client.snapshot();
        let peer = config.peer(&self.name)?;
        let mut access = config.access(peer)?;
        let [task_id, agent] = [task_id, self.agent.as_deref().or(tenant)]
            .map(|name| name.filter(|name| !name.is_empty()));

        let recorded =
            task_id.map(|task_id| routes.find(&self.name, task_id)).unwrap_or_default().into_iter();
        let recorded = recorded.filter(|(name, _)| agent.is_none_or(|agent| agent == name));
        let mut recorded: Vec<_> =
            recorded.filter_map(|(name, route)| Some((name, route.endpoint_for(peer)?))).collect();
        if recorded.len() > 1 {
            let candidates = recorded.into_iter().map(|(name, _)| name).collect();
            return Err(Error::new(&self.name, ErrorKind::WhichAgent { candidates }));
        }
        let ((agent, mut endpoint), listing) = if let Some(route) = recorded.pop() {
            (route, None)
        } else {
            let purpose = if task_id.is_some() { Purpose::ExistingTask } else { Purpose::NewWork };
            let listing = cards.get(http, peer, &access).await?;
            (listing.choose(peer, agent, purpose)?, Some(listing))
        };
        let may_be_stored = is_cacheable && peer.config.cache_ttl.is_some();
        self.headers.add_to(Arc::make_mut(&mut access), may_be_stored)?;
        let route = RouteHandle::new(peer, &endpoint);
        // The route keeps only the card's extensions, so that a change of the setting applies at once.
        endpoint.extensions = endpoint.extensions.and(&peer.config.extensions);
        Ok(Destination {
            session: Session { http, access, endpoint },
            recorder: RouteRecorder { routes: routes.clone(), peer: peer.clone(), agent, route },
            listing,
        })
    }
}
