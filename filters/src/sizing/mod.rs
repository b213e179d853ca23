//! How many bytes each part of a filter keeps in memory.

mod allocation;
mod request;
#[cfg(test)]
mod tests;

pub(crate) use allocation::allocate_budget;
pub(crate) use request::AllocationRequest;

use crate::layout::{FilterLayout, StageLayout};

/// The resident size of one stage, and its rate on the absent keys that reach it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct StageSize {
    pub bytes: u64,
    pub rate: f64,
}

impl StageSize {
    const EMPTY: Self = Self { bytes: 0, rate: 1.0 };

    fn from_layout(stage: Option<StageLayout>, allowed_bytes: u64) -> Self {
        stage.map_or(Self::EMPTY, |StageLayout { shape, .. }| Self {
            bytes: shape.resident_bytes(allowed_bytes),
            rate: shape.false_positive_rate(allowed_bytes),
        })
    }

    fn min(self, other: Self) -> Self {
        if self.bytes <= other.bytes { self } else { other }
    }
}

/// The bytes that each part of one filter gets, as the allocator divides them.
#[derive(Clone, Debug, PartialEq)]
pub struct FilterSize {
    pub(crate) front: StageSize,
    /// `None` if the router is left out of memory, and with it every region.
    pub(crate) router_bytes: Option<u64>,
    pub(crate) regions: Box<[StageSize]>,
}

impl FilterSize {
    /// Nothing in memory: the filter answers "maybe".
    pub fn none(layout: &FilterLayout) -> Self {
        Self::front_only(layout, 0)
    }

    /// Everything in memory.
    pub fn full(layout: &FilterLayout) -> Self {
        match layout.router_bytes {
            Some(_) => Self::routed(layout, u64::MAX, std::iter::repeat(u64::MAX)),
            None => Self::front_only(layout, u64::MAX),
        }
    }

    fn front_only(layout: &FilterLayout, front_bytes: u64) -> Self {
        Self {
            front: StageSize::from_layout(layout.front, front_bytes),
            router_bytes: None,
            regions: vec![StageSize::EMPTY; layout.cell_count()].into(),
        }
    }

    fn routed(
        layout: &FilterLayout,
        front_bytes: u64,
        bytes: impl IntoIterator<Item = u64>,
    ) -> Self {
        let regions = layout.regions.iter().zip(bytes);
        Self {
            front: StageSize::from_layout(layout.front, front_bytes),
            router_bytes: layout.router_bytes,
            regions: regions
                .map(|(region, bytes)| StageSize::from_layout(region.stage, bytes))
                .collect(),
        }
    }

    /// Each part at the smaller of its two sizes. Going through this on the way from one size of a
    /// filter to another never takes more memory than either.
    #[must_use]
    pub fn min(&self, other: &Self) -> Self {
        let router_bytes = self.router_bytes.and(other.router_bytes);
        let regions = (self.regions.iter().zip(&other.regions))
            .map(|(a, b)| if router_bytes.is_some() { a.min(*b) } else { StageSize::EMPTY });
        Self { front: self.front.min(other.front), router_bytes, regions: regions.collect() }
    }

    /// All resident bytes: front, router and cells.
    pub fn bytes(&self) -> u64 {
        let cell_bytes: u64 = self.regions.iter().map(|stage_size| stage_size.bytes).sum();
        self.front_bytes() + self.router_bytes() + cell_bytes
    }

    /// The bytes of the front.
    pub fn front_bytes(&self) -> u64 {
        self.front.bytes
    }

    /// The bytes that the cells share: the model, the cuts and the table of stages. It is 0 if they
    /// are not loaded, and for a plain filter.
    pub fn router_bytes(&self) -> u64 {
        self.router_bytes.unwrap_or(0)
    }

    /// The bytes of one cell's own stage.
    pub fn cell_bytes(&self, cell: usize) -> u64 {
        self.region(cell).bytes
    }

    /// The share of absent keys that pass the front.
    pub fn front_rate(&self) -> f64 {
        self.front.rate
    }

    /// The share that passes a cell's own stage, of the absent keys that reach it.
    pub fn stage_rate(&self, cell: usize) -> f64 {
        self.region(cell).rate
    }

    /// The share of a cell's absent keys that pass the whole filter, front included.
    pub fn false_positive_rate(&self, cell: usize) -> f64 {
        self.front_rate() * self.stage_rate(cell)
    }

    /// `Σ weight · rate` over the cells. With weights that add up to 1, the filter's rate.
    pub fn expected_waste(&self, weights: &[f64]) -> f64 {
        let behind: f64 = self.regions.iter().zip(weights).map(|(s, weight)| s.rate * weight).sum();
        self.front.rate * behind
    }

    fn region(&self, cell: usize) -> StageSize {
        self.regions.get(cell).copied().unwrap_or(StageSize::EMPTY)
    }
}
