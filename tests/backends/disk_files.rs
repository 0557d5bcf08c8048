//! What the disk's files hold after a sweep or a close, and how large they grow.
//!
//! Other processes read the files, since closing one here would drop SQLite's locks on it.

use std::collections::BTreeSet;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use a2a_cache::backend::{Backend, BackendError, Invalidation, Release, Slot};
use a2a_cache::{DiskBackend, Target, Ttl};
use rusqlite::Connection;

use crate::disk::{files, place};

const NAMESPACE: &str = "default";

/// The distinct matches in all the files of `dir`.
pub(crate) fn grep(dir: &Path, pattern: &str) -> BTreeSet<String> {
    let mut grep = Command::new("grep");
    let output = grep.env("LC_ALL", "C").args(["-rahoE", pattern]).arg(dir).output().unwrap();
    assert!(output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(Into::into).collect()
}

/// One answer in four is kept, and the others are doomed.
fn fate(number: usize) -> &'static str {
    if scattered(number).is_multiple_of(4) { "kept" } else { "doomed" }
}

fn scattered(number: usize) -> usize {
    (number * 2_654_435_761) >> 7
}

fn slot(number: usize) -> Slot {
    let (fate, order) = (fate(number), scattered(number) % 997);
    let long = format!("<{fate}>").repeat(if number.is_multiple_of(50) { 126 } else { 1 });
    let tags = [format!("{order}<{fate}>{number}"), format!("<{fate}>{}", number % 7), long];
    Slot::new(NAMESPACE, format!("agent:{number:064x}").parse().unwrap(), tags)
}

/// From a few bytes to several pages.
fn answer(number: usize) -> Vec<u8> {
    let most = if number.is_multiple_of(5) { 2000 } else { 150 };
    format!("<{}>{number}", fate(number)).repeat(1 + scattered(number) / 4 % most).into()
}

fn store(backend: &DiskBackend, number: usize) -> Result<(), BackendError> {
    put(backend, &slot(number), &answer(number))
}

fn put(backend: &DiskBackend, slot: &Slot, entry: &[u8]) -> Result<(), BackendError> {
    assert!(backend.claim(slot, "holder", Duration::from_mins(5))?.granted);
    assert!(backend.release(slot, "holder", Release::Stored { entry, keep: Ttl::Never })?);
    Ok(())
}

fn filled(path: &Path, numbers: Range<usize>) -> DiskBackend {
    let backend = DiskBackend::new(path);
    numbers.for_each(|number| store(&backend, number).unwrap());
    backend
}

fn invalidate(backend: &DiskBackend, target: Target) {
    backend.invalidate(NAMESPACE, &Invalidation { target, origin: "test".into() }).unwrap();
}

fn invalidate_the_doomed(backend: &DiskBackend) {
    (0..7).for_each(|group| invalidate(backend, Target::tag(format!("<doomed>{group}"))));
}

#[track_caller]
fn assert_only_the_kept_are_left(path: &Path, numbers: Range<usize>) {
    assert_eq!(grep(path.parent().unwrap(), "doomed"), BTreeSet::new());
    let verdict = Connection::open(path)
        .unwrap()
        .query_one("PRAGMA integrity_check", [], |row| row.get::<_, String>(0));
    assert_eq!(verdict.unwrap(), "ok");
    let backend = DiskBackend::new(path);
    for number in numbers {
        let expected = (fate(number) == "kept").then(|| answer(number));
        assert!(backend.get(&slot(number)).unwrap() == expected, "answer {number}");
    }
}

/// Each `VACUUM` adds one to it.
fn schema_version(path: &Path) -> u32 {
    let db = Connection::open(path).unwrap();
    db.pragma_query_value(None, "schema_version", |row| row.get(0)).unwrap()
}

fn copy_of(path: &Path) -> PathBuf {
    let copy = path.with_file_name("copy.db");
    assert!(Command::new("cp").args([path, &copy]).status().unwrap().success());
    copy
}

/// A connection that stays in one read transaction, as a person's `sqlite3` shell might.
fn stuck_reader(path: &Path) -> Connection {
    let reader = Connection::open(path).unwrap();
    reader.execute_batch("BEGIN").unwrap();
    reader.query_one("SELECT count(*) FROM entries", [], |_| Ok(())).unwrap();
    reader
}

/// Runs `work` while each of `others` is repeated on a thread of its own.
fn beside(others: &[&(dyn Fn() + Sync)], work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }

    let is_over = AtomicBool::new(false);
    thread::scope(|threads| {
        let _stop = Stop(&is_over);
        for other in others {
            threads.spawn(|| {
                while !is_over.load(SeqCst) {
                    other();
                }
            });
        }
        work();
    });
}

#[test]
fn a_sweep_leaves_nothing_of_invalidated_answers_or_their_tags_while_others_write() {
    let (dir, path) = place();
    let (backend, other) = (filled(&path, 0..2000), DiskBackend::new(&path));
    invalidate_the_doomed(&backend);
    assert_eq!(grep(dir.path(), "doomed").len(), 1);
    let rewrite = || {
        for number in (0..2000).step_by(97).filter(|number| fate(*number) == "kept") {
            store(&other, number).unwrap();
            thread::sleep(Duration::from_millis(1));
        }
    };
    beside(&[&rewrite], || backend.sweep(NAMESPACE).unwrap());
    assert_only_the_kept_are_left(&path, 0..2000);
    // No connection writes back a page as it was before the sweep.
    for number in (0..2000).filter(|number| fate(*number) == "kept") {
        store([&backend, &other][number % 2], number).unwrap();
    }
    assert_only_the_kept_are_left(&path, 0..2000);
}

#[test]
fn sweeps_leave_nothing_of_a_random_workload_though_its_rows_move_between_pages() {
    for seed in 0..2 {
        let ((dir, path), mut random) = (place(), fastrand::Rng::with_seed(seed));
        let backend = DiskBackend::new(&path);
        for _ in 0..20 {
            let user = random.usize(..30);
            for _ in 0..200 {
                let (number, owner) = (random.usize(..3000), random.usize(..30));
                let mark = format!("<user{owner}>");
                let tags = [format!("{}{mark}", random.u16(..)), mark.clone()];
                let slot = Slot::new(NAMESPACE, slot(number).key, tags);
                let most = if random.u8(..10) == 0 { 3000 } else { 120 };
                put(&backend, &slot, mark.repeat(random.usize(1..most)).as_bytes()).unwrap();
            }
            let mark = format!("<user{user}>");
            assert_eq!(grep(dir.path(), &mark).len(), 1);
            invalidate(&backend, Target::tag(&mark));
            backend.sweep(NAMESPACE).unwrap();
            assert_eq!(grep(dir.path(), &mark), BTreeSet::new(), "seed {seed}");
        }
    }
}

#[test]
fn a_new_file_is_never_vacuumed() {
    let (_dir, path) = place();
    let backend = filled(&path, 0..20);
    let before = schema_version(&path);
    backend.sweep(NAMESPACE).unwrap();
    invalidate_the_doomed(&backend);
    invalidate(&backend, Target::key(slot(1).key));
    backend.sweep(NAMESPACE).unwrap();
    assert_eq!(schema_version(&path), before);
}

#[test]
fn each_kind_of_invalidation_is_swept() {
    let (dir, path) = place();
    let doomed = (0..100).find(|number| fate(*number) == "doomed").unwrap();
    let backend = DiskBackend::new(&path);
    for target in [Target::key(slot(doomed).key), Target::agent("agent"), Target::all()] {
        store(&backend, doomed).unwrap();
        invalidate(&backend, target);
        backend.sweep(NAMESPACE).unwrap();
        assert_eq!(grep(dir.path(), "doomed"), BTreeSet::new());
    }
}

#[test]
fn a_sweep_erases_what_an_earlier_release_deleted_and_logged() {
    let (_dir, path) = place();
    let backend = filled(&path, 0..1500);
    backend.sweep(NAMESPACE).unwrap();
    let cursor = backend.changes(NAMESPACE, None).unwrap().cursor;
    // As that release did, this deletes without zeroing, reuses the pages, and logs the tag's text.
    // The table is dropped as the manual says to after a rollout.
    let earlier = Connection::open(&path).unwrap();
    earlier
        .execute_batch(
            "PRAGMA foreign_keys = ON; PRAGMA secure_delete = OFF; BEGIN; DROP TABLE swept;
             DELETE FROM entries WHERE instr(entry, CAST('doomed' AS BLOB));
             INSERT INTO entries SELECT NULL, 'other', agent, digest, expires, checksum, entry FROM entries;
             INSERT INTO log (namespace, origin, target) VALUES ('default', 'earlier', 'tag:doomed');
             COMMIT",
        )
        .unwrap();
    let heard = || backend.changes(NAMESPACE, Some(&cursor)).unwrap().invalidations.unwrap();
    assert_eq!(heard()[0].target, Target::tag("doomed"));
    backend.sweep(NAMESPACE).unwrap();
    assert_only_the_kept_are_left(&path, 0..1500);
    assert_eq!(heard().len(), 1);
}

#[test]
fn a_file_in_format_1_is_vacuumed_by_its_first_sweep_alone_and_keeps_its_answers() {
    let (_dir, path) = place();
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/backends/golden/disk-1.db"), &path).unwrap();
    let entries = || {
        let sql = "SELECT group_concat(hex(entry)) FROM entries";
        Connection::open(&path).unwrap().query_one(sql, [], |row| row.get::<_, String>(0)).unwrap()
    };
    let sql = "PRAGMA secure_delete = OFF;
               INSERT INTO entries VALUES (NULL, 'other', 'a', 'b', NULL, x'', 'doomed');
               DELETE FROM entries WHERE namespace = 'other'";
    Connection::open(&path).unwrap().execute_batch(sql).unwrap();
    let (before, backend) = (entries(), DiskBackend::new(&path));
    let left = || grep(path.parent().unwrap(), "doomed").len();
    backend.check(NAMESPACE).unwrap();
    backend.close().unwrap();
    assert_eq!(left(), 1);

    backend.sweep(NAMESPACE).unwrap();
    assert_eq!((left(), entries()), (0, before));
    let version = schema_version(&path);
    invalidate(&backend, Target::key(slot(0).key));
    backend.sweep(NAMESPACE).unwrap();
    assert_eq!(schema_version(&path), version);
}

#[test]
fn a_sweep_with_nothing_to_do_needs_no_lock_and_creates_no_file() {
    let (dir, path) = place();
    DiskBackend::new(&path).sweep(NAMESPACE).unwrap();
    DiskBackend::new(&path).close().unwrap();
    assert_eq!(files(dir.path()).count(), 0);

    let backend = filled(&path, 0..20);
    invalidate_the_doomed(&backend);
    backend.sweep(NAMESPACE).unwrap();
    store(&backend, 21).unwrap();
    let writer = Connection::open(&path).unwrap();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    DiskBackend::new(&path).sweep(NAMESPACE).unwrap();
}

#[test]
fn the_log_has_a_tags_digest_which_an_earlier_release_cannot_parse_and_this_one_can_repeat() {
    let (_dir, path) = place();
    let backend = DiskBackend::new(&path);
    let cursor = backend.changes(NAMESPACE, None).unwrap().cursor;
    invalidate(&backend, Target::tag(&slot(1).tags[0]));
    let sql = "SELECT target FROM log ORDER BY id DESC LIMIT 1";
    let logged: String = Connection::open(&path).unwrap().query_one(sql, [], |r| r.get(0)).unwrap();
    // That release reads the log with this parser, and drops all of its memory if it fails.
    assert!(!logged.contains(fate(1)) && logged.parse::<Target>().is_err(), "{logged}");

    store(&backend, 1).unwrap();
    let mut heard = backend.changes(NAMESPACE, Some(&cursor)).unwrap().invalidations.unwrap();
    invalidate(&backend, heard.remove(0).target);
    assert_eq!(backend.get(&slot(1)).unwrap(), None);
}

#[test]
fn after_a_close_the_file_alone_has_every_answer_and_the_backend_still_works() {
    let (dir, path) = place();
    let (backend, other) = (filled(&path, 0..20), filled(&path, 20..40));
    backend.close().unwrap();
    let copy = DiskBackend::new(copy_of(&path));
    assert!((0..40).all(|number| copy.get(&slot(number)).unwrap() == Some(answer(number))));

    store(&backend, 40).unwrap();
    assert_eq!(other.get(&slot(40)).unwrap(), Some(answer(40)));
    for backend in [backend.clone(), other.clone(), copy.clone()] {
        backend.close().unwrap();
    }
    assert_eq!(files(dir.path()).count(), 2, "the last to close removes the write-ahead log");
}

#[test]
fn a_close_or_a_sweep_that_a_reader_blocks_says_so_and_can_be_repeated() {
    let (_dir, path) = place();
    let backend = filled(&path, 0..20);
    let reader = stuck_reader(&path);
    invalidate_the_doomed(&backend);
    for error in [backend.close().unwrap_err(), backend.sweep(NAMESPACE).unwrap_err()] {
        assert!(error.to_string().contains("has a transaction open"), "{error}");
    }
    drop(reader);
    backend.sweep(NAMESPACE).unwrap();
    backend.close().unwrap();
    assert_only_the_kept_are_left(&path, 0..20);
}

const BOUND: u64 = 2 << 20;

fn size(dir: &Path) -> u64 {
    files(dir).map(|file| file.len()).sum()
}

#[test]
fn deleting_after_a_wide_invalidation_does_not_let_the_files_pass_their_bound() {
    let (dir, path) = place();
    let backend = DiskBackend::new(&path).max_bytes(BOUND);
    (0..60).for_each(|number| put(&backend, &slot(number), &vec![b'x'; 40_000]).unwrap());
    let cursor = backend.changes(NAMESPACE, None).unwrap().cursor;
    invalidate(&backend, Target::all());
    // Each request for changes deletes a batch.
    for _ in 0..60 {
        assert!(size(dir.path()) <= BOUND);
        backend.changes(NAMESPACE, Some(&cursor)).unwrap();
    }
    let sql = "SELECT count(*) FROM entries";
    assert_eq!(Connection::open(&path).unwrap().query_one(sql, [], |row| row.get(0)), Ok(0));
}

#[test]
fn readers_that_overlap_do_not_let_the_files_pass_their_bound() {
    let (dir, path) = place();
    let backend = DiskBackend::new(&path).max_bytes(BOUND);
    store(&backend, 0).unwrap();
    let read = || {
        let _reader = stuck_reader(&path);
        thread::sleep(Duration::from_millis(5));
    };
    beside(&[&read, &read, &read, &read], || {
        for number in 1..400 {
            store(&backend, number).unwrap();
            assert!(size(dir.path()) <= BOUND, "at {number}");
        }
    });
}

#[test]
fn a_reader_that_never_ends_stops_stores_at_the_bound_but_not_invalidations() {
    let (dir, path) = place();
    let backend = DiskBackend::new(&path).max_bytes(BOUND);
    store(&backend, 0).unwrap();
    let reader = stuck_reader(&path);
    let refusal = (1..400).find_map(|number| store(&backend, number).err());
    assert!(matches!(refusal, Some(BackendError::Refused(_))), "{refusal:?}");
    invalidate(&backend, Target::key(slot(0).key));
    assert!(backend.get(&slot(0)).unwrap().is_none() && size(dir.path()) <= BOUND);
    drop(reader);
    store(&backend, 0).unwrap();
}
