//! The route cache: where each task was created, so that later calls about it go there too.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::SystemTime;

use a2a_cache_client::{Binding, Endpoint, Extensions};
use hashlink::LinkedHashMap;
use url::Url;

use super::config::{KnownPeer, PeerAddress};
use crate::util::sync::Unpoison;

/// A task with a longer id gets no route, so that a peer can't make routes large.
const MAX_TASK_ID_BYTES: usize = 1024;

/// Where a task lives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouteHandle {
    /// The URL that created the task.
    pub rpc_url: Url,
    /// The tenant that it was created under.
    pub tenant: Option<String>,
    /// The binding and version.
    pub binding: Binding,
    /// When the route was recorded.
    pub inserted_at: SystemTime,
    /// Where the peer was at that time.
    address: PeerAddress,
    /// The extensions that its card required.
    extensions: Extensions,
}

impl RouteHandle {
    pub(super) fn new(peer: &KnownPeer, endpoint: &Endpoint) -> Self {
        let Endpoint { url, tenant, binding, extensions } = endpoint.clone();
        Self {
            rpc_url: url,
            tenant,
            binding,
            inserted_at: SystemTime::now(),
            address: peer.address.clone(),
            extensions,
        }
    }

    /// `None` if the peer has moved since, or the origin is no longer trusted.
    pub(super) fn endpoint_for(self, peer: &KnownPeer) -> Option<Endpoint> {
        let holds = self.address == peer.address && peer.trusts(&self.rpc_url);
        let Self { rpc_url: url, tenant, binding, extensions, .. } = self;
        holds.then_some(Endpoint { url, tenant, binding, extensions })
    }
}

/// A bounded map from a peer, an agent and a task id to a [`RouteHandle`]. Clones share it.
///
/// When it is full, the route of a finished task goes first, and then the oldest.
#[derive(Clone)]
pub struct RouteCache(Arc<Mutex<Routes>>);

/// A peer and a task id.
type TaskKey = Arc<(String, String)>;

struct Routes {
    capacity: usize,
    /// Each by task and agent, oldest first.
    running: LinkedHashMap<(TaskKey, String), RouteHandle>,
    finished: LinkedHashMap<(TaskKey, String), RouteHandle>,
    /// The agents that have a route for each task, so that a caller need not name the agent.
    agents: HashMap<TaskKey, Vec<String>>,
}

/// The process's route cache, which clients use unless they are given their own.
pub fn shared_a2a_route_cache() -> RouteCache {
    static SHARED: LazyLock<RouteCache> = LazyLock::new(RouteCache::default);
    SHARED.clone()
}

/// A cache of 10,000 routes.
impl Default for RouteCache {
    fn default() -> Self {
        Self::new(10_000)
    }
}

impl RouteCache {
    /// A cache of at most `capacity` routes.
    #[must_use]
    pub fn new(capacity: usize) -> Self {
        let (running, finished, agents) = Default::default();
        Self(Arc::new(Mutex::new(Routes { capacity, running, finished, agents })))
    }

    /// The route of a task. The agent of a card without tenants is named `default`.
    #[must_use]
    pub fn get(&self, peer: &str, agent: &str, task_id: &str) -> Option<RouteHandle> {
        self.find(peer, task_id)
            .into_iter()
            .find_map(|(name, route)| (name == agent).then_some(route))
    }

    /// How many routes it holds.
    #[must_use]
    pub fn len(&self) -> usize {
        let routes = self.0.lock().unpoison();
        routes.running.len() + routes.finished.len()
    }

    /// Whether it holds none.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The routes of each of the peer's agents that has a task with this id.
    pub(super) fn find(&self, peer: &str, task_id: &str) -> Vec<(String, RouteHandle)> {
        let (task, routes) =
            (Arc::new((peer.to_owned(), task_id.to_owned())), self.0.lock().unpoison());
        let route = |agent: &String| {
            let key = (task.clone(), agent.clone());
            let route = routes.running.get(&key).or_else(|| routes.finished.get(&key))?.clone();
            Some((key.1, route))
        };
        routes.agents.get(&task).into_iter().flatten().filter_map(route).collect()
    }

    /// Records a route, or that its task has finished. A route that is unchanged keeps its age.
    pub(super) fn record(
        &self,
        peer: &str,
        agent: &str,
        task_id: &str,
        mut route: RouteHandle,
        finished: bool,
    ) {
        if task_id.len() > MAX_TASK_ID_BYTES {
            return;
        }
        let key = (Arc::new((peer.to_owned(), task_id.to_owned())), agent.to_owned());
        let routes = &mut *self.0.lock().unpoison();
        let (into, from) = if finished {
            (&mut routes.finished, &mut routes.running)
        } else {
            (&mut routes.running, &mut routes.finished)
        };
        match from.remove(&key).or_else(|| into.get(&key).cloned()) {
            Some(old) if old.rpc_url == route.rpc_url => route.inserted_at = old.inserted_at,
            Some(_) => {}
            None => routes.agents.entry(key.0.clone()).or_default().push(key.1.clone()),
        }
        into.replace(key, route);
        if routes.running.len() + routes.finished.len() > routes.capacity
            && let Some(((task, agent), _)) =
                routes.finished.pop_front().or_else(|| routes.running.pop_front())
            && let Some(agents) = routes.agents.get_mut(&task)
        {
            agents.retain(|other| *other != agent);
            if agents.is_empty() {
                routes.agents.remove(&task);
            }
        }
    }
}

impl fmt::Debug for RouteCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RouteCache").field("len", &self.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route() -> RouteHandle {
        let url: Url = "http://localhost/rpc".parse().unwrap();
        let (tenant, binding, inserted_at) = (None, Binding::JsonRpc, SystemTime::now());
        let address = PeerAddress { url: url.clone(), card_url: None };
        let extensions = Extensions::default();
        RouteHandle { rpc_url: url, tenant, binding, inserted_at, address, extensions }
    }

    #[test]
    fn finished_tasks_are_evicted_first_and_then_the_oldest() {
        let routes = RouteCache::new(3);
        let record = |task: &str, finished| routes.record("peer", "agent", task, route(), finished);
        let held =
            || ["a", "b", "c", "d", "e"].map(|task| routes.get("peer", "agent", task).is_some());
        for (task, finished) in
            [("a", false), ("b", false), ("c", false), ("a", false), ("b", true), ("d", false)]
        {
            record(task, finished);
        }
        assert_eq!(held(), [true, false, true, true, false]);
        record("e", false);
        assert_eq!(held(), [false, false, true, true, true]);
    }

    #[test]
    fn abandoned_tasks_leave_memory_level() {
        let routes = RouteCache::default();
        let abandon = |tasks: std::ops::Range<u32>| {
            tasks.for_each(|task| {
                routes.record("peer", "agent", &format!("{task:06}"), route(), false);
            });
        };
        abandon(0..50_000);
        let growth = allocation_counter::measure(|| abandon(50_000..150_000)).bytes_current;
        assert!(growth < 100_000 && routes.len() == 10_000, "it grew by {growth} bytes");
    }
}
