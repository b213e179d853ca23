//! Model-checks the engine's write queue: its source is compiled against `shuttle`'s primitives, and
//! run under seeded schedules. A deadlock fails the test too.
#![allow(clippy::unwrap_used, reason = "a panic in a helper fails the test")]

mod primitives;
#[path = "../../../engine/src/write/queue.rs"]
#[expect(dead_code, reason = "the model needs no index of a group")]
mod queue;
mod store;

/// What the queue imports from the engine's module of this name.
mod base {
    pub mod error {
        pub type Result<T, E = Error> = std::result::Result<T, E>;

        #[derive(Debug, Clone, PartialEq)]
        pub enum Error {
            Closed,
            DiskFull,
            Background(String),
        }

        /// It catches nothing, so that a failed assertion fails the test.
        pub fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, String> {
            Ok(code())
        }
    }
}

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Runner, thread};

use crate::store::Increment::{self, Buffered, Durable, Speculative, Watched};
use crate::store::Store;

/// The number of ordering constraints of the bugs that the second scheduler looks for.
const BUG_DEPTH: usize = 4;

fn explore_schedules(scenario: impl Fn() + Clone + Send + Sync + 'static) {
    let count = if std::env::var_os("TAMIS_FULL").is_some() { 200_000 } else { 1_000 };
    Runner::new(RandomScheduler::new_from_seed(1, count), Default::default()).run(scenario.clone());
    Runner::new(PctScheduler::new_from_seed(1, BUG_DEPTH, count), Default::default()).run(scenario);
}

/// Runs one thread for each of `kinds` beside `other`. Returns the number of acknowledged increments.
fn run_increments(store: &Arc<Store>, kinds: &[Increment], other: impl FnOnce()) -> usize {
    let spawn = |&kind| {
        let store = Arc::clone(store);
        thread::spawn(move || (0..2).filter(|_| store.increment(kind).is_ok()).count())
    };
    let threads: Vec<_> = kinds.iter().map(spawn).collect();
    other();
    threads.into_iter().map(|thread| thread.join().unwrap()).sum()
}

#[test]
fn every_increment_is_committed_once_and_some_share_a_sync() {
    static MAX_GROUP_LEN: AtomicUsize = AtomicUsize::new(0);
    explore_schedules(|| {
        let store = Arc::new(Store::new(0));
        let kinds = [Speculative, Speculative, Durable, Watched, Buffered];
        assert_eq!((run_increments(&store, &kinds, || ()), store.count_changes()), (10, 10));
        MAX_GROUP_LEN.fetch_max(store.log.lock().max_group_len, SeqCst);
    });
    assert_eq!(MAX_GROUP_LEN.load(SeqCst), 2);
}

#[test]
fn nothing_rests_on_a_failed_group() {
    explore_schedules(|| {
        let store = Arc::new(Store::new(thread_rng().gen_range(1..4)));
        let read = || (0..3).for_each(|_| store.read_speculatively());
        let kinds = [Speculative, Speculative, Speculative, Watched, Buffered];
        let count = run_increments(&store, &kinds, read);
        assert!(count < 10 && count == store.count_changes());
    });
}

#[test]
fn ingestion_rejects_the_writes_that_read_before_it() {
    explore_schedules(|| {
        let store = Arc::new(Store::new(0));
        let ingest =
            || (0..2).for_each(|_| store.ingest().map(|()| store.read_speculatively()).unwrap());
        let count = run_increments(&store, &[Speculative, Speculative, Watched, Buffered], ingest);
        assert_eq!((count, store.count_changes()), (8, 10));
    });
}

#[test]
fn close_keeps_exactly_the_acknowledged_writes_and_releases_every_writer() {
    explore_schedules(|| {
        let (store, mut closed_count) = (Arc::new(Store::new(thread_rng().gen_range(0..4))), 0);
        let close = || {
            (0..thread_rng().gen_range(0..40)).for_each(|_| store.read_speculatively());
            closed_count = store.close();
        };
        let count = run_increments(&store, &[Speculative, Speculative, Durable, Buffered], close);
        assert_eq!((count, store.count_changes()), (closed_count, closed_count));
    });
}
