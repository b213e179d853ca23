//! The blob format: corruption, mismatched builds and pinned bytes.

use tamis_filters::{Error, FilterKind, FilterSize, StoredFilter};

use crate::fixtures::*;

#[test]
fn every_flipped_bit_and_every_truncation_is_detected() {
    let (keys, absent) = (generate_skewed_keys(120, true, 1), generate_skewed_keys(300, false, 2));
    let (keys, absent, models) = (to_slices(&keys), to_slices(&absent), FIRST_BYTE.registry());
    for &kind in FilterKind::ALL {
        let blob = create_builder(kind).ranges(&[b"\xC0"]).absent(&absent).build(&keys);
        let check = |blob: &[u8]| StoredFilter::parse(blob, &models)?.verify();
        check(&blob).unwrap();
        for offset in 0..blob.len() {
            let mut corrupt = blob.clone();
            corrupt[offset] ^= 1 << (offset % 8);
            assert!(
                check(&corrupt).is_err() && check(&blob[..offset]).is_err(),
                "{kind} at {offset}"
            );
        }
    }
}

#[test]
fn stages_of_another_model_are_rejected() {
    let (keys, absent) = (generate_skewed_keys(500, true, 1), generate_skewed_keys(500, false, 2));
    let doubled = FunctionModel(|key| Some(2 * i32::from(key[0])));
    let [old, new] = [(FIRST_BYTE, 200), (doubled, 400)].map(|(model, threshold)| {
        let builder =
            create_builder(FilterKind::Learned).model(model.into_arc()).cuts(&[threshold]);
        builder.absent(&to_slices(&absent)).build(&to_slices(&keys))
    });
    let header_start = |blob: &[u8]| {
        let trailer = blob.len() - 16;
        trailer - u64::from_le_bytes(blob[trailer..][..8].try_into().unwrap()) as usize
    };
    let spliced = [&old[..header_start(&old)], &new[header_start(&new)..]].concat();
    let error = StoredFilter::parse(&spliced, &doubled.registry()).unwrap_err();
    std::assert_matches!(error, Error::StageMismatch { expected, actual } if expected != actual);
}

#[test]
fn resizing_reuses_no_planes_of_another_build() {
    let [old_keys, new_keys] = [1, 2].map(|seed| generate_skewed_keys(500, true, seed));
    let [old, new] =
        [&old_keys, &new_keys].map(|k| create_builder(FilterKind::Ribbon).build(&to_slices(k)));
    let stored = parse(&new);
    let filter = load(&old, 500).resized(&stored, &FilterSize::full(&stored.layout())).unwrap();
    assert_no_false_negatives(&filter, &new_keys);
}

#[test]
fn size_with_wrong_cell_count_is_rejected() {
    let plain = create_builder(FilterKind::Auto).build(&[b"a", b"c"]);
    let ranged = create_builder(FilterKind::Auto).ranges(&[b"b"]).build(&[b"a", b"c"]);
    let error = parse(&plain).load(&FilterSize::full(&parse(&ranged).layout())).unwrap_err();
    assert_eq!(error, Error::CellCountMismatch { expected: 1, actual: 2 });
}

/// The digests are those of the blobs that release 0.1.0 builds.
#[test]
fn blob_bytes_are_pinned_for_every_kind() {
    let generate_keys = |numbers: std::ops::Range<u32>| -> Vec<Vec<u8>> {
        numbers.map(|number| HASHER.hash(&number.to_le_bytes()).to_le_bytes().to_vec()).collect()
    };
    let (keys, absent) = (generate_keys(0..1000), generate_keys(1000..2000));
    let (keys, absent) = (to_slices(&keys), to_slices(&absent));
    let compute_digest = |&kind: &FilterKind| {
        let builder =
            create_builder(kind).salt(3).ranges(&[b"\x80"]).absent(&absent).cuts(&[64, 192]);
        xxhash_rust::xxh3::xxh3_64(&builder.model(FIRST_BYTE.into_arc()).build(&keys))
    };
    let digests: Vec<u64> = FilterKind::ALL.iter().map(compute_digest).collect();
    assert_eq!(
        digests,
        [
            0xE3C7_70E5_C32A_C33E,
            0x86EA_288D_BF6D_58C6,
            0xB4A4_EF38_6D18_9B3D,
            0x5CA3_FB9D_A2C5_9712,
            0x1839_4D15_96DE_157D,
            0x8778_59C6_C37C_4C70,
            0x7B64_056C_2BA2_0320
        ]
    );
}
