//! Mutates one section of a blob, then recomputes the lengths and checksums.

use libfuzzer_sys::fuzzer_mutate;
use tamis_filters::{FilterKind, StageKind, StoredStage};
use tamis_fuzz::create_builder;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub const PREAMBLE_BYTES: usize = 8;
const STAGE_HEADER_BYTES: usize = 56;
const CHECKSUM_BYTES: usize = 8;
/// A stage whose header declares more bytes than this is left truncated.
const MAX_STAGE_BYTES: usize = 2048;

/// Returns a mutation of `old`, or occasionally a new valid blob or a mutation without repair.
pub fn mutate_blob(old: &[u8], seed: usize) -> Vec<u8> {
    let (choice, seed) = (seed % 256, seed / 256);
    match split_blob(old) {
        _ if choice == 0 => generate_valid_blob(seed),
        Some((mut stages, mut header)) if choice > 16 => {
            match stages.get_mut(seed % 6) {
                Some(stage) => *stage = repair_stage(mutate_bytes(stage)),
                None => header = mutate_bytes(&header),
            }
            let trailer = [header.len() as u64, xxh3_64(&header)].map(u64::to_le_bytes).concat();
            [&old[..PREAMBLE_BYTES], &stages.concat(), &header, &trailer].concat()
        }
        _ => mutate_bytes(old),
    }
}

fn mutate_bytes(bytes: &[u8]) -> Vec<u8> {
    let mut buffer = [bytes, &[0; 64]].concat();
    let len = fuzzer_mutate(&mut buffer, bytes.len(), bytes.len() + 64);
    buffer.truncate(len);
    buffer
}

fn generate_valid_blob(seed: usize) -> Vec<u8> {
    let kind = FilterKind::ALL[seed % FilterKind::ALL.len()];
    let stages = StageKind::ALL[seed / 8 % StageKind::ALL.len()];
    // Keys that differ at their start suit the histogram, and at their end the n-grams.
    let key = |index: usize, class_byte: u8| {
        let hash = xxh3_64(&index.to_le_bytes()).to_le_bytes();
        if seed & 32 == 0 { [[class_byte; 8], hash] } else { [hash, [class_byte; 8]] }.concat()
    };
    let keys: Vec<_> = (0..seed / 64 % 200).map(|index| key(index, b'k')).collect();
    let absent: Vec<_> = (200..400).map(|index| key(index, b'a')).collect();
    let [keys, absent] =
        [&keys, &absent].map(|list| list.iter().map(Vec::as_slice).collect::<Vec<_>>());
    create_builder(kind)
        .stages(stages)
        .bytes(1000)
        .ranges(&[b"kkkkkkkkm"])
        .absent(&absent)
        .build(&keys)
}

/// Splits `blob` into its stages and its header.
fn split_blob(blob: &[u8]) -> Option<(Vec<Vec<u8>>, Vec<u8>)> {
    let (rest, trailer) = blob.get(PREAMBLE_BYTES..)?.split_last_chunk::<16>()?;
    let (mut body, header) = rest.split_at(rest.len().checked_sub(read_u64(trailer, 0))?);
    let mut stages = Vec::new();
    while !body.is_empty() {
        let len = StoredStage::parse(body).ok()?.stored_bytes() as usize;
        stages.push(body.split_off(..len)?.to_vec());
    }
    Some((stages, header.to_vec()))
}

/// Resizes `stage` to the length that its header declares, and recomputes its checksums.
fn repair_stage(mut stage: Vec<u8>) -> Vec<u8> {
    stage.resize(stage.len().max(STAGE_HEADER_BYTES), 0);
    let (fields, checksum) =
        stage[..STAGE_HEADER_BYTES].split_at_mut(STAGE_HEADER_BYTES - CHECKSUM_BYTES);
    checksum.copy_from_slice(&xxh3_64(fields).to_le_bytes());

    let [identity, directory_bytes, plane_bytes] = [3, 4, 5].map(|index| read_u64(&stage, index));
    let planes = std::iter::repeat_n(plane_bytes, stage[5].into());
    let mut start = STAGE_HEADER_BYTES;
    for (section, len) in (0u64..).zip([directory_bytes].into_iter().chain(planes)) {
        let end = start.saturating_add(len);
        if end > MAX_STAGE_BYTES {
            return stage;
        }
        stage.resize(stage.len().max(end + CHECKSUM_BYTES), 0);
        let bound = [xxh3_64(&stage[start..end]), section].map(u64::to_le_bytes).concat();
        start = end + CHECKSUM_BYTES;
        stage[end..start]
            .copy_from_slice(&xxh3_64_with_seed(&bound, identity as u64).to_le_bytes());
    }
    stage.truncate(start);
    stage
}

fn read_u64(bytes: &[u8], index: usize) -> usize {
    u64::from_le_bytes(bytes.as_chunks().0[index]) as usize
}
