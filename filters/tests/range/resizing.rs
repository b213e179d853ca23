//! Sizes, and the bytes that a resize reads.

use std::cell::Cell;
use std::io;

use tamis_filters::BlobReader;
use tamis_filters::range::{RangeDesign, RangeFilter, RangeOutline};

use crate::datasets::*;

struct CountingReader<'a> {
    blob: &'a [u8],
    read_bytes: Cell<u64>,
}

impl BlobReader for CountingReader<'_> {
    fn blob_bytes(&self) -> u64 {
        self.blob.blob_bytes()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read_bytes.update(|bytes| bytes + buffer.len() as u64);
        self.blob.read_exact_at(buffer, offset)
    }
}

/// A filter of each structure, with ranges that the planes decide.
fn create_cases() -> [(BuiltFilter, Vec<OwnedBounds>); 2] {
    let keys = generate_integers(&mut create_rng(1), 4_000);
    let starts = generate_integers(&mut create_rng(2), 2_000);
    let ranges: Vec<_> =
        starts.iter().map(|start| create_integer_range(decode_integer(start), 2)).collect();
    [RangeDesign::default(), create_hashed_design(64, 8)]
        .map(|design| (BuiltFilter::new(&keys, &design), ranges.clone()))
}

fn query_all(filter: &RangeFilter, ranges: &[OwnedBounds]) -> Vec<bool> {
    ranges.iter().map(|bounds| filter.may_overlap(borrow_bounds(bounds))).collect()
}

#[test]
fn a_resized_filter_equals_a_fresh_load_and_reads_only_new_planes() {
    for (built, ranges) in create_cases() {
        let reader = CountingReader { blob: &built.blob, read_bytes: Cell::new(0) };
        let mut filter = built.load(4_000);
        for bytes in [2_100, 3_333, 1_900, 9_000, 2_500, 0, 2_500, u64::MAX] {
            let old_bytes = filter.resident_bytes();
            filter = built.outline.resize(&filter, &reader, bytes).unwrap();
            assert_eq!(query_all(&filter, &ranges), query_all(&built.load(bytes), &ranges));
            // A partial plane at each end is read whole, and each plane has a checksum.
            let added_bytes = filter.resident_bytes().saturating_sub(old_bytes);
            let max_read_bytes = if added_bytes == 0 { 0 } else { added_bytes + 1_300 };
            assert!(reader.read_bytes.take() <= max_read_bytes, "{old_bytes} to {bytes} bytes");
        }
    }
}

#[test]
fn layout_gives_exact_sizes_and_growing_adds_no_false_positive() {
    for (built, ranges) in create_cases() {
        let layout = built.outline.layout();
        let mut previous = vec![true; ranges.len()];
        for bytes in (0..layout.max_bytes() + 300).step_by(211) {
            let filter = built.load(bytes);
            assert!(filter.resident_bytes() <= bytes);
            assert_eq!(filter.resident_bytes(), layout.resident_bytes(bytes));
            let results = query_all(&filter, &ranges);
            assert!(results.iter().zip(&previous).all(|(passes, passed)| passes <= passed));
            previous = results;
        }
        assert!(!previous.contains(&true));
    }
}

#[test]
fn the_allocator_cell_approximates_the_curve() {
    let layout = RangeDesign::default().estimate_layout(100_000);
    let cell = layout.cell(1.0);
    for (bytes, rate) in layout.curve() {
        let ratio = cell.false_positive_rate(bytes) / rate;
        assert!((0.7..1.4).contains(&ratio), "{bytes} bytes: {ratio}");
    }
}

#[test]
fn a_filter_of_another_build_is_replaced() {
    let [(trie, ranges), (hashed, _)] = create_cases();
    let filter = trie.outline.resize(&hashed.load(3_000), &trie.blob, 3_000).unwrap();
    assert_eq!(query_all(&filter, &ranges), query_all(&trie.load(3_000), &ranges));
    assert!(trie.outline.load(&hashed.blob, 3_000).is_err());
    assert!(trie.outline.verify(&hashed.blob).is_err());
}

#[test]
fn a_truncated_blob_fills_its_limit_and_keeps_the_keys() {
    let keys = generate_integers(&mut create_rng(1), 4_000);
    for (built, _) in create_cases() {
        assert_eq!(built.outline.truncate_blob(&built.blob, 100), Ok(None));
        let blob = built.outline.truncate_blob(&built.blob, 5_000).unwrap().unwrap();
        assert!((4_980..=5_000).contains(&blob.len()), "{}", blob.len());
        let outline = RangeOutline::read(&blob).unwrap();
        outline.verify(&blob).unwrap();
        let filter = outline.load(&blob, u64::MAX).unwrap();
        assert!(keys.iter().all(|key| filter.may_contain_prefix(key)));
    }
}

#[test]
fn a_filter_without_keys_takes_no_memory_and_rules_out_every_range() {
    for design in [RangeDesign::default(), RangeDesign::for_prefixes(4)] {
        let built = BuiltFilter::new(&[], &design);
        built.outline.verify(&built.blob).unwrap();
        let filter = built.load(0);
        assert_eq!((filter.resident_bytes(), filter.may_contain_prefix(b"")), (0, false));
    }
}
