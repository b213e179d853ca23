//! A serialized range filter, of which only the headers have been read.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::design::Structure;
use super::filter::{LoadedFilter, LoadedStructure};
use super::header::RangeHeader;
use super::{RangeDesign, RangeFilter, RangeLayout};
use crate::blob::{StageLocation, read_range};
use crate::stage::HEADER_BYTES;
use crate::{BlobReader, Error, HashKind, KeyHasher, LoadError, Stage, StageHeader, StageKind};

/// The headers of a serialized range filter: enough to size it, and to find the planes to load.
#[derive(Clone)]
pub struct RangeOutline {
    header: RangeHeader,
    hasher: KeyHasher,
    build_id: u64,
    trie_offset: u64,
    stage: StageLocation,
}

impl RangeOutline {
    /// Reads the headers of `blob`, and none of its planes.
    ///
    /// # Errors
    /// If `blob` cannot be read, is not a range filter, is of another format version, is truncated or has
    /// a corrupt header.
    pub fn read(blob: &(impl BlobReader + ?Sized)) -> Result<Self, LoadError> {
        let (header, build_id, trie_offset) = RangeHeader::read(blob)?;
        let check_length = |expected_bytes| match blob.blob_bytes() {
            actual_bytes if actual_bytes < expected_bytes => {
                Err(Error::Truncated { expected_bytes, actual_bytes })
            }
            _ => Ok(expected_bytes),
        };
        let offset = trie_offset + header.trie_bytes();
        let stage = StageHeader::read(&read_range(
            blob,
            offset..check_length(offset + HEADER_BYTES as u64)?,
        )?)?;
        check_length(offset + stage.stored_bytes())?;
        let expected = u64::from_le_bytes(header.stage_identity);
        if stage.identity != expected {
            return Err(Error::StageMismatch { expected, actual: stage.identity }.into());
        }
        let has_trie = !header.design.is_hashed() && header.key_count > 0;
        let is_consistent = stage.shape().kind == StageKind::Ribbon
            && (stage.shape().keys > 0) == (header.key_count > 0)
            && (header.trie_bytes() > 0) == has_trie;
        let hash_kind = [HashKind::Xxh3, HashKind::SipHash].get(usize::from(header.hash_kind));
        let hash_kind = hash_kind.filter(|_| is_consistent).ok_or(Error::Corrupt("header"))?;
        let hasher = KeyHasher::new(*hash_kind, u128::from_le_bytes(header.hash_seed));
        Ok(Self {
            header,
            hasher,
            build_id,
            trie_offset,
            stage: StageLocation { header: stage, offset },
        })
    }

    /// The hasher that the filter was built with.
    pub fn hasher(&self) -> KeyHasher {
        self.hasher
    }

    /// Distinguishes this build from any other, even one of the same keys with another salt.
    pub fn build_id(&self) -> u64 {
        self.build_id
    }

    /// The design that the filter was built with, for a later filter to inherit.
    pub fn design(&self) -> &RangeDesign {
        &self.header.design
    }

    /// The sizes that the filter can have in memory, and their predicted pass rates.
    pub fn layout(&self) -> RangeLayout {
        RangeLayout::new(
            self.header.key_count,
            self.header.trie_bytes(),
            self.stage.header.shape(),
            self.design().pass_rates(),
        )
    }

    /// Checks and loads as much of `blob` as fits in `allowed_bytes`.
    ///
    /// # Errors
    /// If a part that is needed cannot be read or is corrupt.
    pub fn load(
        &self,
        blob: &(impl BlobReader + ?Sized),
        allowed_bytes: u64,
    ) -> Result<RangeFilter, LoadError> {
        self.resize(&RangeFilter::maybe(), blob, allowed_bytes)
    }

    /// What [`Self::load`] gives, reading only the parts that `current` lacks. Nothing is taken from a
    /// filter of another build.
    ///
    /// # Errors
    /// If a part that is needed cannot be read or is corrupt.
    pub fn resize(
        &self,
        current: &RangeFilter,
        blob: &(impl BlobReader + ?Sized),
        allowed_bytes: u64,
    ) -> Result<RangeFilter, LoadError> {
        let Some(stage_bytes) = self.layout().get_stage_bytes(allowed_bytes) else {
            return Ok(RangeFilter::maybe());
        };
        let current = current.loaded.as_ref().filter(|loaded| loaded.build_id == self.build_id);
        let structure = match (current, self.design().structure()) {
            (Some(current), _) => current.structure.clone(),
            _ if self.header.key_count == 0 => LoadedStructure::Empty,
            (None, Structure::Hashed(parameters)) => LoadedStructure::Hashed(parameters),
            (None, Structure::Trie(parameters)) => LoadedStructure::Trie {
                bytes: self.read_trie(blob)?,
                coder_bytes: self.header.coder_bytes,
                node_bits: self.header.node_bits,
                leaf_bits: parameters.leaf_bits,
            },
        };
        let current_stage = current.map_or(Stage::maybe(), |current| current.stage.clone());
        let loaded = LoadedFilter {
            structure,
            stage: self.stage.resize_stage(&current_stage, stage_bytes, blob)?,
            hasher: self.hasher,
            key_lengths: self.header.key_lengths,
            build_id: self.build_id,
        };
        Ok(RangeFilter { loaded: Some(loaded) })
    }

    /// Checks every byte of `blob`.
    ///
    /// # Errors
    /// If `blob` cannot be read, is corrupt or is of another build.
    pub fn verify(&self, blob: &(impl BlobReader + ?Sized)) -> Result<(), LoadError> {
        let actual = Self::read(blob)?;
        if actual.build_id != self.build_id {
            return Err(
                Error::BuildMismatch { expected: self.build_id, actual: actual.build_id }.into()
            );
        }
        let StageLocation { header, offset } = actual.stage;
        if offset + header.stored_bytes() != blob.blob_bytes() {
            return Err(Error::Corrupt("length").into());
        }
        self.read_trie(blob)?;
        Ok(header.attach(&read_range(blob, offset..blob.blob_bytes())?)?.verify()?)
    }

    /// Returns a serialization of at most `allowed_bytes`, with as many planes of `blob` as fit. `None`
    /// if the parts before the planes do not fit.
    ///
    /// # Errors
    /// If `blob` is truncated, or the plane to be truncated is corrupt.
    pub fn truncate_blob(&self, blob: &[u8], allowed_bytes: u64) -> Result<Option<Vec<u8>>, Error> {
        let (front, stage) = blob.split_at(blob.len().min(self.stage.offset as usize));
        let mut output = front.to_vec();
        let stage_bytes = allowed_bytes.saturating_sub(self.stage.offset);
        self.stage.header.attach(stage)?.write_within(stage_bytes, &mut output)?;
        Ok((output.len() as u64 <= allowed_bytes).then_some(output))
    }

    fn read_trie(&self, blob: &(impl BlobReader + ?Sized)) -> Result<Arc<[u8]>, LoadError> {
        let bytes = read_range(blob, self.trie_offset..self.stage.offset)?;
        if xxh3_64(&bytes).to_le_bytes() == self.header.trie_checksum {
            Ok(bytes.into())
        } else {
            Err(Error::Corrupt("trie").into())
        }
    }
}

impl std::fmt::Debug for RangeOutline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RangeOutline")
            .field("build_id", &self.build_id)
            .field("design", self.design())
            .finish_non_exhaustive()
    }
}
