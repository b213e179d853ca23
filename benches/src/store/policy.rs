//! A user-defined policy switches a store between Bloom and learned filters under concurrent reads.

use std::collections::BTreeMap;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use serde::Serialize;
use tamis::hooks::{Event, FilterRequest};
use tamis::{Allocation, Db, FilterKind};

use super::{LookupStats, Scale, StoreFixture};
use crate::Result;
use crate::workload::{Key, KeyGenerator};

const READER_COUNT: usize = 2;
const ABSENT_LOOKUPS: usize = 200_000;
/// Most keys fall in this key range, so that a model has a distribution to learn.
const CLUSTER: std::ops::Range<f64> = 0.4..0.42;
const CLUSTER_SHARE: f64 = 0.95;

/// The kind that the policy returns (`None` to panic), and the operation that invokes the policy.
type StepSpec = (Option<FilterKind>, &'static str, fn(&Db) -> tamis::Result<()>);

const STEP_SPECS: [StepSpec; 6] = [
    (Some(FilterKind::Bloom), "settle", Db::settle),
    (Some(FilterKind::Partitioned), "rebuild_filters", Db::rebuild_filters),
    (None, "rebuild_filters", Db::rebuild_filters),
    (Some(FilterKind::Partitioned), "compact", Db::compact),
    (None, "compact", rewrite_all_tables),
    (Some(FilterKind::Partitioned), "compact", rewrite_all_tables),
];

/// Results of the experiment.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// One result per step, in execution order.
    pub steps: Vec<Step>,
}

/// One operation under concurrent readers, and the state of the store after it.
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// The kind that the policy returned. `None` if it panicked, which selects the store's
    /// configured kind, Bloom.
    pub policy: Option<FilterKind>,
    /// The method that was called.
    pub call: &'static str,
    /// Run count after the call.
    pub runs: usize,
    /// Table count per filter kind.
    pub tables: BTreeMap<String, u64>,
    /// Number of `Event::HookFailed` events received by the listener.
    pub hook_failures: u64,
    /// Lookups of stored keys by the readers during the call.
    pub lookups_during: u64,
    /// Stored keys not found, during the call or in the full check after it.
    pub false_negatives: u64,
    /// Lookups of absent keys after the call.
    pub absent: LookupStats,
}

/// Runs all steps on a store of four runs.
///
/// # Errors
/// If the store fails.
pub fn run(scale: Scale) -> Result<Outcome> {
    let (step, failures) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicU64::new(0)));
    let (policy_step, listener_failures) = (step.clone(), failures.clone());
    // Monkey allocation disables automatic training, so only the step's call changes filter kinds.
    let options = (scale.options().filter_kind(FilterKind::Bloom).allocation(Allocation::Monkey))
        .filter_policy(move |_: &FilterRequest| match STEP_SPECS[policy_step.load(Relaxed)].0 {
            Some(kind) => Ok(kind.into()),
            // `resume_unwind` bypasses the panic hook, so nothing is printed.
            None => resume_unwind(Box::new("injected policy panic")),
        })
        .listener(move |event: &Event| {
            listener_failures.fetch_add(matches!(event, Event::HookFailed { .. }).into(), Relaxed);
        });
    let mut generator = KeyGenerator::new(1);
    let stored = generator.generate_absent_skewed(scale.key_count(), CLUSTER, CLUSTER_SHARE);
    let fixture = StoreFixture::with_entries(options, &stored, &[])?;

    let mut steps = Vec::new();
    for (index, (policy, call, operation)) in STEP_SPECS.into_iter().enumerate() {
        step.store(index, Relaxed);
        let (lookups_during, miss_count) = run_with_readers(&fixture, &stored, operation)?;
        let (stats, mut tables) = (fixture.stats(), BTreeMap::new());
        for kind in stats.runs.iter().flat_map(|run| &run.tables).filter_map(|table| table.kind) {
            *tables.entry(kind.to_string()).or_default() += 1;
        }
        steps.push(Step {
            policy,
            call,
            runs: stats.runs.len(),
            tables,
            hook_failures: failures.swap(0, Relaxed),
            lookups_during,
            false_negatives: miss_count + stored.len() as u64
                - fixture.replay_lookups(&stored)?.found,
            absent: fixture
                .replay_lookups(generator.generate_absent(stored.len().min(ABSENT_LOOKUPS)))?,
        });
    }
    Ok(Outcome { steps })
}

/// Tombstones at both ends of the key range make a compaction write every table again.
fn rewrite_all_tables(db: &Db) -> tamis::Result<()> {
    db.delete([0])?;
    db.delete([u8::MAX; 17])?;
    db.compact()
}

/// Runs `operation` under concurrent readers, and returns their lookup count and miss count.
fn run_with_readers(
    db: &Db,
    stored: &[Key],
    operation: fn(&Db) -> tamis::Result<()>,
) -> Result<(u64, u64)> {
    let (is_done, lookups, miss_count) =
        (AtomicBool::new(false), AtomicU64::new(0), AtomicU64::new(0));
    let read = |keys: &[Key]| {
        let (mut thread_lookup_count, mut thread_miss_count) = (0, 0);
        for key in keys.iter().cycle().take_while(|_| !is_done.load(Relaxed)) {
            thread_lookup_count += 1;
            thread_miss_count += u64::from(!matches!(db.get(key), Ok(Some(_))));
        }
        lookups.fetch_add(thread_lookup_count, Relaxed);
        miss_count.fetch_add(thread_miss_count, Relaxed);
    };
    std::thread::scope(|scope| {
        for keys in stored.chunks(stored.len().div_ceil(READER_COUNT)) {
            scope.spawn(|| read(keys));
        }
        let result = operation(db);
        is_done.store(true, Relaxed);
        result
    })?;
    Ok((lookups.into_inner(), miss_count.into_inner()))
}
