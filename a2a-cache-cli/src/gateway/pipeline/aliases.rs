//! The agent knows none of the ids that hits hand out. A later request that names one reaches the
//! agent with an id that it does know, and the reply comes back with the caller's.
//!
//! | The caller names | The agent gets |
//! |---|---|
//! | a hit's context, for the first time | no context, so that it opens one |
//! | a hit's context again | the one that it opened |
//! | a hit's task, as a reference | the task that ran, if it still has that; otherwise the caller gets an error |
//! | a task that waited for another's run and then ran itself | the task of that run |

use std::sync::Arc;

use a2a::A2AError;
use a2a_cache::Mode;
use a2a_cache::exchange::json::Json;
use a2a_cache::exchange::recording::event::{self, Kind, Object};
use axum::body::Body;
use http::Response;
use http::header::ACCEPT_ENCODING;
use percent_encoding::utf8_percent_encode;

use super::contexts::Alias;
use crate::gateway::Gateway;
use crate::gateway::auth::incoming::Incoming;
use crate::gateway::dialect::{self, AnswerReader, RESERVED};
use crate::gateway::http::body::set_body;
use crate::gateway::http::request_headers;
use crate::gateway::http::results::{self, Editor};
use crate::gateway::tasks::{self, HitTask};

/// The ids of one request that the agent knows by others.
#[derive(Default)]
pub(crate) struct Aliases {
    tasks: Vec<Alias>,
    context: Option<Alias>,
    /// A hit's context for which the agent has none yet.
    new_context: Option<Arc<str>>,
}

impl Aliases {
    /// `task` is the one that the request names, if that is ours.
    pub(crate) async fn of(
        gateway: &Gateway,
        incoming: &Incoming,
        task: Option<&HitTask>,
    ) -> Result<Self, A2AError> {
        let (a2a, mut this) = (&incoming.a2a, Self::default());
        let context = a2a.context_id().filter(|id| tasks::is_our_context(id));
        this.context =
            a2a.task_id().into_iter().chain(context).find_map(|id| gateway.contexts.get(id));
        if let Some((task, (task_id, context_id))) =
            task.and_then(|it| Some((&it.record, it.at_agent()?)))
        {
            this.tasks.push(Alias { ours: task.id.clone(), agents: task_id.into() });
            this.context =
                Some(Alias { ours: task.context_id.as_str().into(), agents: context_id.into() });
        }
        let Some(send) = a2a.send() else { return Ok(this) };
        this.new_context = context.filter(|_| this.context.is_none()).map(Arc::from);
        let references = send.request.message.reference_task_ids.iter().flatten();
        for id in references.filter(|id| tasks::is_ours(id)) {
            let agents = Box::pin(task_that_ran(gateway, incoming, id)).await.ok_or_else(|| {
                let mut error = A2AError::task_not_found(id);
                error.message = format!(
                    "the referenced task {id} was answered from a cache, and the agent does not have \
                     its run; send that message again with `A2A-Cache-Control: no-store`, and refer \
                     to the new task"
                );
                error
            })?;
            this.tasks.push(Alias { ours: id.as_str().into(), agents: agents.into() });
        }
        Ok(this)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.tasks.is_empty() && self.context.is_none() && self.new_context.is_none()
    }

    fn all(&self) -> impl Iterator<Item = &Alias> {
        self.tasks.iter().chain(&self.context)
    }

    pub(crate) fn at_agent<'a>(&'a self, id: &'a str) -> &'a str {
        self.all().find(|alias| *alias.ours == *id).map_or(id, |alias| &alias.agents)
    }

    /// Changes what is forwarded. What was read of the request keeps the caller's ids.
    pub(crate) fn translate_request(&self, Incoming { parts, body, a2a, .. }: &mut Incoming) {
        parts.headers.remove(ACCEPT_ENCODING);
        if !a2a.binding.is_json_rpc() {
            let target =
                self.all().fold(parts.uri.to_string(), |target, Alias { ours, agents }| {
                    target.replace(&**ours, &utf8_percent_encode(agents, RESERVED).to_string())
                });
            parts.uri = target.parse().unwrap_or_else(|_| parts.uri.clone());
        }
        let Some(mut call) = str::from_utf8(body).ok().and_then(Json::parse) else { return };
        let Some(params) = dialect::params_of(a2a.binding, &mut call) else { return };
        let swap = |id: &mut Json| {
            if let Some(text) = id.text().filter(|text| self.at_agent(text) != text) {
                *id = Json::of(self.at_agent(&text));
            }
        };
        for_each_id(params, true, swap);
        if let Some(message) = params.get("message") {
            if self.new_context.is_some() {
                message.take("contextId");
            }
            for_each_id(message, false, swap);
        }
        set_body(parts, body, &call);
    }

    pub(crate) async fn translate_response(
        self,
        gateway: &Arc<Gateway>,
        response: Response<Body>,
    ) -> Response<Body> {
        results::edit(
            response,
            gateway.size_limit,
            Reply { aliases: self, gateway: gateway.clone() },
        )
        .await
    }
}

/// The agent's id for the run that `id` was answered from, if the agent gives that task to this caller.
async fn task_that_ran(gateway: &Gateway, incoming: &Incoming, id: &str) -> Option<String> {
    (gateway.cache.mode() != Mode::Replay).then_some(())?;
    let task = gateway.tasks.find(&gateway.caching, incoming, id).await;
    let agents = match &task {
        Some(task) => {
            let recorded =
                task.answer.as_ref().and_then(|it| it.recording().agent_task_id.as_deref());
            task.at_agent().map(|(task_id, _)| task_id).or(recorded)?
        }
        // It may be the hit of a gateway behind this one.
        None if incoming.caller.repeats_its_headers() => id,
        None => return None,
    };
    // Either way, the caller has sent these headers before.
    let get = incoming.a2a.get_task(request_headers::as_caller(&gateway.caching, incoming), agents);
    let reply = gateway.upstream.send(get).await.ok()?.into_body();
    let reply = axum::body::to_bytes(reply, gateway.size_limit).await.ok()?;
    AnswerReader::new(incoming.a2a.binding).read(&reply).ok().map(|_| agents.to_owned())
}

/// With `has_id`, the object's `id` is a task's.
fn for_each_id(object: &mut Json, has_id: bool, mut visit: impl FnMut(&mut Json)) {
    for name in ["taskId", "contextId"].into_iter().chain(has_id.then_some("id")) {
        object.get(name).into_iter().for_each(&mut visit);
    }
    object.list("referenceTaskIds").iter_mut().for_each(visit);
}

/// A reply on its way to the caller.
struct Reply {
    aliases: Aliases,
    gateway: Arc<Gateway>,
}

impl Editor for Reply {
    async fn edit(&mut self, result: &mut Json) -> bool {
        self.note_context(result);
        let swap = |id: &mut Json| {
            let text = id.text();
            if let Some(alias) = self.aliases.all().find(|it| Some(&*it.agents) == text.as_deref())
            {
                *id = Json::of(&alias.ours);
            }
        };
        let mut swap_all = |object, json: &mut Json| {
            if matches!(object, Object::Event(_) | Object::Message) {
                for_each_id(json, object == Object::Event(Kind::Task), swap);
            }
        };
        // A push config names its task, and a list has many.
        for_each_id(result, false, swap);
        result.list("tasks").iter_mut().for_each(|task| event::visit(task, &mut swap_all));
        event::visit(result, &mut swap_all);
        true
    }
}

impl Reply {
    /// Remembers the context that the agent has opened, and the tasks in it.
    fn note_context(&mut self, result: &mut Json) -> Option<()> {
        let (kind, event) = event::open(result)?;
        let agents = event.get("contextId")?.text().filter(|id| !id.is_empty())?;
        let Aliases { context, new_context, .. } = &mut self.aliases;
        if let Some(ours) = new_context.take().filter(|ours| **ours != agents) {
            let opened = context.insert(Alias { ours, agents: agents.as_str().into() });
            self.gateway.contexts.link(&opened.ours, opened);
        }
        let task_id = event.get(if kind == Kind::Task { "id" } else { "taskId" })?.text()?;
        self.gateway.contexts.link(&task_id, context.as_ref().filter(|it| *it.agents == agents)?);
        Some(())
    }
}
