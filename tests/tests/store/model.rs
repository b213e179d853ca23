//! Model-based test: a seeded operation stream must match a `BTreeMap` under every option set.

use std::collections::{BTreeSet, VecDeque};

use rand::prelude::*;
use tamis::{DEFAULT_KEYSPACE, Db, FilterBudget, Iter, Options, Snapshot};
use tamis_tests::disk::Disk;

use crate::support::clock::SimulatedClock;
use crate::support::expiring::{parse_expiry, write_and_advance_clock};
use crate::support::option_sets::option_sets;
use crate::support::reading::{
    ExpectedEntries, check_scan, collect_keys, random_bounds, random_lookup_key, read_contents,
    select_entries, select_range,
};
use crate::support::scanning::{scan_beside_keys, with_probe_cost};
use crate::support::script::{Step, empty_contents, random_absent_key};
use crate::support::{FailureContext, STORE_PATH, StoreContents, select_size, with_disk};

/// Keyspaces and snapshots have the same reading methods, and no trait for them.
macro_rules! check_reads {
    ($reader:expr, $entries:expr, $rng:expr) => {{
        let (reader, entries) = ($reader, $entries);
        let keys: Vec<_> = (0..20).map(|_| random_lookup_key($rng, entries)).collect();
        let found = reader.multi_get(&keys).unwrap();
        assert_eq!(found.len(), keys.len());
        for (key, found) in keys.iter().zip(found) {
            let expected = entries.get(key).map(|value| &**value);
            assert_eq!(found.as_deref(), expected, "{}", key.escape_ascii());
            assert_eq!(reader.get(key).unwrap().as_deref(), expected, "{}", key.escape_ascii());
            assert_eq!(reader.contains_key(key).unwrap(), expected.is_some());
            assert_eq!(reader.get_value_len(key).unwrap(), expected.map(<[u8]>::len));
        }
        let bounds = random_bounds($rng, entries);
        check_scan(reader.range(bounds.clone()), select_range(entries, &bounds), $rng);
        let expected_keys = select_range(entries, &bounds).into_iter().map(|(key, _)| key);
        assert!(reader.range(bounds.clone()).keys().map(Result::unwrap).eq(expected_keys));
        for (_, value, expiry) in reader.range(bounds.clone()).with_expiry().map(Result::unwrap) {
            assert!(parse_expiry(&value).is_none_or(|expected| expiry == Some(expected)));
        }
        for prefix in &keys[..3] {
            let expected = select_entries(entries, |key| key.starts_with(prefix));
            check_scan(reader.prefix(prefix), expected, $rng);
        }
    }};
}

/// A snapshot and an iterator that are read only after later writes.
struct RetainedReaders {
    snapshot: Snapshot,
    contents: StoreContents,
    scan: Iter,
    expected: ExpectedEntries,
}

impl RetainedReaders {
    fn new(db: &Db, contents: &StoreContents, rng: &mut StdRng) -> Self {
        let (name, entries) = contents.iter().choose(rng).unwrap();
        let bounds = random_bounds(rng, entries);
        let expected = select_range(entries, &bounds);
        let scan = db.keyspace(name).unwrap().range(bounds);
        Self { snapshot: db.snapshot(), contents: contents.clone(), scan, expected }
    }

    fn check(self, db: &Db, rng: &mut StdRng) {
        check_scan(self.scan, self.expected, rng);
        for (name, entries) in &self.contents {
            check_reads!(self.snapshot.of(&db.keyspace(name).unwrap()).unwrap(), entries, rng);
        }
    }
}

fn assert_contents(db: &Db, contents: &StoreContents) {
    assert!(read_contents(db, &collect_keys(std::slice::from_ref(contents))) == *contents);
}

/// The features that a run exercised, so that a test can assert its coverage.
#[derive(Default)]
struct Coverage {
    model: bool,
    expired_count: usize,
    blob_files: bool,
    /// The default keyspace's prefix lengths at which a range filter avoided a scan probe.
    prefix_lengths: BTreeSet<usize>,
    /// The scans in each burst that makes the store design range filters, or 0 for no bursts.
    burst_scan_count: usize,
    /// The checks in which a range filter of such a design avoided a scan probe.
    designed_filter_count: usize,
}

/// Each reopen uses the next element of `sets`.
fn run_model_test(
    seed: u64,
    step_count: usize,
    max_batch_size: usize,
    sets: &[Options],
    coverage: &mut Coverage,
) {
    let (disk, clock) = (Disk::default(), SimulatedClock::new());
    let mut sets =
        sets.iter().cycle().map(|options| with_disk(&disk, options).clock(clock.clone()));
    let mut options = sets.next().unwrap();
    let mut slot = Some(Db::open(STORE_PATH, options.clone()).unwrap());
    let (mut contents, mut retained) = (empty_contents(), VecDeque::new());
    let rng = &mut StdRng::seed_from_u64(seed);
    // Only a map keeps a file that the writer has deleted readable for certain.
    let follower =
        Db::open(STORE_PATH, options.clone().read_only(true).read_mode(tamis::ReadMode::Mmap))
            .unwrap();
    // It has its own random numbers, which leaves the stream of steps as it is.
    let (follower_rng, mut follower_retained) =
        (&mut StdRng::seed_from_u64(!seed), None::<RetainedReaders>);
    for step_index in 0..step_count {
        let step = match step_index % 40 {
            39 => Step::Tune(
                DEFAULT_KEYSPACE.into(),
                (0..4 * max_batch_size).map(|_| random_absent_key(rng)).collect(),
            ),
            _ => Step::random(rng, &contents, max_batch_size),
        };
        let _context =
            FailureContext(format!("seed {seed}, step {step_index} {step:.80?}, {options:?}"));
        if step.is_reopen() || matches!(step, Step::DropKeyspace(_)) {
            retained
                .drain(..)
                .for_each(|retained: RetainedReaders| retained.check(slot.as_ref().unwrap(), rng));
            options = sets.next().unwrap();
        }
        step.run(&mut slot, &options, &contents).unwrap();
        step.apply(&mut contents);

        let db = slot.as_ref().unwrap();
        assert_eq!(db.keyspaces().len(), contents.len());
        let (name, entries) = contents.iter().choose(rng).unwrap();
        if step_index % 16 == 15 && coverage.burst_scan_count > 0 {
            let is_seek = step_index % 48 == 47;
            // The first burst sets whether scans count as seeks, and the second is sampled as such.
            for _ in 0..2 {
                scan_beside_keys(
                    db,
                    &contents[DEFAULT_KEYSPACE],
                    coverage.burst_scan_count,
                    is_seek,
                    rng,
                );
                db.settle().unwrap();
            }
        }
        let avoided_before = db.stats().scan_probes_avoided;
        check_reads!(db.keyspace(name).unwrap(), entries, rng);
        let stats = db.stats();
        assert!(stats.filter_bytes <= stats.filter_budget_bytes, "{stats:?}");
        coverage.blob_files |= stats.blob_bytes > 0;
        coverage.model |= stats.runs.iter().any(|run| run.model_bytes > 0);
        if name == DEFAULT_KEYSPACE && stats.scan_probes_avoided > avoided_before {
            coverage.prefix_lengths.extend(stats.keyspaces[0].prefix_length);
            coverage.designed_filter_count +=
                usize::from(stats.keyspaces[0].prefix_length.is_none());
        }
        if let Step::Checkpoint(dir) = &step {
            assert_contents(&Db::open(dir, options.clone()).unwrap(), &contents);
        }
        if matches!(step, Step::DropKeyspace(_)) {
            follower_retained.take().into_iter().for_each(|old| old.check(&follower, follower_rng));
        }
        if follower_rng.random_ratio(1, 3) {
            follower.refresh().unwrap();
            assert_eq!(follower.keyspaces(), db.keyspaces());
            check_reads!(follower.keyspace(name).unwrap(), entries, follower_rng);
            let readers = RetainedReaders::new(&follower, &contents, follower_rng);
            follower_retained
                .replace(readers)
                .into_iter()
                .for_each(|old| old.check(&follower, follower_rng));
        }
        match rng.random_range(0..50) {
            0 => assert_contents(
                &Db::open(STORE_PATH, options.clone().read_only(true)).unwrap(),
                &contents,
            ),
            1..3 => db.settle().unwrap(),
            3..7 => retained.push_back(RetainedReaders::new(db, &contents, rng)),
            7..10 => retained.pop_front().into_iter().for_each(|retained| retained.check(db, rng)),
            10..20 => {
                coverage.expired_count += write_and_advance_clock(db, &clock, &mut contents, rng)
            }
            _ => {}
        }
    }
    assert_contents(slot.as_ref().unwrap(), &contents);
    slot.unwrap().close().unwrap();
    follower.refresh().unwrap();
    assert_contents(&follower, &contents);
    let report = tamis::verify(STORE_PATH, options).unwrap();
    assert!(report.is_sound(), "seed {seed}: {report:?}");
}

#[test]
fn store_matches_model_under_every_option_set() {
    for seed in 0..select_size(1, 6) {
        for options in option_sets() {
            run_model_test(seed, select_size(120, 600), 40, &[options], &mut Coverage::default());
        }
    }
}

#[test]
fn store_matches_model_when_options_change_on_reopen() {
    let mut coverage = Coverage::default();
    for seed in 100..select_size(102, 130) {
        let mut sets = option_sets();
        sets.shuffle(&mut StdRng::seed_from_u64(seed));
        run_model_test(seed, 600, 60, &sets, &mut coverage);
    }
    assert!(coverage.blob_files && coverage.expired_count > 100, "{}", coverage.expired_count);
    assert!(coverage.prefix_lengths.len() >= 2, "{:?}", coverage.prefix_lengths);
}

#[test]
fn store_matches_model_with_designed_range_filters() {
    let mut coverage = Coverage { burst_scan_count: 2_500, ..Coverage::default() };
    for (seed, options) in (200..).zip(option_sets()).step_by(select_size(7, 1)) {
        let options = with_probe_cost(options, 1000.0).prefix_length(tamis::PrefixLength::Auto);
        run_model_test(seed, select_size(200, 600), 60, &[options], &mut coverage);
    }
    assert!(coverage.designed_filter_count > 20, "{}", coverage.designed_filter_count);
}

#[test]
fn store_matches_model_with_learned_filters() {
    for kind in tamis::FilterKind::ALL.iter().filter(|kind| kind.learns()) {
        let options = Options::default().filter_kind(*kind).write_buffer_bytes(256 << 10);
        let mut coverage = Coverage::default();
        // Under a large budget a model stays resident even if its gain is small.
        for (seed, bits) in (200..220).zip([8.0, 80.0].into_iter().cycle()) {
            // Whether a script leaves a table that gains from a model depends on background timing.
            if seed >= select_size(202, 210) && (coverage.model || !kind.has_model()) {
                break;
            }
            let sets = [options.clone().filter_budget(FilterBudget::BitsPerKey(bits))];
            run_model_test(seed, select_size(42, 120), 2_000, &sets, &mut coverage);
        }
        assert!(coverage.model || !kind.has_model(), "{kind} never held a model");
    }
}
