//! Uses arbitrary bytes as a filter blob.

#![no_main]

mod mutate;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use tamis_filters::{Filter, FilterSize, Models, StoredFilter, StoredStage};
use tamis_fuzz::{assert_no_false_negatives, create_builder};

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    let blob = mutate::mutate_blob(&data[..size], seed as usize);
    let size = blob.len().min(max_size);
    data[..size].copy_from_slice(&blob[..size]);
    size
});

fuzz_target!(|blob: &[u8]| {
    let keys: Vec<&[u8]> = blob.rchunks(5).take(24).chain([&[][..], blob]).collect();
    // Other engines query a stage in place, with no checksum read.
    if let Some(Ok(stage)) = blob.get(mutate::PREAMBLE_BYTES..).map(StoredStage::parse) {
        let hashes = keys.iter().map(|key| xxhash_rust::xxh3::xxh3_64(key));
        std::hint::black_box(hashes.filter(|&hash| stage.may_contain(hash)).count());
    }

    let Ok(stored) = StoredFilter::parse(blob, &Models::default()) else { return };
    let (layout, intact) = (stored.layout(), stored.verify().is_ok());
    let weights = layout.default_weights();
    let full = FilterSize::full(&layout);
    let mut sizings = vec![FilterSize::none(&layout)];
    for budget_bytes in [full.bytes() / 4, full.bytes() / 2] {
        let size = layout.sized(budget_bytes);
        assert!(size.bytes() <= budget_bytes);
        sizings.push(size);
    }
    sizings.extend([full.clone(), layout.sized_with_model(full.bytes() / 2)]);

    let mut filter = Filter::maybe();
    for sizing in &sizings {
        let Ok(resized) = filter.resized(&stored, sizing) else {
            return assert!(!intact, "a blob that verifies must load");
        };
        filter = resized;
        assert_eq!(filter.resident_bytes(), sizing.bytes());
        assert!((0.0..=1.001).contains(&sizing.expected_waste(&weights)));
        for key in &keys {
            let probe = filter.probe(key, stored.hasher().hash(key));
            assert!(probe.cell.is_none_or(|cell| cell < layout.cell_count()));
        }
    }
    if let Some(tuning) = stored.tuning() {
        assert_no_false_negatives(create_builder(layout.kind()).inherit(tuning), &keys, 2000);
    }
});
