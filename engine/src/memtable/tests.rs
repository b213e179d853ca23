use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use proptest::collection::vec;
use proptest::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use super::{Memtable, MemtableCursor, MemtableScan};
use crate::base::cursor::Direction;
use crate::base::entry::{Entry, LookupResult};
use crate::base::limits::MAX_KEY_BYTES;
use crate::base::testing::{
    Model, OwnedEntry, collect_entries, edge_case_entry, edge_case_key, seeded_config, to_entry,
    to_lookup_result,
};

fn put_value(memtable: &Memtable, key: &[u8], value: &[u8], sequence: u64) {
    memtable.writer().insert(Entry::put(key, value), xxh3_64(key), sequence);
}

fn open_full_cursor(memtable: &Arc<Memtable>, max_sequence: u64) -> MemtableCursor {
    MemtableCursor::new(Arc::clone(memtable), MemtableScan::all(max_sequence))
}

/// Compares reads with the model after each batch, and then again at every earlier sequence.
fn assert_matches_model(batches: &[(Vec<OwnedEntry>, Vec<u8>)], hash: impl Fn(&[u8]) -> u64) {
    let memtable = Arc::new(Memtable::new(4096));
    let assert_reads = |model: &Model, max_sequence, probe_key: &[u8]| {
        for key in model.keys().map(Vec::as_slice).chain([probe_key]) {
            let expected = to_lookup_result(model.get(key));
            assert_eq!(memtable.get(key, hash(key), max_sequence), expected);
            assert!(expected == LookupResult::NotFound || memtable.may_contain(hash(key)));
        }
        for from in [Bound::Unbounded, Bound::Included(probe_key), Bound::Excluded(probe_key)] {
            let scan = |direction| {
                let [shared, private] = [true, false].map(|may_block| {
                    let scan = MemtableScan {
                        from,
                        direction,
                        may_block,
                        ..MemtableScan::all(max_sequence)
                    };
                    collect_entries(MemtableCursor::new(Arc::clone(&memtable), scan))
                });
                assert_eq!(shared, private);
                shared
            };
            let expected_in_range = |range| -> Vec<_> {
                model.range::<[u8], _>(range).map(|(k, v)| (k.clone(), v.clone())).collect()
            };
            assert_eq!(scan(Direction::Forward), expected_in_range((from, Bound::Unbounded)));
            let mut backward = scan(Direction::Backward);
            backward.reverse();
            assert_eq!(backward, expected_in_range((Bound::Unbounded, from)));
        }
    };
    let mut history = vec![Model::new()];
    for (sequence, (batch, probe_key)) in (1..).zip(batches) {
        let mut model = history[history.len() - 1].clone();
        for (key, value) in batch {
            memtable.writer().insert(to_entry(key, value), hash(key), sequence);
            model.insert(key.clone(), value.clone());
        }
        assert_reads(&model, sequence, probe_key);
        assert_eq!(memtable.key_count() as usize, model.len());
        history.push(model);
    }
    for ((max_sequence, model), (_, probe_key)) in (0..).zip(&history).zip(batches) {
        assert_reads(model, max_sequence, probe_key);
    }
}

proptest! {
    #![proptest_config(seeded_config(60))]

    #[test]
    fn reads_match_model(
        mut batches in vec(
            (
                prop_oneof![4 => vec(edge_case_entry(), 0..4), 1 => vec(edge_case_entry(), 0..150)],
                edge_case_key(),
            ),
            1..16,
        ),
        prefix in edge_case_key(),
        prefix_shrinks: bool,
        hash_mask in prop_oneof![Just(u64::MAX), Just(7 << 61)],
    ) {
        for (round, (batch, probe_key)) in batches.iter_mut().enumerate() {
            let removed_bytes = if prefix_shrinks { round * round / 4 } else { 0 };
            let prefix = &prefix[..prefix.len().saturating_sub(removed_bytes)];
            let prefixed_probe_key = (round % 3 > 0).then_some(probe_key);
            for key in batch.iter_mut().map(|(key, _)| key).chain(prefixed_probe_key) {
                *key = [prefix, key].concat();
            }
        }
        assert_matches_model(&batches, |key| xxh3_64(key) & hash_mask);
    }
}

#[test]
fn keys_with_very_long_common_prefixes_are_sorted() {
    let lengths = (0..MAX_KEY_BYTES).step_by(251).chain([MAX_KEY_BYTES - 1]);
    let entries = lengths.map(|len| ([vec![7; len], vec![len as u8]].concat(), None)).collect();
    assert_matches_model(&[(entries, vec![7; 9000])], xxh3_64);
}

#[test]
fn size_bytes_depends_on_contents_not_expected_bytes() {
    let memtable = Memtable::new(64 << 20);
    assert!(memtable.key_count() == 0 && memtable.size_bytes() == 0 && !memtable.may_contain(0));
    put_value(&memtable, b"key", b"value", 1);
    assert!(memtable.key_count() > 0 && memtable.size_bytes() < 1024);

    for number in 0..50_000_u128 {
        put_value(&memtable, &number.to_be_bytes(), &[0; 100], 2);
    }
    assert!((150..210).contains(&(memtable.size_bytes() / 50_000)), "{}", memtable.size_bytes());
    let false_positives =
        (0..100_000_u64).filter(|n| memtable.may_contain(xxh3_64(&n.to_le_bytes())));
    assert!(false_positives.count() < 2000);
}

#[test]
fn values_of_any_size_keep_their_address() {
    let memtable = Memtable::new(0);
    let sizes = [0, 4096 - 32 - 28, 1, 8192, 65_536, 5 << 20, 3];
    let mut stored = Vec::new();
    for (key, size) in (0..).zip(sizes) {
        put_value(&memtable, &[key], &vec![key; size], 1);
        stored.push(memtable.get_entry(&[key], xxh3_64(&[key]), 1).unwrap().value);
    }
    for ((key, size), value) in (0..).zip(sizes).zip(stored) {
        assert!(value == vec![key; size]);
    }
    assert_eq!(memtable.entry_count(), 7);
}

#[test]
fn concurrent_reads_see_exactly_the_published_sequence() {
    const WRITE_COUNT: u64 = 60_000;
    let make_key = |sequence: u64| (sequence / 2).reverse_bits().to_be_bytes();
    let memtable = Arc::new(Memtable::new(1 << 16));
    let published = AtomicU64::new(0);
    put_value(&memtable, &make_key(0), &0_u64.to_le_bytes(), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for sequence in 1..=WRITE_COUNT {
                put_value(&memtable, &make_key(sequence), &sequence.to_le_bytes(), sequence);
                published.store(sequence, Ordering::Release);
            }
        });
        for round in 0.. {
            let max_sequence = published.load(Ordering::Acquire);
            let (key, value) = (make_key(max_sequence), max_sequence.to_le_bytes());
            assert!(memtable.may_contain(xxh3_64(&key)));
            assert_eq!(
                memtable.get(&key, xxh3_64(&key), max_sequence),
                LookupResult::Found(value[..].into())
            );
            if round % 1000 == 0 || max_sequence == WRITE_COUNT {
                let entries = collect_entries(open_full_cursor(&memtable, max_sequence));
                assert_eq!(entries.len() as u64, max_sequence / 2 + 1);
                assert!(entries.is_sorted());
            }
            if max_sequence == WRITE_COUNT {
                break;
            }
        }
    });
}

#[test]
fn interleaved_scans_bound_chunk_count_and_preserve_open_cursors() {
    let memtable = Arc::new(Memtable::new(0));
    put_value(&memtable, b"first", b"", 0);
    let early_cursor = open_full_cursor(&memtable, 0);
    for sequence in 1..5000_u64 {
        put_value(&memtable, &sequence.to_le_bytes(), b"", sequence);
        assert!(memtable.update_key_order().chunks.len() <= 5);
    }
    assert_eq!(collect_entries(early_cursor), [(b"first".to_vec(), Some(vec![]))]);
}

#[test]
fn cursor_skips_no_invisible_record_past_its_bound() {
    let memtable = Arc::new(Memtable::new(0));
    for (key, sequence) in [(b"a", 1), (b"c", 1), (b"e", 1), (b"b", 2), (b"d", 2)] {
        put_value(&memtable, key, b"", sequence);
    }
    for direction in [Direction::Forward, Direction::Backward] {
        let (from, until) = (Bound::Included(&b"c"[..]), Bound::Included(&b"c"[..]));
        let scan = MemtableScan { from, until, direction, ..MemtableScan::all(1) };
        assert_eq!(collect_entries(MemtableCursor::new(Arc::clone(&memtable), scan)).len(), 1);
    }
}

#[test]
fn cursor_without_blocking_scans_while_all_locks_are_held() {
    let memtable = Arc::new(Memtable::new(0));
    let scan = || {
        let memtable = Arc::clone(&memtable);
        collect_entries(MemtableCursor::new(
            memtable,
            MemtableScan { may_block: false, ..MemtableScan::all(1) },
        ))
    };
    let _order_guard = memtable.key_order.lock();
    assert_eq!(scan(), []);
    put_value(&memtable, b"b", b"", 1);
    put_value(&memtable, b"a", b"", 1);
    let _writer = memtable.writer();
    assert_eq!(scan(), [(b"a".to_vec(), Some(vec![])), (b"b".to_vec(), Some(vec![]))]);
}

#[test]
fn hot_key_is_readable_at_every_sequence() {
    let memtable = Memtable::new(0);
    for write_index in 3..3000_u64 {
        put_value(&memtable, b"hot", &write_index.to_le_bytes(), write_index / 3);
    }
    for max_sequence in 0..1000_u64 {
        let last_write = (max_sequence * 3 + 2).to_le_bytes();
        let expected = match max_sequence {
            0 => LookupResult::NotFound,
            _ => LookupResult::Found(last_write[..].into()),
        };
        assert_eq!(memtable.get(b"hot", xxh3_64(b"hot"), max_sequence), expected);
    }
}
