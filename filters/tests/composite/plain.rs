//! Filters without a model.

use tamis_filters::{CellKind, Filter, FilterKind, FilterLayout, FilterSize};

use crate::fixtures::*;

#[test]
fn kinds_parse_from_the_names_they_print() {
    let names: Vec<_> = FilterKind::ALL.iter().map(FilterKind::to_string).collect();
    assert_eq!(names.join(" "), "auto ribbon bloom blocked-bloom learned sandwich partitioned");
    for (name, kind) in names.iter().zip(FilterKind::ALL) {
        assert_eq!(name.parse(), Ok(*kind));
    }
    assert!("cuckoo".parse::<FilterKind>().unwrap_err().to_string().contains("blocked-bloom"));
}

#[test]
fn every_kind_without_a_sample_is_plain_and_matches_its_predicted_rate() {
    let absent = generate_skewed_keys(40_000, false, 2);
    for count in [0, 1, 2, 3000] {
        let keys = generate_skewed_keys(count, true, 1);
        for &kind in FilterKind::ALL {
            let blob = create_builder(kind).bytes(2500).build(&to_slices(&keys));
            let layout = parse(&blob).layout();
            assert_eq!(layout.kind(), FilterLayout::unbuilt(kind, 1).kind());
            assert_eq!((layout.keys(), layout.cells()), (count as u64, CellKind::KeyRanges));
            let filter = load(&blob, 2500);
            assert_no_false_negatives(&filter, &keys);
            assert!(filter.resident_bytes() <= 2500);
            assert_rate(
                measure_rate(&filter, &absent),
                layout.sized(2500).false_positive_rate(0),
                40_000,
            );
        }
    }
}

#[test]
fn default_key_ranges_are_independent_of_key_order() {
    let mut keys = generate_skewed_keys(100_000, true, 1);
    keys.iter_mut().for_each(|key| drop(key.splice(..0, *b"a long prefix that all share/")));
    let shuffled = create_builder(FilterKind::Auto).build(&to_slices(&keys));
    keys.sort();
    assert!(shuffled == create_builder(FilterKind::Auto).build(&to_slices(&keys)));
    assert_eq!(parse(&shuffled).layout().cell_keys().collect::<Vec<_>>(), [33_333, 33_333, 33_334]);
    assert_no_false_negatives(&load(&shuffled, 100_000), &keys);
}

#[test]
fn cell_starts_at_its_cut_and_empty_cell_rejects_all_keys() {
    let keys: [&[u8]; 4] = [b"", b"b", b"b\0", b"z"];
    let blob = create_builder(FilterKind::Auto).ranges(&[b"b", b"c", b"d"]).build(&keys);
    assert_eq!(parse(&blob).layout().cell_keys().collect::<Vec<_>>(), [1, 2, 0, 1]);
    let filter = load(&blob, 10_000);
    for (key, cell) in keys.into_iter().zip([0, 1, 1, 3]) {
        assert_eq!(filter.cell_of(key), Some(cell));
        assert!(filter.stage(cell).may_contain(HASHER.hash(key)));
    }
    assert!(!filter.may_contain(b"cat"));
}

#[test]
fn zero_byte_filter_passes_all_keys() {
    let blob = create_builder(FilterKind::Ribbon).build(&[b"key"]);
    let stored = parse(&blob);
    for filter in [Filter::maybe(), stored.load(&FilterSize::none(&stored.layout())).unwrap()] {
        assert!(filter.may_contain(b"other") && filter.stage(0).may_contain(1));
        assert_eq!(filter.resident_bytes(), 0);
    }
}

#[test]
fn a_bloom_filter_is_built_to_its_share_and_then_loaded_whole_or_not_at_all() {
    let keys = generate_skewed_keys(5000, true, 1);
    for kind in [FilterKind::Bloom, FilterKind::BlockedBloom] {
        let planned = FilterLayout::unbuilt(kind, 5000).sized(6001);
        let layout =
            parse(&create_builder(kind).bytes(planned.bytes()).build(&to_slices(&keys))).layout();
        assert!(!layout.resizable());
        assert_eq!(layout.sized(planned.bytes()), planned);
        assert_eq!(layout.sized(planned.bytes() - 1).bytes(), 0);
    }
}
