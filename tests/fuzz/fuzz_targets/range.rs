//! A range filter of any keys has no false negative, and a mutated one never causes a panic.
#![no_main]

use std::ops::{Bound, RangeBounds};

use tamis_filters::range::{KeyBounds, RangeDesign, RangeFilterBuilder, RangeOutline};
use tamis_filters::{HashKind, KeyHasher};
use xxhash_rust::xxh3::xxh3_64;

const PREAMBLE_BYTES: usize = 24;
const STAGE_HEADER_BYTES: usize = 56;

type Input<'a> = (u8, u16, Vec<(u16, u8)>, Vec<&'a [u8]>, Vec<(Bound<&'a [u8]>, Bound<&'a [u8]>)>);

/// Applies `edits` to the header, the trie and the stage's header, and recomputes their checksums.
fn forge_blob(blob: &mut [u8], edits: &[(u16, u8)]) {
    let header_end = PREAMBLE_BYTES + usize::from(blob[8]);
    // The stage's header has the identity with which the filter's header ends.
    let identity = &blob[header_end - 8..header_end];
    let is_stage = |bytes: &[u8]| bytes.starts_with(b"TmS") && bytes[24..32] == *identity;
    let trie_end = blob.windows(STAGE_HEADER_BYTES).rposition(is_stage).unwrap();
    for &(offset, byte) in edits {
        blob[usize::from(offset) % (trie_end + STAGE_HEADER_BYTES)] = byte;
    }
    let stage_checksum_offset = trie_end + STAGE_HEADER_BYTES - 8;
    for (checksum_offset, covered) in [
        (stage_checksum_offset, trie_end..stage_checksum_offset),
        (header_end - 16, header_end..trie_end),
        (PREAMBLE_BYTES - 8, PREAMBLE_BYTES..header_end),
    ] {
        let checksum = xxh3_64(&blob[covered]).to_le_bytes();
        blob[checksum_offset..][..8].copy_from_slice(&checksum);
    }
}

/// Loads and resizes `blob`, and calls `check_result` with the answer to each range.
fn query_blob(
    blob: &[u8],
    allowed_bytes: u64,
    ranges: &[KeyBounds],
    check_result: impl Fn(&KeyBounds, bool),
) -> Option<()> {
    let outline = RangeOutline::read(blob).ok()?;
    let layout = outline.layout();
    let _ =
        (layout.cell(1.0), outline.design().estimate_layout(allowed_bytes), outline.verify(blob));
    let _ = outline.truncate_blob(blob, allowed_bytes);
    let mut filter = outline.load(blob, 0).ok()?;
    for bytes in [allowed_bytes, u64::MAX, allowed_bytes / 2] {
        filter = outline.resize(&filter, blob, bytes).ok()?;
        assert_eq!(filter.resident_bytes(), layout.resident_bytes(bytes));
        assert!(filter.resident_bytes() <= bytes);
        ranges.iter().for_each(|&bounds| check_result(&bounds, filter.may_overlap(bounds)));
    }
    Some(())
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let (selector, allowed_bytes, edits, mut keys, mut ranges) = input;
    keys.sort_unstable();
    let design = match selector {
        0..96 => RangeDesign::default(),
        96..128 => RangeDesign::for_prefixes((selector - 96).into()),
        _ => RangeDesign::select(&keys, &ranges, 2.0 * f64::from(selector - 128)),
    };
    let mut builder = RangeFilterBuilder::new(KeyHasher::new(HashKind::Xxh3, 1), &design);
    keys.iter().for_each(|key| builder.add_key(key));
    let mut blob = builder.finish().unwrap();

    ranges.extend(keys.iter().map(|&key| (Bound::Included(key), Bound::Included(key))));
    let check_result = |bounds: &KeyBounds, may_overlap: bool| {
        assert!(may_overlap || !keys.iter().any(|key| RangeBounds::<&[u8]>::contains(bounds, key)));
    };
    query_blob(&blob, allowed_bytes.into(), &ranges, check_result).unwrap();
    forge_blob(&mut blob, &edits);
    query_blob(&blob, allowed_bytes.into(), &ranges, |_, _| {});
});
