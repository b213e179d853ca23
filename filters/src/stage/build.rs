//! Building a stage into its serialized form.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::shape::bloom_array_bytes;
use super::{StageHeader, StageKind};
use crate::hash::remix;
use crate::ribbon::Entry;
use crate::{blocked_bloom, bloom, ribbon, simd};

/// Builds a filter over `hashes` and appends its serialization to `output`.
///
/// Any hashes are valid, in any order, with duplicates, or none at all, though the rates hold only
/// for those of a good hash function. Stages with different salts have independent false positives.
///
/// A Bloom kind is sized to take at most `bytes` once loaded. A ribbon ignores `bytes`: all its 24
/// planes are solved, and its size is chosen when it is loaded.
pub fn build_stage(kind: StageKind, hashes: &[u64], salt: u64, bytes: u64, output: &mut Vec<u8>) {
    if kind == StageKind::Ribbon {
        return build_ribbon_stage(hashes, salt, output);
    }
    let (keys, salt) = (hashes.len() as u64, mix_salt(salt));
    let array = || vec![0; bloom_array_bytes(kind, bytes) as usize];
    let (depth, array) = match kind {
        _ if keys == 0 || bloom_array_bytes(kind, bytes) == 0 => (0, Vec::new()),
        StageKind::BlockedBloom => {
            let mut array = array();
            simd::run(blocked_bloom::InsertHashes {
                blocks: array.as_chunks_mut().0,
                hashes,
                salt,
            });
            (0, array)
        }
        _ => {
            let mut array = array();
            let probes = bloom::optimal_probe_count(keys, array.len() as u64);
            hashes.iter().for_each(|&hash| bloom::insert(&mut array, probes, remix(hash, salt)));
            (probes, array)
        }
    };
    write_stage(StageContents { kind, keys, salt, depth, directory: &[], planes: &array }, output);
}

/// [`build_stage`] for a ribbon, whose entries may have values.
pub(crate) fn build_ribbon_stage(entries: &[impl Entry], salt: u64, output: &mut Vec<u8>) {
    let (kind, keys, salt) = (StageKind::Ribbon, entries.len() as u64, mix_salt(salt));
    let solution = (keys > 0).then(|| ribbon::solve(entries, salt));
    let (depth, directory, planes) = solution.as_ref().map_or_default(|solution| {
        (solution.layers as u8, &solution.directory[..], &solution.planes[..])
    });
    write_stage(StageContents { kind, keys, salt, depth, directory, planes }, output);
}

/// Callers count their salts up from zero; `remix` needs them to differ in many bits.
fn mix_salt(salt: u64) -> u64 {
    xxh3_64(&salt.to_le_bytes())
}

struct StageContents<'a> {
    kind: StageKind,
    keys: u64,
    salt: u64,
    depth: u8,
    directory: &'a [u8],
    /// All planes, one after the other.
    planes: &'a [u8],
}

fn write_stage(contents: StageContents, output: &mut Vec<u8>) {
    let StageContents { kind, keys, salt, depth, directory, planes } = contents;
    let count = match kind {
        _ if planes.is_empty() => 0,
        StageKind::Ribbon => ribbon::PLANES,
        _ => 1,
    };

    let plane_bytes = planes.len() / count.max(1);
    let sections = || std::iter::once(directory).chain(planes.chunks(plane_bytes.max(1)));
    let digests: Vec<u64> = sections().map(xxh3_64).collect();
    let chain = |identity, digest: &u64| xxh3_64_with_seed(&digest.to_le_bytes(), identity);
    let header = StageHeader {
        kind,
        planes: count as u8,
        depth,
        truncation: 0,
        keys,
        salt,
        identity: digests.iter().fold(salt, chain),
        directory_bytes: directory.len() as u64,
        plane_bytes: plane_bytes as u64,
    };
    output.reserve(header.stored_bytes() as usize);
    header.write(output);
    for (index, (section, digest)) in sections().zip(digests).enumerate() {
        output.extend_from_slice(section);
        output.extend(header.checksum(index, digest));
    }
}
