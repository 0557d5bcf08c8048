//! Tasks through a planned change of master, during which the old one stays up.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use a2a_cache::server::RedisTaskStore;
use a2a_cache_tests::{RedisCluster, RedisSentinel, Runs, eventually};
use a2a_server::TaskStore;
use tokio::runtime::Runtime;

use crate::task;

/// Creates tasks before, during and after `switch`. Each must succeed. Returns their ids.
fn create_throughout(url: &str, switch: impl FnOnce()) -> Vec<String> {
    let (store, runtime) = (RedisTaskStore::new(url).unwrap(), Runtime::new().unwrap());
    let (created, is_done) = (Runs::default(), AtomicBool::new(false));
    let create = || {
        let mut ids = Vec::new();
        while !is_done.load(SeqCst) && ids.len() < 10_000 {
            let id = a2a::new_message_id();
            runtime.block_on(store.create(task(&id, "c", "WORKING", 0))).unwrap();
            ids.push(id);
            created.tick();
            thread::sleep(Duration::from_millis(5));
        }
        ids
    };
    thread::scope(|threads| {
        let writer = threads.spawn(create);
        eventually(|| created.count() >= 20);
        switch();
        let so_far = created.count();
        eventually(|| created.count() >= so_far + 50 || writer.is_finished());
        is_done.store(true, SeqCst);
        writer.join().unwrap()
    })
}

fn lost(url: &str, ids: &[String]) -> usize {
    let (store, runtime) = (RedisTaskStore::new(url).unwrap(), Runtime::new().unwrap());
    ids.iter().filter(|id| runtime.block_on(store.get(id)).unwrap().is_none()).count()
}

#[test]
fn tasks_follow_a_sentinel_failover() {
    let servers = RedisSentinel::start();
    let ids = create_throughout(&servers.url(), || servers.switch_over());
    let new_master = format!("{}/1", servers.replica.url());
    println!("lost {} of {}", lost(&new_master, &ids), ids.len());
    // Writes pause before the promotion, unless this process is starved at that very moment.
    assert!(lost(&new_master, &ids) <= 5);
    assert_eq!(lost(&new_master, &ids[ids.len() - 45..]), 0);
    eventually(|| servers.sentinel.query::<String>("CLIENT LIST").lines().count() == 1);
}

#[test]
fn a_user_who_may_only_ask_for_the_address_follows_within_a_second() {
    let servers = RedisSentinel::start();
    servers.sentinel.run("ACL SETUSER watcher -sentinel|master");
    let ids = create_throughout(&servers.url(), || {
        servers.switch_over();
        thread::sleep(Duration::from_secs(1));
    });
    let new_master = format!("{}/1", servers.replica.url());
    println!("lost {} of {}", lost(&new_master, &ids), ids.len());
    assert_eq!(lost(&new_master, &ids[ids.len() - 45..]), 0);
}

#[test]
fn a_cluster_failover_loses_no_task() {
    let cluster = RedisCluster::start();
    let owns_the_tasks = |node: usize| !cluster.nodes[node].keys("*task*").is_empty();
    // Only the first master has a replica.
    create_throughout(&cluster.url(), || ());
    while !owns_the_tasks(0) {
        let key = cluster.nodes.iter().flat_map(|node| node.keys("*task*")).next().unwrap();
        cluster.begin_moving(&key).finish();
    }
    let ids = create_throughout(&cluster.url(), || cluster.switch_over());
    assert_eq!(lost(&cluster.url(), &ids), 0);
}
