//! The filter budget at run time: allocation, persistence of weights, and enforcement.

#![allow(clippy::unwrap_used, reason = "a panic in a helper fails the test")]

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tamis::{Allocation, Db, FilterBudget, FilterKind, Options, Stats, TableStats};
use tamis_bench::store::{StoreFixture, ingest_runs};
use tamis_bench::workload::{Key, KeyGenerator};

const HOT_RANGE: Range<f64> = 0.0..0.1;

/// Four runs, of which the oldest has several tables.
fn create_filled_store(options: Options) -> (StoreFixture, Vec<Key>, KeyGenerator) {
    let mut generator = KeyGenerator::new(1);
    let stored = generator.generate_stored(60_000);
    (
        StoreFixture::with_entries(options.table_bytes(128 << 10), &stored, &[]).unwrap(),
        stored,
        generator,
    )
}

fn options_with_bits(bits: f64) -> Options {
    Options::default().filter_budget(FilterBudget::BitsPerKey(bits))
}

/// Uses ribbon filters, so that no learned model masks the allocation by key range.
fn create_store_with_hot_range() -> (StoreFixture, KeyGenerator) {
    let (store, _, mut generator) =
        create_filled_store(options_with_bits(8.0).filter_kind(FilterKind::Ribbon));
    store.replay_lookups(generator.generate_absent_skewed(50_000, HOT_RANGE, 1.0)).unwrap();
    store.rebalance().unwrap();
    (store, generator)
}

fn get_oldest_tables(stats: &Stats) -> &[TableStats] {
    &stats.runs.last().unwrap().tables
}

/// Returns the bits per key of the oldest run's first table minus those of its middle table.
fn get_hot_table_extra_bits(db: &Db) -> f64 {
    let stats = db.stats();
    let tables = get_oldest_tables(&stats);
    tables[0].bits_per_key - tables[tables.len() / 2].bits_per_key
}

fn assert_finds_all(store: &StoreFixture, stored: &[Key]) {
    assert_eq!(store.replay_lookups(stored).unwrap().found, stored.len() as u64);
}

#[test]
fn adaptive_allocation_equals_monkey_without_lookups() {
    let [adaptive, monkey] = [Allocation::Adaptive, Allocation::Monkey].map(|allocation| {
        let stats = create_filled_store(options_with_bits(10.0).allocation(allocation)).0.stats();
        stats.runs.iter().map(|run| (run.bits_per_key, run.entries)).collect::<Vec<_>>()
    });
    assert_eq!((adaptive.len(), monkey.len()), (4, 4));
    assert!(monkey.is_sorted_by(|newer, older| newer.0 > older.0));
    // A difference of 0.25 bits per key changes a run's false-positive rate by 19%. The 256 bits are
    // for the size of a ribbon's planes, which varies with the store's seed.
    let is_close = (adaptive.iter().zip(&monkey))
        .all(|(a, &(bits, entries))| (a.0 - bits).abs() < 0.25 + 256.0 / entries as f64);
    assert!(is_close, "adaptive {adaptive:?}, Monkey {monkey:?}");
}

#[test]
fn compaction_outputs_inherit_weights() {
    let (store, _) = create_store_with_hot_range();
    assert!(get_hot_table_extra_bits(&store) > 5.0);
    store.compact().unwrap();
    assert_eq!(store.stats().runs.len(), 1);
    assert!(get_hot_table_extra_bits(&store) > 5.0);
}

#[test]
fn weights_persist_across_clean_restart() {
    let (store, _) = create_store_with_hot_range();
    Db::clone(&store).close().unwrap();
    assert!(get_hot_table_extra_bits(&Db::open(store.path(), Options::default()).unwrap()) > 5.0);
}

#[test]
fn table_rate_is_bounded_relative_to_monkey() {
    for hot in [0.0..0.1, 0.0..0.5, 0.0..0.8] {
        let (store, _, mut generator) =
            create_filled_store(options_with_bits(16.0).filter_kind(FilterKind::Ribbon));
        let monkey = store.stats().runs.last().unwrap().predicted_rate;
        store.replay_lookups(generator.generate_absent_skewed(200_000, hot, 1.0)).unwrap();
        store.rebalance().unwrap();
        let stats = store.stats();
        let max_rate =
            get_oldest_tables(&stats).iter().map(|t| t.predicted_rate).fold(0.0, f64::max);
        assert!(
            monkey < max_rate && max_rate < 150.0 * monkey,
            "max rate {max_rate}, Monkey rate {monkey}"
        );
    }
}

#[test]
fn every_filter_kind_fills_budget_without_exceeding_it() {
    for &kind in FilterKind::ALL {
        let (store, stored, _) = create_filled_store(options_with_bits(10.0).filter_kind(kind));
        for bytes in [30_000, 0, 1, 200, 90_000] {
            store.set_filter_budget(FilterBudget::Bytes(bytes)).unwrap();
            assert!(store.stats().filter_bytes <= bytes, "{kind} at {bytes}");
            assert_finds_all(&store, &stored[..2000]);
            store.settle().unwrap();
            let used = store.stats().filter_bytes;
            assert!(
                used <= bytes && (bytes < 1000 || used > bytes * 9 / 10),
                "{kind}: {used} of {bytes}"
            );
        }
    }
}

#[test]
fn small_tables_get_the_rate_of_their_bits_per_key() {
    let mut generator = KeyGenerator::new(1);
    let absent = generator.generate_absent(5000);
    for key_count in [3, 40, 64, 300] {
        let store = StoreFixture::empty(options_with_bits(10.0)).unwrap();
        let create_keyspace = |index| {
            let keyspace =
                store.create_keyspace(&format!("keyspace-{index}"), Default::default()).unwrap();
            generator
                .generate_stored(key_count)
                .iter()
                .for_each(|key| keyspace.put(key, "").unwrap());
            keyspace
        };
        let keyspaces: Vec<_> = (0..12).map(create_keyspace).collect();
        store.flush().unwrap();
        absent.iter().for_each(|key| keyspaces.iter().for_each(|k| _ = k.get(key).unwrap()));
        let stats = store.stats();
        let rate = stats.probes_wasted as f64 / (stats.probes_wasted + stats.probes_avoided) as f64;
        assert!(rate < 3.0 / 1024.0, "rate {rate} with {key_count} keys in each table");
        assert!(stats.filter_bytes <= stats.filter_budget_bytes);
        assert!(stats.filter_budget_bytes <= stats.entries * 10 / 8 + 12 * 140);

        store.set_filter_budget(FilterBudget::BitsPerKey(0.0)).unwrap();
        assert_eq!(store.stats().filter_budget_bytes, 0);
    }
}

#[test]
fn forecast_matches_measured_wasted_probes() {
    let (store, _, mut generator) =
        create_filled_store(options_with_bits(4.0).allocation(Allocation::Monkey));
    let forecast = store.stats().forecast;
    for (bits, predicted) in
        [(2.0, forecast.half_budget), (4.0, forecast.current), (8.0, forecast.twice_budget)]
    {
        store.set_filter_budget(FilterBudget::BitsPerKey(bits)).unwrap();
        let measured = 1000.0
            * store.replay_lookups(generator.generate_absent(200_000)).unwrap().wasted_probe_rate();
        assert!(
            (0.85..1.15).contains(&(measured / predicted)),
            "measured {measured}, predicted {predicted}"
        );
    }
}

/// Absent keys that waste a probe when they are first looked up.
fn find_false_positives(store: &StoreFixture, count: usize) -> Vec<Key> {
    let is_false_positive = |key: &Key| store.replay_lookups([key]).unwrap().probes_wasted > 0;
    KeyGenerator::new(2)
        .generate_absent(100_000)
        .into_iter()
        .filter(is_false_positive)
        .take(count)
        .collect()
}

#[test]
fn cached_false_positive_skips_probe_and_is_found_after_put() {
    let (store, ..) = create_filled_store(options_with_bits(8.0));
    let false_positives = find_false_positives(&store, 10);
    assert_eq!(store.replay_lookups(&false_positives).unwrap().probes_wasted, 0);
    assert!(store.stats().probes_remembered >= 10);
    false_positives.iter().for_each(|key| store.put(key, "now stored").unwrap());
    for step in [Db::flush, Db::compact] {
        step(&store).unwrap();
        assert_finds_all(&store, &false_positives);
    }
}

#[test]
fn stores_with_equal_keys_have_independent_false_positives() {
    for keyed in [false, true] {
        let options = || options_with_bits(8.0).allocation(Allocation::Monkey).keyed_hash(keyed);
        let ((first, ..), (second, stored, _)) =
            (create_filled_store(options()), create_filled_store(options()));
        let false_positives = find_false_positives(&first, 40);
        assert!(first.replay_lookups(&false_positives).unwrap().probes_wasted >= 40);
        assert!(second.replay_lookups(&false_positives).unwrap().probes_wasted < 10);
        assert_finds_all(&second, &stored);
    }
}

#[test]
fn changing_hash_rebuilds_filters() {
    let (store, stored, mut generator) = create_filled_store(options_with_bits(10.0));
    Db::clone(&store).close().unwrap();
    let db = Db::open(store.path(), Options::default().keyed_hash(true)).unwrap();
    assert!(db.multi_get(&stored).unwrap().iter().all(Option::is_some));
    let before = db.stats().probes_wasted;
    db.multi_get(&generator.generate_absent(10_000)).unwrap();
    assert!(db.stats().keyed_hash && db.stats().probes_wasted - before < 200);
}

/// Returns the forms in which a file could hold `word`: as bytes, as a byte-swapped integer, in
/// hexadecimal, as a JSON array of bytes, and as a decimal integer of either byte order.
fn encode_word(word: [u8; 8]) -> [Vec<u8>; 6] {
    let (big_endian, little_endian) = (u64::from_be_bytes(word), u64::from_le_bytes(word));
    [
        word.into(),
        big_endian.to_le_bytes().into(),
        format!("{big_endian:016x}").into(),
        word.map(|byte| byte.to_string()).join(",").into(),
        big_endian.to_string().into(),
        little_endian.to_string().into(),
    ]
}

/// Returns the files in `dir` that hold any 8 consecutive bytes of any of `keys`, in any encoding.
fn find_files_with_keys(dir: &Path, keys: &[String]) -> Vec<PathBuf> {
    let words = keys.iter().flat_map(|key| key.as_bytes().array_windows().copied());
    let patterns: HashSet<_> = words.flat_map(encode_word).collect();
    let lengths: HashSet<_> = patterns.iter().map(Vec::len).collect();
    let has_pattern = |path: &PathBuf| {
        let bytes = std::fs::read(path).unwrap();
        lengths.iter().any(|length| bytes.windows(*length).any(|window| patterns.contains(window)))
    };
    dir.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(has_pattern).collect()
}

#[test]
fn absent_lookup_keys_are_never_persisted() {
    let store = StoreFixture::empty(options_with_bits(4.0)).unwrap();
    let stored: Vec<_> = (0..20_000).map(|n| format!("{:08}-kept", n * 7919 % 20_000)).collect();
    ingest_runs(&store, &stored, &[]).unwrap();
    // Every 8-byte window of these prefixes has a byte that no stored key has.
    let prefixes: Vec<_> = (0..19).map(|n| format!("{n:05}#SECRET#QUERY#")).collect();
    let absent = (0..20_000).map(|n| format!("{}{n}", prefixes[n % prefixes.len()]));
    assert!(store.replay_lookups(absent).unwrap().probes_wasted > 0);
    store.rebuild_filters().unwrap();
    Db::clone(&store).close().unwrap();
    assert!(store.path().join("WEIGHTS").exists());
    assert!(!find_files_with_keys(store.path(), &stored[..1]).is_empty());
    assert_eq!(find_files_with_keys(store.path(), &prefixes), [] as [PathBuf; 0]);
}
