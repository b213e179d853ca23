//! The header of a serialized range filter. docs/format-range-filter.md gives the byte layout.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::RangeDesign;
use super::query::KeyLengths;
use crate::blob::{append_encoded, read_range};
use crate::{BlobReader, Error, LoadError};

const MAGIC: [u8; 4] = *b"TMSR";
const VERSION: u32 = 1;
/// The magic number and the version, the length of the header, and its checksum.
const PREAMBLE_BYTES: u64 = 24;
const MAX_HEADER_BYTES: u64 = 512;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RangeHeader {
    pub hash_kind: u8,
    pub hash_seed: [u8; 16],
    pub design: RangeDesign,
    pub key_count: u64,
    pub key_lengths: KeyLengths,
    pub coder_bytes: u32,
    pub node_bits: u64,
    /// Of the coder and the nodes.
    pub trie_checksum: [u8; 8],
    pub stage_identity: [u8; 8],
}

impl RangeHeader {
    pub fn trie_bytes(&self) -> u64 {
        u64::from(self.coder_bytes) + self.node_bits.div_ceil(8)
    }

    /// The preamble and the header.
    pub fn encode(&self) -> Vec<u8> {
        let header = append_encoded(self, Vec::new());
        let [header_bytes, checksum] =
            [header.len() as u64, xxh3_64(&header)].map(u64::to_le_bytes);
        [&MAGIC[..], &VERSION.to_le_bytes(), &header_bytes, &checksum, &header].concat()
    }

    /// Returns the header, its checksum and the offset after it.
    pub fn read(blob: &(impl BlobReader + ?Sized)) -> Result<(Self, u64, u64), LoadError> {
        let actual_bytes = blob.blob_bytes();
        let bytes = read_range(blob, 0..actual_bytes.min(PREAMBLE_BYTES + MAX_HEADER_BYTES))?;
        let Some(&[[m0, m1, m2, m3, version @ ..], header_bytes, checksum]) =
            bytes.as_chunks::<8>().0.first_chunk()
        else {
            return Err(Error::Truncated { expected_bytes: PREAMBLE_BYTES, actual_bytes }.into());
        };
        if [m0, m1, m2, m3] != MAGIC {
            return Err(Error::NotARangeFilter.into());
        }
        if version != VERSION.to_le_bytes() {
            return Err(Error::UnsupportedVersion(u32::from_le_bytes(version)).into());
        }
        let [header_bytes, checksum] = [header_bytes, checksum].map(u64::from_le_bytes);
        let end = PREAMBLE_BYTES + header_bytes.min(MAX_HEADER_BYTES + 1);
        let header = bytes
            .get(PREAMBLE_BYTES as usize..end as usize)
            .filter(|header| xxh3_64(header) == checksum)
            .and_then(|header| postcard::from_bytes_exact(header).ok());
        Ok((header.ok_or(Error::Corrupt("header"))?, checksum, end))
    }
}
