//! Converts a filter to allocator cells, and the allocated bytes back to a filter size.

use std::f64::consts::LN_2;

use tamis_allocator::{Cell, Curve, Policy, allocate};

use super::FilterSize;
use crate::layout::{FilterLayout, halving_bytes};
use crate::{Error, Result};

/// A front has fixed bytes of its own, but avoids running the model on most absent keys. It may
/// raise the waste by this factor.
const MAX_FRONT_WASTE_RATIO: f64 = 1.03;

/// One filter's input to the allocator.
#[derive(Clone, Copy, Debug)]
pub struct AllocationRequest<'a> {
    /// The filter.
    pub layout: &'a FilterLayout,
    /// For each cell, how often absent keys that belong to it arrive at the filter (before the
    /// front), times the cost of a probe.
    pub weights: &'a [f64],
}

/// A filter is *admitted* when its admission bytes are allocated: those of its router, or all of
/// them if it cannot resize. One that is not admitted has at most its front.
impl AllocationRequest<'_> {
    pub(super) fn validate(&self) -> Result<()> {
        if self.weights.len() != self.layout.cell_count() {
            let (expected, actual) = (self.layout.cell_count(), self.weights.len());
            return Err(Error::CellCountMismatch { expected, actual });
        }
        match self.weights.iter().position(|weight| !(weight.is_finite() && *weight >= 0.0)) {
            Some(cell) => {
                Err(tamis_allocator::Error::Weight { cell, weight: self.weights[cell] }.into())
            }
            None => Ok(()),
        }
    }

    pub(super) fn total_weight(&self) -> f64 {
        self.weights.iter().sum()
    }

    /// `None` if it cannot be admitted.
    pub(super) fn admission_bytes(&self) -> Option<u64> {
        if self.layout.resizable() {
            self.layout.router_bytes
        } else {
            Some(FilterSize::full(self.layout).bytes())
        }
    }

    /// Appends the cells that compete for bytes, and returns the waste that none of them affects.
    pub(crate) fn append_cells(&self, admitted: bool, cells: &mut Vec<Cell>) -> f64 {
        let layout = self.layout;
        match (admitted, layout.resizable(), layout.front) {
            (true, false, _) => FilterSize::full(layout).expected_waste(self.weights),
            (true, true, _) => self.append_region_cells(cells),
            (false, true, Some(front)) => {
                cells.push(front.shape.cell(self.total_weight()));
                0.0
            }
            (false, _, _) => self.total_weight(),
        }
    }

    /// One cell for each region, as if there were no front: a plane of the front costs what a
    /// plane of every region does. A region with only the front before it is its part of that.
    fn append_region_cells(&self, cells: &mut Vec<Cell>) -> f64 {
        let mut unfiltered = 0.0;
        for (region, &weight) in self.layout.regions.iter().zip(self.weights) {
            cells.push(match (region.stage, self.layout.front) {
                (Some(stage), _) => stage.shape.cell(weight),
                (None, Some(front)) => scale_cell(front.shape.cell(weight), region.keys),
                (None, None) => {
                    unfiltered += weight;
                    Cell::new(0, Curve::RIBBON)
                }
            });
        }
        unfiltered
    }

    /// The waste reduction from admission, when one byte reduces waste by `multiplier` elsewhere.
    pub(super) fn admission_gain(
        &self,
        admission_bytes: u64,
        multiplier: f64,
        cells: &mut Vec<Cell>,
    ) -> f64 {
        let mut cost = |admitted| {
            cells.clear();
            self.append_cells(admitted, cells)
                + cells.iter().map(|c| min_lagrangian_cost(c, multiplier)).sum::<f64>()
        };
        cost(false) - cost(true) - multiplier * admission_bytes as f64
    }

    /// The size in which `cells`, as [`Self::append_cells`] gave them, have `bytes`.
    pub(super) fn build_filter_size(
        &self,
        admitted: bool,
        cells: &[Cell],
        bytes: &[u64],
    ) -> Result<FilterSize> {
        let layout = self.layout;
        if !admitted {
            return Ok(FilterSize::front_only(layout, bytes.iter().sum()));
        }
        if !layout.resizable() {
            return Ok(FilterSize::full(layout));
        }
        let mut best = FilterSize::routed(layout, 0, bytes.iter().copied());
        let Some(front) = layout.front.map(|front| front.shape.cell(1.0)) else { return Ok(best) };

        let total_bytes: u64 = bytes.iter().sum();
        let rates = cells.iter().zip(bytes).map(|(cell, &bytes)| cell.false_positive_rate(bytes));
        let common_planes = -rates.fold(f64::MIN_POSITIVE, f64::max).log2();
        let (planes, max_waste_ratio) = if layout.kind.has_threshold() {
            // The front is the upper region's only filter, so its size is chosen for waste and not
            // for speed.
            (vec![common_planes.floor(), common_planes, common_planes.ceil(), f64::MAX], 1.0)
        } else {
            (vec![common_planes.floor()], MAX_FRONT_WASTE_RATIO)
        };
        for planes in planes.into_iter().filter(|&planes| planes > 0.0) {
            let target_bytes = front.fixed_bytes as f64 + planes * halving_bytes(&front);
            let front_bytes = (target_bytes as u64).min(front.max_bytes).min(total_bytes);
            let size = self.allocate_behind_front(front_bytes, total_bytes - front_bytes)?;
            if size.expected_waste(self.weights)
                <= max_waste_ratio * best.expected_waste(self.weights)
            {
                best = size;
            }
        }
        Ok(best)
    }

    fn allocate_behind_front(&self, front_bytes: u64, region_bytes: u64) -> Result<FilterSize> {
        let cells: Vec<Cell> = (self.layout.regions.iter().zip(self.weights))
            .map(|(region, &weight)| match region.stage {
                Some(stage) => stage.shape.cell(weight),
                None => Cell::new(0, Curve::RIBBON),
            })
            .collect();
        let bytes = allocate(&cells, region_bytes, Policy::Optimal)?;
        Ok(FilterSize::routed(self.layout, front_bytes, bytes))
    }
}

/// The part of `cell` that `keys` of its keys take.
fn scale_cell(cell: Cell, keys: u64) -> Cell {
    let keys = keys.max(1);
    let scale = |bytes: u64| (bytes as f64 * keys as f64 / cell.keys.max(1) as f64).ceil() as u64;
    let curve = match cell.curve {
        Curve::Planes { plane_bytes } => Curve::Planes { plane_bytes: scale(plane_bytes) },
        continuous => continuous,
    };
    let max_bytes = cell.fixed_bytes + scale(cell.max_bytes.saturating_sub(cell.fixed_bytes));
    Cell { keys, curve, max_bytes, ..cell }
}

/// The minimum `weight · rate + multiplier · bytes` of a cell, on a smooth curve through its
/// planes.
fn min_lagrangian_cost(cell: &Cell, multiplier: f64) -> f64 {
    if cell.keys == 0 || cell.weight == 0.0 {
        return 0.0;
    }
    let scale_bytes = halving_bytes(cell) / LN_2;
    let lowest_rate = cell.false_positive_rate(cell.max_bytes).max(f64::MIN_POSITIVE);
    let rate = (multiplier * scale_bytes / cell.weight).max(lowest_rate).min(1.0);
    let bytes = cell.fixed_bytes as f64 - scale_bytes * rate.ln();
    cell.weight.min(cell.weight * rate + multiplier * bytes)
}
