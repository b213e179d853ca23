//! The fixed start of a serialized stage, and the checksums that tie the rest to it.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{StageKind, StageShape, StoredStage};
use crate::blocked_bloom::BLOCK_BYTES;
use crate::error::{Error, Result};
use crate::ribbon::PLANES;

const MAGIC: [u8; 3] = *b"TmS";
const VERSION: u8 = 1;
const HEADER_WORDS: usize = 7;
pub(crate) const HEADER_BYTES: usize = HEADER_WORDS * 8;
pub(super) const CHECKSUM_BYTES: usize = 8;

/// A checked header, for an owner of serialized bytes that cannot keep a borrow of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StageHeader {
    pub(super) kind: StageKind,
    /// A Bloom filter's array counts as one plane.
    pub(super) planes: u8,
    /// A ribbon's layers, or the bits that a key sets in a classic Bloom filter.
    pub(super) depth: u8,
    /// How much of a ribbon's last plane is truncated, in 256ths.
    pub(super) truncation: u8,
    pub(super) keys: u64,
    pub(super) salt: u64,
    /// A digest of everything that the build wrote.
    pub(crate) identity: u64,
    pub(super) directory_bytes: u64,
    pub(super) plane_bytes: u64,
}

impl StageHeader {
    /// Pairs the header with the bytes that it was parsed from again. Only their length is checked.
    #[inline]
    pub fn attach(self, bytes: &[u8]) -> Result<StoredStage<'_>> {
        let expected_bytes = self.stored_bytes();
        let prefix = usize::try_from(expected_bytes).ok().and_then(|len| bytes.get(..len));
        match prefix {
            Some(bytes) => Ok(StoredStage { header: self, bytes }),
            None => Err(Error::Truncated { expected_bytes, actual_bytes: bytes.len() as u64 }),
        }
    }

    /// [`Self::attach`] to bytes that end after the last section that will be read.
    pub(crate) fn attach_unchecked(self, bytes: &[u8]) -> StoredStage<'_> {
        StoredStage { header: self, bytes }
    }

    /// Where a section starts. Section 0 is the directory, and section `p + 1` is plane `p`.
    #[inline(always)]
    pub(super) fn section_offset(&self, section: usize) -> u64 {
        let contents = match section.checked_sub(1) {
            Some(planes) => {
                self.directory_bytes
                    + (planes as u64 * self.plane_bytes).min(self.all_plane_bytes())
            }
            None => 0,
        };
        (HEADER_BYTES + section * CHECKSUM_BYTES) as u64 + contents
    }

    /// The bytes of all stored planes. The last is truncated to whole 16-bit words.
    #[inline(always)]
    fn all_plane_bytes(&self) -> u64 {
        let truncated_bytes = (self.plane_bytes * u64::from(self.truncation)).div_ceil(2 * 256) * 2;
        u64::from(self.planes) * self.plane_bytes - truncated_bytes
    }

    /// The length of the serialization.
    #[inline(always)]
    pub(crate) fn stored_bytes(&self) -> u64 {
        self.section_offset(usize::from(self.planes) + 1)
    }

    /// What follows a section whose contents have the XXH3 `digest`.
    pub(super) fn checksum(&self, section: usize, digest: u64) -> [u8; CHECKSUM_BYTES] {
        let bound = [digest.to_le_bytes(), (section as u64).to_le_bytes()];
        xxh3_64_with_seed(bound.as_flattened(), self.identity).to_le_bytes()
    }

    pub(crate) fn shape(&self) -> StageShape {
        StageShape::new(
            self.kind,
            self.keys,
            self.directory_bytes,
            self.plane_bytes,
            self.all_plane_bytes(),
        )
    }

    pub(super) fn write(&self, output: &mut Vec<u8>) {
        let start = output.len();
        output.extend(MAGIC);
        output.extend([VERSION, self.kind as u8, self.planes, self.depth, self.truncation]);
        for word in [self.keys, self.salt, self.identity, self.directory_bytes, self.plane_bytes] {
            output.extend(word.to_le_bytes());
        }
        output.extend(xxh3_64(&output[start..]).to_le_bytes());
    }

    pub(crate) fn read(bytes: &[u8]) -> Result<Self> {
        let Some(words) = bytes.as_chunks::<8>().0.first_chunk::<HEADER_WORDS>() else {
            let (expected_bytes, actual_bytes) = (HEADER_BYTES as u64, bytes.len() as u64);
            return Err(Error::Truncated { expected_bytes, actual_bytes });
        };
        let [magic @ .., version, kind, planes, depth, truncation] = words[0];
        if magic != MAGIC {
            return Err(Error::NotAFilter);
        }
        if version != VERSION {
            return Err(Error::UnsupportedVersion(version.into()));
        }
        let [_, keys, salt, identity, directory_bytes, plane_bytes, checksum] =
            words.map(u64::from_le_bytes);
        let is_checksum_valid = checksum == xxh3_64(&bytes[..HEADER_BYTES - CHECKSUM_BYTES]);
        StageKind::ALL
            .get(usize::from(kind))
            .map(|&kind| Self {
                kind,
                planes,
                depth,
                truncation,
                keys,
                salt,
                identity,
                directory_bytes,
                plane_bytes,
            })
            .filter(|header| is_checksum_valid && header.is_consistent())
            .ok_or(Error::Corrupt("header"))
    }

    fn is_consistent(&self) -> bool {
        // Far more than any machine holds, and small enough that no offset overflows.
        const MAX_SECTION_BYTES: u64 = 1 << 48;
        let (max_planes, unit_bytes, min_bytes, max_bytes) = match self.kind {
            StageKind::Ribbon => (PLANES, 2, 8, 2 * u64::from(u32::MAX)),
            StageKind::Bloom => (1, 8, 8, MAX_SECTION_BYTES),
            StageKind::BlockedBloom => (1, BLOCK_BYTES as u64, 1, MAX_SECTION_BYTES),
        };
        usize::from(self.planes) <= max_planes
            && (self.truncation == 0 || self.kind == StageKind::Ribbon && self.planes > 0)
            && self.directory_bytes <= MAX_SECTION_BYTES
            && self.plane_bytes <= max_bytes
            && self.plane_bytes.is_multiple_of(unit_bytes)
            && (self.planes == 0 || self.plane_bytes >= min_bytes && self.keys > 0)
    }
}
