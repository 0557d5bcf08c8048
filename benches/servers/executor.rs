//! A hit over HTTP, beside the same server with an executor that has the finished answer at hand.

use a2a_cache::a2a::{Part, StreamResponse, TaskState};
use a2a_cache::a2a_server::{
    AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore,
};
use a2a_cache::client::{A2aHttpClient, ClientConfig, LiveConfig, Peer, PeerConfig};
use a2a_cache::server::{CachedExecutor, Callers, Replica};
use a2a_cache_benches::{Contender, Table, race};
use a2a_cache_tests::echo::{Events, Served, TOKEN, chunk, status};
use futures::{StreamExt, stream};

/// Whether it starts with its task, as the specification asks of a stream, and as a hit does.
#[derive(Clone, Copy)]
struct Instant(bool);

impl AgentExecutor for Instant {
    fn execute(&self, context: ExecutorContext) -> Events {
        let answer =
            chunk(&context, "answer", vec![Part::text("Compare the sources. ".repeat(50))], false);
        let task = context.stored_task.clone().filter(|_| self.0).map(StreamResponse::Task);
        stream::iter(
            task.into_iter().chain([answer, status(&context, TaskState::Completed, "")]).map(Ok),
        )
        .boxed()
    }

    fn cancel(&self, _: ExecutorContext) -> Events {
        stream::empty().boxed()
    }
}

async fn serve(executor: impl AgentExecutor, as_replica: bool) -> Peer {
    let served = if as_replica {
        Served::handler(Replica::builder(executor, Callers::by_bearer_token()).build()).await
    } else {
        Served::handler(DefaultRequestHandler::new(
            executor,
            InMemoryTaskStore::new().with_terminal_task_limit(10_000),
        ))
        .await
    };
    let config = ClientConfig::default().peer(PeerConfig::new("agent", served.url).bearer(TOKEN));
    A2aHttpClient::new(&LiveConfig::new(config).unwrap()).peer("agent")
}

fn main() {
    let runtime = &tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let table = Table::new(
        "A send with a 1 KB answer, in µs.",
        &["handler  ", "hit", "instant executor", "ratio", "without its task event", "ratio"],
    );
    for (name, as_replica) in [("the SDK's", false), ("Replica", true)] {
        let cached =
            runtime.block_on(serve(CachedExecutor::stateless(name, Instant(true)), as_replica));
        let [whole, bare] =
            [true, false].map(|task| runtime.block_on(serve(Instant(task), as_replica)));
        let contenders = [cached, whole, bare].map(|peer| -> Contender<'_> {
            Box::new(move |_, calls| {
                (0..calls).for_each(|_| _ = runtime.block_on(peer.send("What changed?")).unwrap());
            })
        });
        let times = race(1, &contenders);
        assert_eq!(a2a_cache::CacheManager::current().stats().agent(name).misses, 1);
        let [hit, whole, bare] = [0, 1, 2].map(|at| format!("{:.0}", times[at] / 1e3));
        let ratio = |at: usize| format!("{:.2}×", times[0] / times[at]);
        table.row(&[name, &hit, &whole, &ratio(1), &bare, &ratio(2)]);
    }
}
