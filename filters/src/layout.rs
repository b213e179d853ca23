//! The parts of a filter as plain data, which is sufficient to size it.

use std::f64::consts::LN_2;

use tamis_allocator::{Cell, Curve};

use crate::blocked_bloom::BLOCK_BYTES;
use crate::filter::routing_bytes;
use crate::{FilterKind, StageKind, StageShape};

/// The part of the default weights that follows the stored keys instead of the trained shares. It
/// keeps every region's rate within about 100 times that of a plain filter.
const PRIOR_SHARE: f64 = 0.01;
/// Fitted to the split-block filter's 1.27% at 10 bits per key.
const BLOCKED_BLOOM: Curve = Curve::Continuous { decay: 0.437 };

/// What the cells of a filter are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CellKind {
    /// Ranges of keys. A plain filter is one range.
    KeyRanges,
    /// Regions of a model's scores, from the lowest up.
    ScoreRegions,
}

/// The parts of a filter and their sizes.
#[derive(Clone, Debug, PartialEq)]
pub struct FilterLayout {
    pub(crate) kind: FilterKind,
    pub(crate) front: Option<StageLayout>,
    pub(crate) regions: Box<[Region]>,
    pub(crate) model_bytes: u64,
    /// What the regions share: the model, the cuts and the table of stages. `None` if the model
    /// cannot be used.
    pub(crate) router_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Region {
    pub keys: u64,
    pub absent_share: f64,
    /// `None` above a threshold, where every key passes.
    pub stage: Option<StageLayout>,
}

/// The sizing parameters of a stage.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StageLayout {
    pub shape: StageShape,
    /// A Bloom filter that was built has one size.
    pub has_fixed_size: bool,
}

impl StageLayout {
    pub fn built(shape: StageShape) -> Self {
        Self { shape, has_fixed_size: shape.kind != StageKind::Ribbon }
    }

    fn unbuilt(kind: StageKind, keys: u64) -> Self {
        Self { shape: StageShape::estimate(kind, keys), has_fixed_size: false }
    }
}

impl StageShape {
    /// The allocator's view of a stage that can be given any size.
    pub fn cell(&self, weight: f64) -> Cell {
        let StageShape { kind, keys, fixed_bytes, plane_bytes, max_bytes, .. } = *self;
        // A Bloom array is rounded down to whole words or blocks. Allowing for that keeps a stage
        // of very few keys, whose optimum is below one unit, from getting none.
        let (curve, rounding_bytes) = match kind {
            StageKind::Ribbon => (Curve::Planes { plane_bytes }, 0),
            StageKind::Bloom => (Curve::BLOOM, size_of::<u64>() - 1),
            StageKind::BlockedBloom => (BLOCKED_BLOOM, BLOCK_BYTES - 1),
        };
        Cell { keys, weight, curve, fixed_bytes: fixed_bytes + rounding_bytes as u64, max_bytes }
    }
}

/// The bytes that halve the rate of `cell`.
pub(crate) fn halving_bytes(cell: &Cell) -> f64 {
    match cell.curve {
        Curve::Planes { plane_bytes } => plane_bytes as f64,
        Curve::Continuous { decay } => cell.keys as f64 * LN_2 / decay / 8.0,
    }
}

impl FilterLayout {
    /// The layout to expect of a filter over `keys` keys that is built with no sample.
    ///
    /// A Bloom filter can still have any size here, so an allocation finds the one to pass to
    /// [`FilterBuilder::bytes`](crate::FilterBuilder::bytes).
    pub fn unbuilt(kind: FilterKind, keys: u64) -> Self {
        let stage = Some(StageLayout::unbuilt(kind.plain_stage(), keys));
        Self {
            kind: if kind.learns() { FilterKind::Ribbon } else { kind },
            front: None,
            regions: [Region { keys, absent_share: 1.0, stage }].into(),
            model_bytes: 0,
            router_bytes: Some(0),
        }
    }

    /// The resident bytes at which a filter of `kind` over `keys` keys has the rate of a large one with
    /// `bits_per_key`. They include its header and, in a ribbon, the padding of each plane.
    pub fn estimate_resident_bytes(kind: FilterKind, keys: u64, bits_per_key: f64) -> u64 {
        let cell = StageShape::estimate(kind.plain_stage(), keys).cell(1.0);
        let bytes_per_bit = match cell.curve {
            Curve::Planes { plane_bytes } => plane_bytes as f64,
            Curve::Continuous { .. } => keys as f64 / 8.0,
        };
        (cell.fixed_bytes as f64 * bits_per_key.min(1.0) + bytes_per_bit * bits_per_key) as u64
    }

    /// The layout of a learned filter with these keys and absent shares in its regions.
    pub(crate) fn unbuilt_learned(
        kind: FilterKind,
        stages: StageKind,
        model_bytes: u64,
        regions: impl Iterator<Item = (u64, f64)>,
    ) -> Self {
        let regions: Box<[Region]> = (regions.enumerate())
            .map(|(index, (keys, absent_share))| {
                let filtered = index == 0 || !kind.has_threshold();
                Region {
                    keys,
                    absent_share,
                    stage: filtered.then(|| StageLayout::unbuilt(stages, keys)),
                }
            })
            .collect();
        let keys = regions.iter().map(|region| region.keys).sum();
        let cut_bytes = ((regions.len() - 1) * size_of::<i32>()) as u64;
        Self {
            kind,
            front: kind.has_front().then(|| StageLayout::unbuilt(stages, keys)),
            router_bytes: Some(model_bytes + cut_bytes + routing_bytes(regions.len())),
            regions,
            model_bytes,
        }
    }

    /// The kind that was really built. It is never [`FilterKind::Auto`].
    pub fn kind(&self) -> FilterKind {
        self.kind
    }

    /// What the cells are.
    pub fn cells(&self) -> CellKind {
        if self.kind.has_model() { CellKind::ScoreRegions } else { CellKind::KeyRanges }
    }

    /// How many cells there are: at least one.
    pub fn cell_count(&self) -> usize {
        self.regions.len()
    }

    /// How many keys the filter covers.
    pub fn keys(&self) -> u64 {
        self.cell_keys().sum()
    }

    /// The keys in each cell.
    pub fn cell_keys(&self) -> impl ExactSizeIterator<Item = u64> {
        self.regions.iter().map(|region| region.keys)
    }

    /// The share of the absent sample that fell in each cell. Without a model it is the cell's
    /// share of the keys.
    pub fn absent_shares(&self) -> impl ExactSizeIterator<Item = f64> {
        self.regions.iter().map(|region| region.absent_share)
    }

    /// The memory that the model takes when it is loaded.
    pub fn model_bytes(&self) -> u64 {
        self.model_bytes
    }

    /// Whether the filter has a model that is unknown, of another version, or scores keys
    /// differently than it did. Only the front can be used then, and a rebuild is due.
    pub fn model_is_unusable(&self) -> bool {
        self.router_bytes.is_none()
    }

    /// Whether it can be loaded at any size. A built Bloom filter is loaded whole or not at all.
    pub fn resizable(&self) -> bool {
        !self.stages().any(|stage| stage.has_fixed_size)
    }

    /// Each cell's share of the keys.
    pub fn key_shares(&self) -> impl Iterator<Item = f64> {
        key_shares(self.cell_keys().collect())
    }

    /// One weight for each cell, adding up to 1, for a caller that has measured none.
    pub fn default_weights(&self) -> Vec<f64> {
        (self.absent_shares().zip(self.key_shares()))
            .map(|(absent, keys)| (1.0 - PRIOR_SHARE) * absent + PRIOR_SHARE * keys)
            .collect()
    }

    fn stages(&self) -> impl Iterator<Item = &StageLayout> {
        self.front.iter().chain(self.regions.iter().filter_map(|region| region.stage.as_ref()))
    }
}

/// Each count's share of their sum. Equal shares if there are no keys at all.
pub(crate) fn key_shares(keys: Vec<u64>) -> impl Iterator<Item = f64> {
    let (total, even) = (keys.iter().sum::<u64>(), 1.0 / keys.len() as f64);
    keys.into_iter().map(move |keys| if total == 0 { even } else { keys as f64 / total as f64 })
}
