//! When a store builds, sizes and drops range filters.

use std::path::Path;

use rand::prelude::*;
use tamis::{Db, FilterBudget, KeyspaceOptions, Options, PrefixLength, Stats};
use tamis_bench::store::ingest_runs;
use tamis_bench::store::range_workload::{RangeDataset, RangeWorkload};
use tamis_tests::disk::Disk;

use crate::support::child::run_isolated;
use crate::support::heap::HEAP;
use crate::support::scanning::{count_range_filters, list_tables, with_probe_cost};
use crate::support::{STORE_PATH, buffered_options, list_data_files, with_disk};

const KEY_COUNT: usize = 100_000;

/// A store of four runs at 14 bits a key, whose probes count as cached unless `probe_cost` is above 1.
struct ScannedStore {
    disk: Disk,
    options: Options,
    db: Db,
    dataset: RangeDataset,
}

impl ScannedStore {
    fn new(workload: RangeWorkload, probe_cost: f64) -> Self {
        Self::with_options(workload, with_probe_cost(buffered_options(), probe_cost))
    }

    fn with_options(workload: RangeWorkload, options: Options) -> Self {
        let (disk, dataset) = (Disk::default(), RangeDataset::new(workload, KEY_COUNT));
        let options = with_disk(&disk, &options.filter_budget(FilterBudget::BitsPerKey(14.0)));
        let db = Db::open(STORE_PATH, options.clone()).unwrap();
        ingest_runs(&db, &dataset.encode_keys(), b"").unwrap();
        db.settle().unwrap();
        Self { disk, options, db, dataset }
    }

    /// A store whose four runs have range filters.
    fn adapted(workload: RangeWorkload) -> Self {
        let mut store = Self::new(workload, 1.0);
        store.replay_reads(60_000, 1.0);
        store
    }

    /// Makes `count` reads, and settles after each 20,000. Returns the tables searched for 100 reads.
    fn replay_reads(&mut self, count: usize, scan_share: f64) -> f64 {
        let count_probes = |stats: Stats| {
            stats.probes_wasted + stats.scan_probes_wasted + stats.scan_probes_useful
        };
        let initial_count = count_probes(self.db.stats());
        for reads in self.dataset.generate_reads(count, scan_share).chunks(20_000) {
            self.dataset.replay_reads(&self.db, reads).unwrap();
            self.db.settle().unwrap();
        }
        100.0 * (count_probes(self.db.stats()) - initial_count) as f64 / count as f64
    }

    fn get_range_share(&self) -> f64 {
        let stats = self.db.stats();
        assert!(stats.filter_bytes <= stats.filter_budget_bytes);
        stats.keyspaces[0].prefix_filter_bytes as f64 / stats.filter_budget_bytes as f64
    }

    fn count_range_files(&self) -> usize {
        list_data_files(&self.disk).iter().filter(|name| name.ends_with(".range")).count()
    }

    fn set_prefix_length(&self, length: PrefixLength) {
        self.db
            .create_keyspace("default", KeyspaceOptions::default().prefix_length(length))
            .unwrap();
        self.db.settle().unwrap();
    }

    fn reopen(self, options: impl FnOnce(Options) -> Options) -> Self {
        self.db.close().unwrap();
        Self { db: Db::open(STORE_PATH, options(self.options.clone())).unwrap(), ..self }
    }
}

#[test]
fn store_that_is_never_scanned_builds_and_pays_nothing() {
    let [auto, off] = [PrefixLength::Auto, PrefixLength::Off].map(|length| {
        let options = with_probe_cost(buffered_options(), 1000.0).prefix_length(length);
        // Ribbons rule out a model, whose training would depend on the random seed.
        let mut store = ScannedStore::with_options(
            RangeWorkload::BesideIntegers,
            options.filter_kind(tamis::FilterKind::Ribbon),
        );
        store.replay_reads(100_000, 0.0);
        store.db.compact().unwrap();
        store.replay_reads(20_000, 0.0);
        assert_eq!((store.count_range_files(), count_range_filters(&store.db)), (0, 0));
        let stats = store.db.stats();
        assert_eq!((stats.keyspaces[0].prefix_filter_bytes, stats.sample_bytes), (0, 0));
        assert!(stats.filter_bytes > stats.filter_budget_bytes / 100 * 99);
        stats.bytes_written
    });
    // The size of a ribbon's file varies a little with the seed.
    assert!(auto.abs_diff(off) < off / 1000, "{auto} {off}");
}

/// Headers take more of so small a budget than in `tamis bench ranges`, and the count is noisy.
#[test]
fn empty_ranges_waste_at_most_two_probes_in_a_thousand_once_adapted() {
    for workload in
        [RangeWorkload::TimeWindows, RangeWorkload::BesideTimes, RangeWorkload::BesideIntegers]
    {
        let mut store = ScannedStore::new(workload, 100.0);
        store.replay_reads(60_000, 1.0);
        let wasted_per_hundred = store.replay_reads(100_000, 1.0);
        eprintln!("{workload:?}: {wasted_per_hundred} at a share of {}", store.get_range_share());
        assert!(wasted_per_hundred <= 0.2, "{workload:?}: {wasted_per_hundred}");
        assert!(store.get_range_share() <= 31.0 / 32.0);
    }
}

#[test]
fn filter_is_built_only_once_wasted_time_exceeds_its_build() {
    let [cached, cold] = [1.0, 100.0].map(|probe_cost| {
        let mut store = ScannedStore::new(RangeWorkload::BesideIntegers, probe_cost);
        store.replay_reads(5_000, 1.0);
        store.count_range_files()
    });
    assert_eq!((cached, cold), (0, 4));
}

#[test]
fn scans_that_find_entries_build_nothing() {
    let store = ScannedStore::new(RangeWorkload::BesideIntegers, 1.0);
    store.db.compact().unwrap();
    // One scan in 50 is empty, which saves less than the queries of all take.
    for (index, key) in store.dataset.encode_keys().iter().cycle().take(1_000_000).enumerate() {
        let is_empty = index % 50 == 0;
        let prefix = if is_empty { &[key, &[0][..]].concat() } else { key };
        assert_eq!(store.db.prefix(prefix).next().is_none(), is_empty);
    }
    store.db.settle().unwrap();
    assert_eq!(store.count_range_files(), 0);
}

#[test]
fn only_scanned_tables_get_a_filter() {
    let options = with_probe_cost(buffered_options(), 100.0).table_bytes(64 << 10);
    let store = ScannedStore::with_options(RangeWorkload::BesideIntegers, options);
    store.db.compact().unwrap();
    let keys = store.dataset.encode_keys();
    for key in keys.iter().filter(|key| key[0] < 64) {
        assert!(store.db.prefix([key, &[0][..]].concat()).next().is_none());
    }
    store.db.settle().unwrap();
    let tables = list_tables(&store.db);
    assert!(tables.len() > 8 && tables[0].range_filter.is_some());
    assert!(tables.iter().all(|table| table.first_key[0] < 64 || table.range_filter.is_none()));
}

#[test]
fn bytes_return_to_the_filters_of_keys_and_files_are_deleted_when_scans_stop() {
    let mut store = ScannedStore::adapted(RangeWorkload::BesideIntegers);
    assert!(store.count_range_files() == 4 && store.get_range_share() > 0.5);
    store.replay_reads(700_000, 0.0);
    assert_eq!((store.count_range_files(), store.get_range_share()), (4, 0.0));
    assert!(store.replay_reads(500_000, 0.0) < 0.03);
    assert_eq!(store.count_range_files(), 0);

    store.replay_reads(60_000, 1.0);
    assert!(store.count_range_files() == 4 && store.get_range_share() > 0.5);
}

#[test]
fn no_fixed_split_wastes_much_less_than_the_allocator() {
    for scan_share in [0.1, 0.5] {
        let mut store = ScannedStore::adapted(RangeWorkload::BesideIntegers);
        store.replay_reads(200_000, scan_share);
        let adaptive = store.replay_reads(100_000, scan_share);
        for share in [0.25, 0.375, 0.5, 0.625, 0.75] {
            store.db.fix_range_filter_share(Some(share));
            store.db.settle().unwrap();
            let fixed = store.replay_reads(100_000, scan_share);
            assert!(
                adaptive < 1.25 * fixed,
                "scan_share {scan_share}, share {share}: {adaptive} {fixed}"
            );
        }
    }
}

#[test]
fn fixed_length_of_whole_keys_leaves_the_filters_of_keys_their_share() {
    let mut store = ScannedStore::new(RangeWorkload::BesideIntegers, 1.0);
    store.set_prefix_length(PrefixLength::Fixed(8));
    let rng = &mut StdRng::seed_from_u64(1);
    (0..100_000).for_each(|_| assert!(store.db.prefix(rng.random::<[u8; 8]>()).next().is_none()));
    store.db.settle().unwrap();
    assert!((0.5..=0.75).contains(&store.get_range_share()));
    store.replay_reads(1_200_000, 0.0);
    assert_eq!((store.count_range_files(), store.get_range_share()), (4, 0.0));
}

#[test]
fn changed_scans_get_a_new_design() {
    let mut store = ScannedStore::new(RangeWorkload::TimeWindows, 100.0);
    let rng = &mut StdRng::seed_from_u64(2);
    (0..20_000).for_each(|_| assert!(store.db.prefix(rng.random::<[u8; 8]>()).next().is_none()));
    store.db.settle().unwrap();
    assert!(store.db.stats().keyspaces[0].prefix_length.is_some_and(|bytes| bytes <= 8));
    assert!(store.get_range_share() < 0.05);
    store.replay_reads(100_000, 1.0);
    assert!(store.replay_reads(20_000, 1.0) < 0.5);
}

#[test]
fn seeks_skip_the_runs_that_cannot_have_their_first_entry() {
    let mut store = ScannedStore::new(RangeWorkload::Seeks, 100.0);
    store.replay_reads(100_000, 1.0);
    // One search finds the entry. A fifth of the entries are in newer runs, which takes another.
    let searched_per_hundred = store.replay_reads(20_000, 1.0);
    assert!(searched_per_hundred < 140.0, "{searched_per_hundred}");

    let mut keys = store.dataset.encode_keys();
    keys.sort_unstable();
    for window in keys.windows(4).step_by(101) {
        let to_key = |entry: tamis::Result<(tamis::Value, _)>| entry.unwrap().0.to_vec();
        assert!(store.db.range(&window[0][..]..).take(4).map(to_key).eq(window.iter().cloned()));
        assert!(
            store
                .db
                .range(..=&window[3][..])
                .rev()
                .take(4)
                .map(to_key)
                .eq(window.iter().rev().cloned())
        );
    }
}

#[test]
fn seeks_of_cached_tables_build_nothing() {
    let mut store = ScannedStore::new(RangeWorkload::Seeks, 1.0);
    store.replay_reads(100_000, 1.0);
    assert_eq!((store.count_range_files(), store.db.stats().scan_probes_avoided), (0, 0));
}

#[test]
fn filters_survive_reopening_checkpoints_flushes_and_compactions() {
    let store = ScannedStore::adapted(RangeWorkload::BesideIntegers);
    let share = store.get_range_share();
    let mut store = store.reopen(|options| options);
    assert!((store.get_range_share() - share).abs() < 0.02);

    store.db.checkpoint("/copy").unwrap();
    let report = tamis::verify("/copy", store.options.clone()).unwrap();
    assert!(report.is_sound() && report.filters == 2 * report.tables, "{report:?}");
    assert_eq!(count_range_filters(&Db::open("/copy", store.options.clone()).unwrap()), 4);

    store.dataset.encode_keys().iter().take(100).for_each(|key| store.db.put(key, "").unwrap());
    store.db.flush().unwrap();
    assert_eq!(count_range_filters(&store.db), list_tables(&store.db).len());
    store.db.compact().unwrap();
    assert_eq!((store.count_range_files(), list_tables(&store.db).len()), (1, 1));
    assert!(store.replay_reads(10_000, 1.0) < 1.0);
}

#[test]
fn prefix_length_replaces_and_removes_filters() {
    let store = ScannedStore::adapted(RangeWorkload::BesideIntegers);
    store.set_prefix_length(PrefixLength::Fixed(3));
    let get_length = |table: &tamis::TableStats| table.range_filter.unwrap().prefix_length;
    assert!(list_tables(&store.db).iter().all(|table| get_length(table) == Some(3)));

    let store = store.reopen(|options| options.keyed_hash(true));
    store.db.settle().unwrap();
    assert!(tamis::verify(STORE_PATH, store.options.clone()).unwrap().is_sound());
    assert_eq!(store.count_range_files(), 4);

    let mut store = store.reopen(|options| options.prefix_length(PrefixLength::Off));
    store.replay_reads(60_000, 1.0);
    assert_eq!((store.count_range_files(), store.get_range_share()), (0, 0.0));
}

#[test]
fn bounds_of_scans_are_never_written() {
    let mut store = ScannedStore::new(RangeWorkload::BesideIntegers, 100.0);
    let suffix = b"#SECRET#QUERY#";
    for key in store.dataset.encode_keys().iter().take(20_000) {
        assert!(store.db.prefix([&key[..5], suffix].concat()).next().is_none());
    }
    store.db.settle().unwrap();
    assert_eq!(store.count_range_files(), 4);
    store = store.reopen(|options| options);
    for (name, bytes) in store.disk.image().read_files(STORE_PATH) {
        assert!(
            !bytes.windows(6).any(|window| suffix.windows(6).any(|part| part == window)),
            "{name}"
        );
    }
}

fn adapt_within_limit(directory: &Path, workload: RangeWorkload) {
    const LIMIT_BYTES: usize = 6 << 20;
    let mut dataset = RangeDataset::new(workload, 300_000);
    let (keys, reads) = (dataset.encode_keys(), dataset.generate_reads(40_000, 1.0));
    // The margin is for the test's own statistics.
    HEAP.set_limit(HEAP.allocated() + LIMIT_BYTES + (256 << 10)).unwrap();
    let options = with_probe_cost(buffered_options(), 100.0).memory_limit_bytes(LIMIT_BYTES as u64);
    let db = Db::open(directory.join(workload.name()), options).unwrap();
    keys.iter().for_each(|key| db.put(key, "").unwrap());
    for step in [Db::flush, Db::settle, Db::compact, Db::settle] {
        step(&db).unwrap();
        dataset.replay_reads(&db, &reads).unwrap();
    }
    let stats = db.stats();
    assert!(stats.memory_bytes <= LIMIT_BYTES as u64);
    assert!(stats.keyspaces[0].prefix_filter_bytes > 0);
    assert_eq!(count_range_filters(&db), list_tables(&db).len());
    HEAP.set_limit(usize::MAX).unwrap();
}

#[test]
fn filters_are_designed_built_and_inherited_within_the_memory_limit() {
    run_isolated("", |directory| {
        adapt_within_limit(directory, RangeWorkload::TimeWindows);
        adapt_within_limit(directory, RangeWorkload::BesideIntegers);
    });
}
