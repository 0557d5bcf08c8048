//! The rules of a [`Ledger`]. Each case runs in memory, and on a real `redis-server`.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use a2a::TaskState::{self, Canceled, Completed, InputRequired, Working};
use a2a::{Message, Part, Role, Task, TaskPushNotificationConfig};
use chrono::{DateTime, Utc};
use serde_json::json;
use tempfile::TempDir;

use super::change::Change;
use super::deletion::{TaskOwner, delete_tasks};
use super::ledger::Condition::{self, Absent, Exists, Holds, Idle, Lapsed, Open};
use super::ledger::Written::{self, At, Conflict, ContextTaken, Ended, Missing};
use super::ledger::{BATCH, Begin, Ledger, MAX_PUSH_CONFIGS, Receipt, Write};
use super::log::LogEntry;
use super::memory::{DEFAULT_MAX_BYTES, MemoryLedger};
use super::owner::{AgentLabel, Owner};
use super::paging::{Position, Query, micros};
use super::rows::{Detail, Record};
use super::store::RedisTaskStore;
use crate::server::events::new_task;
use crate::util::digest::hex_digest;

macro_rules! on_both_ledgers {
    ($($case:ident,)*) => {
        mod in_memory {$(
            #[tokio::test]
            async fn $case() {
                super::$case(&super::MemoryLedger::new(super::DEFAULT_MAX_BYTES)).await;
            }
        )*}

        mod in_redis {$(
            #[tokio::test]
            async fn $case() {
                let redis = super::RedisServer::start();
                super::$case(&*redis.store().ledger()).await;
            }
        )*}
    };
}

on_both_ledgers! {
    each_condition_admits_only_the_task_that_it_describes,
    a_task_is_read_in_the_detail_asked_for,
    a_turn_is_its_holders_until_it_ends,
    a_repeated_write_of_a_turn_is_applied_once,
    a_receipt_belongs_to_one_task_until_another_supersedes_it,
    a_context_is_closed_to_other_callers_of_the_same_agent,
    a_task_takes_its_context_along_to_a_new_owner,
    a_task_that_changes_context_is_found_in_the_new_one,
    tasks_are_found_newest_first_by_owner_state_and_time,
    a_status_without_a_time_is_dated_when_first_stored,
    the_log_is_read_in_batches_and_never_across_a_gap,
    a_cancel_request_waits_for_the_holder_and_is_taken_once,
    a_cancel_request_is_dropped_if_no_turn_is_running,
    push_configs_are_limited_and_listed_by_id,
    a_push_config_may_be_saved_before_its_task,
    a_push_learns_of_a_later_one,
    deleting_an_owners_tasks_leaves_nothing_of_them_and_all_of_the_others,
    a_turn_does_not_bring_back_a_deleted_task,
    an_owner_with_many_tasks_loses_them_a_batch_at_a_time,
    unidentified_owners_are_deleted_only_when_named_as_such,
}

/// Listens on a socket in its own directory. The fixtures of `tests/` depend on this crate, and so
/// can't be used here.
struct RedisServer {
    process: Child,
    dir: TempDir,
}

impl RedisServer {
    fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let process = Command::new("redis-server")
            .args(["--port", "0", "--unixsocket", "redis.sock", "--save", ""])
            .current_dir(&dir)
            .stdout(Stdio::null())
            .spawn()
            .expect("redis-server is on the path; run scripts/test");
        let mut server = Self { process, dir };
        while server.client().get_connection().is_err() {
            assert_eq!(server.process.try_wait().unwrap(), None, "redis-server has exited");
            std::thread::sleep(Duration::from_millis(10));
        }
        server
    }

    fn client(&self) -> redis::Client {
        redis::Client::open(format!("unix://{}/redis.sock", self.dir.path().display())).unwrap()
    }

    fn store(&self) -> RedisTaskStore {
        RedisTaskStore::from_client(&self.client())
    }
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn task(id: &str, state: TaskState) -> Task {
    new_task((id.to_owned(), "context".to_owned()), state, None)
}

/// An empty `agent` has no name.
fn owner(agent: &str, caller: &str) -> Owner {
    let agent = if agent.is_empty() { AgentLabel::default() } else { AgentLabel::named(agent) };
    Owner { agent, caller: hex_digest(&[caller, ""]) }
}

fn alice() -> Owner {
    owner("agent", "alice")
}

fn receipt(message: &str) -> Receipt {
    let [key, format_1_key, content] = ["key", "old", "content"].map(|p| hex_digest(&[p, message]));
    Receipt { key, format_1_key, content }
}

fn query(owner: &Owner) -> Query<'_> {
    Query { owner, context_id: None, state: None, since: 0, cursor: None }
}

fn push_config(id: &str) -> TaskPushNotificationConfig {
    let config =
        json!({"id": id, "taskId": "t", "url": "https://hook.example/a/path/of/some/length"});
    serde_json::from_value(config).unwrap()
}

/// Stores `task` whole, and logs `entries`.
fn change(task: &Task, entries: &[LogEntry]) -> Change {
    let mut change = Change::whole(task).unwrap();
    for entry in entries {
        change.log(entry).unwrap();
    }
    change
}

/// Short forms of the calls that the cases make.
impl dyn Ledger {
    async fn put(&self, task: &Task, condition: Condition<'_>) -> Written {
        self.append(task, condition, &[]).await
    }

    async fn append(&self, task: &Task, condition: Condition<'_>, log: &[LogEntry]) -> Written {
        self.write(&Write::new(task, condition, &change(task, log))).await.unwrap()
    }

    /// Begins a turn whose holder and receipt are both named `holder`.
    async fn begin(
        &self,
        task: &Task,
        when: Condition<'_>,
        owner: &Owner,
        holder: &str,
    ) -> Written {
        let receipt = &receipt(holder);
        let begin = Begin { owner, holder, receipt, supersedes: None, checks_context: true };
        self.begin_with(task, when, begin).await
    }

    async fn begin_with(&self, task: &Task, when: Condition<'_>, begin: Begin<'_>) -> Written {
        let change = change(task, &[LogEntry::TurnBegan]);
        self.write(&Write { begin: Some(begin), ..Write::new(task, when, &change) }).await.unwrap()
    }

    async fn cancel_with(&self, request: &[u8]) {
        super::ledger::cancel(self, task("t", Working), Some(request.into())).await.unwrap();
    }

    async fn record(&self, id: &str) -> Record {
        self.load(id, Detail::WHOLE).await.unwrap().unwrap()
    }

    async fn found(&self, query: Query<'_>) -> Vec<String> {
        self.find(&query, 10).await.unwrap().0.into_iter().map(|position| position.id).collect()
    }

    async fn delete_all(&self, owner: TaskOwner) -> usize {
        delete_tasks(self, &AgentLabel::named("agent"), &owner).await.unwrap()
    }

    /// Begins a task in a context of its own.
    async fn start(&self, id: &str, owner: &Owner) {
        let task = Task { context_id: id.into(), ..task(id, Working) };
        assert_eq!(self.begin(&task, Absent, owner, id).await, At(1));
    }

    async fn save(&self, id: &str) -> bool {
        self.save_push_config(id, &push_config(id)).await.unwrap()
    }
}

async fn each_condition_admits_only_the_task_that_it_describes(ledger: &dyn Ledger) {
    let (open, ended) = (task("t", Working), task("t", Completed));
    let needing_a_task = [Exists, Open, Idle(1), Holds("holder", 1), Lapsed(1)];
    for condition in needing_a_task {
        assert_eq!(ledger.put(&open, condition).await, Missing);
    }
    assert_eq!(ledger.put(&open, Absent).await, At(1));
    for condition in [Absent, Idle(2), Holds("holder", 1), Lapsed(1)] {
        assert_eq!(ledger.put(&open, condition).await, Conflict);
    }
    for (version, condition) in (2..).zip([Idle(1), Exists, Open]) {
        assert_eq!(ledger.put(&open, condition).await, At(version));
    }
    assert_eq!(ledger.put(&ended, Open).await, At(5));
    for condition in needing_a_task {
        assert_eq!(ledger.put(&task("t", Canceled), condition).await, Ended);
    }
    assert_eq!(ledger.put(&ended, Absent).await, Conflict);
    assert_eq!(ledger.put(&ended, Open).await, Ended);
    assert_eq!(ledger.put(&ended, Exists).await, At(6));
}

async fn a_task_is_read_in_the_detail_asked_for(ledger: &dyn Ledger) {
    let mut task = task("t", Working);
    task.history =
        Some(["a", "b", "c"].map(|t| Message::new(Role::User, vec![Part::text(t)])).into());
    task.artifacts =
        serde_json::from_value(json!([{"artifactId": "a", "parts": [{"text": "x"}]}])).unwrap();
    assert!(ledger.load("t", Detail::WHOLE).await.unwrap().is_none());
    ledger.put(&task, Absent).await;
    for detail in [Detail::WHOLE, Detail::STATUS, Detail::with_history(Some(2))] {
        let record = ledger.load("t", detail).await.unwrap().unwrap();
        assert_eq!(record.task, detail.trim(task.clone()));
    }
    (task.history, task.artifacts) = (None, None);
    ledger.put(&task, Exists).await;
    assert_eq!(ledger.record("t").await.task, task);
}

async fn a_turn_is_its_holders_until_it_ends(ledger: &dyn Ledger) {
    let (task, alice) = (task("t", InputRequired), alice());
    assert_eq!(ledger.begin(&task, Absent, &alice, "holder").await, At(1));
    let record = ledger.record("t").await;
    assert_eq!((record.owner, record.turn_since), (alice.label(), Some(1)));
    for condition in [Idle(1), Holds("other", 1), Lapsed(1)] {
        assert_eq!(ledger.put(&task, condition).await, Conflict);
    }
    assert!(ledger.renew("t", "holder").await.unwrap());
    assert!(!ledger.renew("t", "other").await.unwrap());
    assert!(ledger.lapsed(&alice.agent).await.unwrap().is_empty());

    assert_eq!(ledger.append(&task, Holds("holder", 1), &[LogEntry::TurnEnded]).await, At(2));
    assert_eq!(ledger.record("t").await.turn_since, None);
    assert!(!ledger.renew("t", "holder").await.unwrap());
    assert_eq!(ledger.put(&task, Holds("holder", 2)).await, Conflict);
    assert_eq!(ledger.begin(&task, Idle(2), &alice, "next").await, At(3));
    assert_eq!(ledger.put(&task, Holds("next", 1)).await, At(4));
}

async fn a_repeated_write_of_a_turn_is_applied_once(ledger: &dyn Ledger) {
    let (open, ended) = (task("t", Working), task("t", Completed));
    for _ in 0..2 {
        assert_eq!(ledger.begin(&open, Absent, &alice(), "holder").await, At(1));
    }
    for (step, version) in [(1, 2), (1, 2), (2, 3), (1, 3)] {
        assert_eq!(ledger.put(&open, Holds("holder", step)).await, At(version));
    }
    for _ in 0..2 {
        assert_eq!(ledger.put(&ended, Holds("holder", 3)).await, At(4));
    }
}

async fn a_receipt_belongs_to_one_task_until_another_supersedes_it(ledger: &dyn Ledger) {
    let (owner, receipt, second) = (&alice(), &receipt("first"), task("b", Working));
    assert_eq!(ledger.task_for(receipt).await.unwrap(), None);
    ledger.begin(&task("a", Working), Absent, owner, "first").await;
    for (supersedes, written, holder) in
        [(None, Conflict, "a"), (Some("c"), Conflict, "a"), (Some("a"), At(1), "b")]
    {
        let begin = Begin { owner, holder: "second", receipt, supersedes, checks_context: false };
        assert_eq!(ledger.begin_with(&second, Absent, begin).await, written);
        assert_eq!(ledger.task_for(receipt).await.unwrap().unwrap(), holder);
    }
}

async fn a_context_is_closed_to_other_callers_of_the_same_agent(ledger: &dyn Ledger) {
    let cases = [
        (alice(), alice(), At(1)),
        (alice(), owner("agent", "bob"), ContextTaken),
        (alice(), owner("another", "bob"), At(1)),
        (alice(), owner("", "bob"), At(1)),
        (owner("", "alice"), alice(), At(1)),
        (owner("", "alice"), owner("agent", "bob"), ContextTaken),
        (owner("", "alice"), owner("", "bob"), ContextTaken),
        (Owner::default(), alice(), At(1)),
        (Owner::default(), owner("", "bob"), ContextTaken),
    ];
    for (case, (first, second, expected)) in cases.into_iter().enumerate() {
        for (id, owner, expected) in [("a", first, At(1)), ("b", second, expected)] {
            let id = format!("{id}{case}");
            let task = Task { context_id: case.to_string(), ..task(&id, Working) };
            assert_eq!(ledger.begin(&task, Absent, &owner, &id).await, expected, "{id}");
        }
    }
}

async fn a_task_takes_its_context_along_to_a_new_owner(ledger: &dyn Ledger) {
    ledger.put(&task("t", InputRequired), Absent).await;
    ledger.begin(&task("t", Working), Idle(1), &alice(), "adopts").await;
    let (next, bob) = (task("next", Working), owner("agent", "bob"));
    assert_eq!(ledger.begin(&next, Absent, &bob, "bob").await, ContextTaken);
    assert_eq!(ledger.begin(&next, Absent, &alice(), "alice").await, At(1));
}

async fn a_task_that_changes_context_is_found_in_the_new_one(ledger: &dyn Ledger) {
    let (alice, bob) = (alice(), owner("agent", "bob"));
    ledger.begin(&task("t", Working), Absent, &alice, "alice").await;
    ledger.put(&Task { context_id: "new".into(), ..task("t", Working) }, Exists).await;
    assert_eq!(ledger.found(Query { context_id: Some("new"), ..query(&alice) }).await, ["t"]);
    assert!(ledger.found(Query { context_id: Some("context"), ..query(&alice) }).await.is_empty());
    assert_eq!(ledger.begin(&task("b", Working), Absent, &bob, "bob").await, At(1));
}

async fn tasks_are_found_newest_first_by_owner_state_and_time(ledger: &dyn Ledger) {
    for (id, owner, state, time) in [
        ("a", alice(), Working, 1),
        ("b", alice(), InputRequired, 2),
        ("c", owner("", "alice"), Working, 2),
        ("d", owner("agent", "bob"), Working, 3),
        ("e", owner("another", "alice"), Working, 3),
    ] {
        let mut task = Task { context_id: id.into(), ..task(id, state) };
        task.status.timestamp = DateTime::from_timestamp_micros(time);
        ledger.begin(&task, Absent, &owner, id).await;
    }
    let alice = &alice();
    assert_eq!(ledger.found(query(alice)).await, ["c", "b", "a"]);
    assert_eq!(ledger.found(Query { state: Some(&Working), ..query(alice) }).await, ["c", "a"]);
    assert_eq!(ledger.found(Query { since: 2, ..query(alice) }).await, ["c", "b"]);
    let [b, c] = ["b", "c"].map(|id| Position { micros: 2, id: id.into() });
    let after_c = Query { cursor: Some(c), ..query(alice) };
    assert_eq!(ledger.find(&after_c, 1).await.unwrap(), (vec![b], 3));
}

async fn a_status_without_a_time_is_dated_when_first_stored(ledger: &dyn Ledger) {
    let (mut task, nobody) = (task("t", Working), Owner::default());
    task.status.timestamp = None;
    // Redis rounds its clock down to milliseconds.
    let since = micros(Utc::now()) - 1000;
    ledger.put(&task, Absent).await;
    let first = ledger.find(&Query { since, ..query(&nobody) }, 1).await.unwrap();
    assert_eq!(first.1, 1);
    ledger.put(&task, Exists).await;
    assert_eq!(ledger.find(&query(&nobody), 1).await.unwrap(), first);
}

async fn the_log_is_read_in_batches_and_never_across_a_gap(ledger: &dyn Ledger) {
    let (task, last) = (task("t", Working), BATCH as u64 + 2);
    let tail = async |after| {
        let tail = ledger.tail("t", after).await.unwrap();
        tail.map(|tail| (tail.version, tail.entries.len()))
    };
    assert_eq!(tail(0).await, None);
    ledger.append(&task, Absent, &vec![LogEntry::TurnBegan; BATCH + 2]).await;
    for (after, entries) in [(0, BATCH), (last - 2, 2), (last, 0), (last + 1, 0)] {
        assert_eq!(tail(after).await, Some((last, entries)));
    }
    // A write that logs nothing leaves a gap.
    ledger.put(&task, Exists).await;
    ledger.append(&task, Exists, &[LogEntry::TurnBegan]).await;
    assert_eq!(tail(last).await, Some((last + 2, 0)));
    assert_eq!(tail(last + 1).await, Some((last + 2, 1)));
}

async fn a_cancel_request_waits_for_the_holder_and_is_taken_once(ledger: &dyn Ledger) {
    ledger.begin(&task("t", Working), Absent, &alice(), "holder").await;
    ledger.cancel_with(b"why").await;
    assert!(!ledger.renew("t", "holder").await.unwrap());
    assert_eq!(ledger.put(&task("t", Canceled), Exists).await, At(3));
    assert_eq!(ledger.take_cancel_request("t").await.unwrap().as_deref(), Some(&b"why"[..]));
    assert_eq!(ledger.take_cancel_request("t").await.unwrap(), None);
}

async fn a_cancel_request_is_dropped_if_no_turn_is_running(ledger: &dyn Ledger) {
    ledger.put(&task("t", InputRequired), Absent).await;
    ledger.cancel_with(b"why").await;
    assert_eq!(ledger.take_cancel_request("t").await.unwrap(), None);
}

async fn push_configs_are_limited_and_listed_by_id(ledger: &dyn Ledger) {
    ledger.put(&task("t", Working), Absent).await;
    let ids: Vec<_> = (0..MAX_PUSH_CONFIGS).map(|number| format!("{number:02}")).collect();
    for id in ids.iter().rev() {
        assert!(ledger.save(id).await);
    }
    assert!(ledger.save("00").await && !ledger.save("one too many").await);
    ledger.delete_push_configs("t", Some("00")).await.unwrap();
    let rest: Vec<_> = ids[1..].iter().map(|id| push_config(id)).collect();
    assert_eq!(ledger.push_configs("t").await.unwrap(), rest);
    ledger.delete_push_configs("t", None).await.unwrap();
    assert_eq!(ledger.push_configs("t").await.unwrap(), []);
}

async fn a_push_config_may_be_saved_before_its_task(ledger: &dyn Ledger) {
    assert!(ledger.save("early").await);
    assert_eq!(ledger.push_configs("t").await.unwrap(), [push_config("early")]);
    assert!(ledger.load("t", Detail::STATUS).await.unwrap().is_none());
    assert_eq!(ledger.put(&task("t", Working), Absent).await, At(1));
    assert_eq!(ledger.push_configs("t").await.unwrap(), [push_config("early")]);
}

async fn a_push_learns_of_a_later_one(ledger: &dyn Ledger) {
    ledger.put(&task("t", Working), Absent).await;
    // Nothing is pushed while there is no config, so this version is not noted.
    assert_eq!(ledger.begin_push("t", 9).await.unwrap(), (9, vec![]));
    ledger.save("hook").await;
    for (version, latest) in [(3, 3), (2, 3), (4, 4)] {
        let begun = ledger.begin_push("t", version).await.unwrap();
        assert_eq!(begun, (latest, vec![push_config("hook")]));
    }
}

async fn deleting_an_owners_tasks_leaves_nothing_of_them_and_all_of_the_others(
    ledger: &dyn Ledger,
) {
    let in_tenant = Owner { caller: hex_digest(&["alice", "acme"]), ..alice() };
    let others = [("b", owner("agent", "bob")), ("c", owner("another", "alice")), ("d", in_tenant)];
    for (id, owner) in &others {
        ledger.start(id, owner).await;
    }
    ledger.start("without|||an agent", &owner("", "alice")).await;
    ledger.begin(&task("t", Working), Absent, &alice(), "holder").await;
    ledger.save("hook").await;
    ledger.cancel_with(b"why").await;

    assert_eq!(ledger.delete_all(TaskOwner::caller("alice")).await, 2);
    assert!(ledger.load("t", Detail::WHOLE).await.unwrap().is_none());
    assert!(ledger.tail("t", 0).await.unwrap().is_none());
    assert_eq!(ledger.push_configs("t").await.unwrap(), []);
    assert_eq!(ledger.take_cancel_request("t").await.unwrap(), None);
    assert_eq!(ledger.task_for(&receipt("holder")).await.unwrap(), None);
    assert!(ledger.found(query(&alice())).await.is_empty());
    for (id, owner) in &others {
        assert_eq!(ledger.found(query(owner)).await, [*id]);
        assert!(ledger.renew(id, id).await.unwrap());
    }
    assert_eq!(ledger.begin(&task("next", Working), Absent, &others[0].1, "bob").await, At(1));
    assert_eq!(ledger.delete_all(TaskOwner::caller("alice").in_tenant("acme")).await, 1);
}

async fn a_turn_does_not_bring_back_a_deleted_task(ledger: &dyn Ledger) {
    ledger.start("t", &alice()).await;
    ledger.delete_all(TaskOwner::caller("alice")).await;
    assert!(!ledger.renew("t", "t").await.unwrap());
    for state in [Working, Completed] {
        assert_eq!(ledger.put(&task("t", state), Holds("t", 1)).await, Missing);
    }
    assert!(ledger.load("t", Detail::WHOLE).await.unwrap().is_none());
}

async fn an_owner_with_many_tasks_loses_them_a_batch_at_a_time(ledger: &dyn Ledger) {
    for number in 0..=3 * BATCH {
        ledger.start(&number.to_string(), &alice()).await;
    }
    assert_eq!(ledger.delete_batch(&alice().label()).await.unwrap().deleted, BATCH);
    assert_eq!(ledger.delete_all(TaskOwner::caller("alice")).await, 2 * BATCH + 1);
    assert!(ledger.found(query(&alice())).await.is_empty());
}

async fn unidentified_owners_are_deleted_only_when_named_as_such(ledger: &dyn Ledger) {
    ledger.start("guest", &owner("agent", "")).await;
    ledger.start("anonymous", &Owner { caller: String::new(), ..alice() }).await;
    ledger.start("alice", &alice()).await;
    ledger.put(&task("unowned", Working), Absent).await;
    assert_eq!(ledger.delete_all(TaskOwner::caller("")).await, 0);
    assert_eq!(ledger.delete_all(TaskOwner::unidentified().in_tenant("acme")).await, 0);
    assert_eq!(ledger.delete_all(TaskOwner::unidentified()).await, 2);
    assert_eq!(ledger.found(query(&alice())).await, ["alice"]);
    assert_eq!(ledger.found(query(&Owner::default())).await, ["unowned"]);
}
