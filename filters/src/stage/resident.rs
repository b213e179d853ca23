//! A stage in memory.

use std::ops::Range;

use super::representation::{BatchQuery, Representation};
use super::shape::heap_bytes;
use super::{StageHeader, StageKind, StoredStage};
use crate::error::{Error, Result};
use crate::ribbon::{Residency, RetrievalQuery, Retrieved, Ribbon};
use crate::simd;

/// An immutable filter over hashes. Clones share its one allocation.
#[derive(Clone)]
pub struct Stage {
    representation: Representation,
}

impl Stage {
    /// The filter of no bytes, which lets every key pass.
    pub const fn maybe() -> Self {
        Self { representation: Representation::constant(true) }
    }

    /// False only if `hash` was not in the build.
    #[inline(always)]
    pub fn may_contain(&self, hash: u64) -> bool {
        self.representation.may_contain(hash)
    }

    /// Starts loading the cache lines that resolve most queries for `hash`.
    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        self.representation.prefetch(hash);
    }

    /// Writes the result for each hash to `results`, overlapping their cache misses.
    ///
    /// # Panics
    ///
    /// If the two slices differ in length.
    pub fn may_contain_many(&self, hashes: &[u64], results: &mut [bool]) {
        assert_eq!(hashes.len(), results.len(), "results must have one element per hash");
        simd::run(BatchQuery { representation: &self.representation, hashes, results });
    }

    /// Every heap byte that the stage holds, reference counts and padding included.
    pub fn resident_bytes(&self) -> u64 {
        self.representation.allocated_bytes().map_or(0, heap_bytes)
    }

    /// The share of absent keys that pass, by theory.
    pub fn false_positive_rate(&self) -> f64 {
        self.representation.false_positive_rate()
    }

    /// The resident bits of the value of `hash`. Only a ribbon has any.
    #[inline(always)]
    pub(crate) fn retrieve(&self, hash: u64) -> Retrieved {
        match &self.representation {
            Representation::Ribbon(_, ribbon) => simd::run(RetrievalQuery(ribbon, hash)),
            _ => Retrieved::new(0, 0),
        }
    }

    /// The bytes of the stored stage that [`Self::resized`] reads.
    pub(crate) fn find_missing_range(
        &self,
        header: StageHeader,
        allowed_bytes: u64,
    ) -> Range<usize> {
        let Some(Residency { plane_bytes, resident_plane_bytes }) =
            header.shape().residency(allowed_bytes)
        else {
            return 0..0;
        };
        let first_section = match &self.representation {
            Representation::Constant(..) if header.kind != StageKind::Ribbon => {
                return 0..header.stored_bytes() as usize;
            }
            Representation::Constant(..) => 0,
            Representation::Ribbon(_, old)
                if old.residency().resident_plane_bytes < resident_plane_bytes =>
            {
                1 + old.residency().resident_plane_bytes / plane_bytes
            }
            _ => return 0..0,
        };
        let [start, end] = [first_section, 1 + resident_plane_bytes.div_ceil(plane_bytes)]
            .map(|section| header.section_offset(section as usize) as usize);
        start..end
    }

    /// What `stored.load(allowed_bytes)` gives, reading only the planes that `self` lacks.
    ///
    /// Fails with [`Error::BuildMismatch`] if `self` holds planes of another build.
    pub fn resized(&self, stored: &StoredStage<'_>, allowed_bytes: u64) -> Result<Self> {
        let StageHeader { kind, keys, salt, identity, depth, .. } = stored.header;
        if let Some(expected) = self.representation.identity()
            && expected != identity
        {
            return Err(Error::BuildMismatch { expected, actual: identity });
        }
        let Some(residency) = stored.shape().residency(allowed_bytes) else {
            return Ok(Self { representation: Representation::constant(keys > 0) });
        };
        let assemble = |directory, old| {
            let plane = |index| stored.plane(index);
            Ribbon::assemble((salt, identity), directory, residency, old, plane)
        };
        let representation = match (&self.representation, kind) {
            (Representation::Constant(..), StageKind::Bloom) => Representation::bloom(stored)?,
            (Representation::Constant(..), StageKind::BlockedBloom) => {
                Representation::blocked_bloom(stored)?
            }
            (Representation::Constant(..), StageKind::Ribbon) => {
                Representation::ribbon(assemble((stored.directory()?, depth), None)?)
            }
            (Representation::Ribbon(_, old), _)
                if old.residency().plane_bytes != residency.plane_bytes =>
            {
                return Err(Error::Corrupt("plane size"));
            }
            (Representation::Ribbon(_, old), _) if old.residency() != residency => {
                Representation::ribbon(assemble((old.directory(), old.layers), Some(old))?)
            }
            (unchanged, _) => unchanged.clone(),
        };
        Ok(Self { representation })
    }
}

impl std::fmt::Debug for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stage")
            .field("resident_bytes", &self.resident_bytes())
            .field("false_positive_rate", &self.false_positive_rate())
            .finish()
    }
}
