//! Divides the budget between range filters and the filters of keys, and resizes the former.

use tamis_allocator::{Cell, Policy, allocate};

use super::allocation::WeightedFilter;
use super::manager::FilterManager;
use super::resize::{FilterSource, ResizeReport};
use crate::range::RangeFilter;
use crate::sizing::AllocationRequest;
use crate::{LoadError, Result};

/// The filters of keys keep at least this fraction of the budget, whatever the scans are. It is small
/// because a range filter needs several bits a key more than they do for the same rate.
const KEY_SHARE_DIVISOR: u64 = 32;
/// They keep this fraction beside prefix filters, which have no such overhead.
const KEY_SHARE_DIVISOR_BESIDE_PREFIXES: u64 = 4;
/// Range filters keep their sizes while the optimum differs by less than this fraction in all.
const SIZE_TOLERANCE_DIVISOR: u64 = 64;

/// File ids, each with the resident bytes of its range filter.
pub(super) type RangeSizes = Vec<(u64, u64)>;

impl FilterManager {
    /// The part of the budget that all range filters together may take.
    pub fn get_max_range_bytes(&self) -> u64 {
        self.subtract_key_share(KEY_SHARE_DIVISOR)
    }

    /// [`Self::get_max_range_bytes`] for the designs that the files have now.
    fn get_current_max_range_bytes(&self) -> u64 {
        let has_only_prefixes = self.totals.prefix_filter_count == self.totals.range_filter_count;
        self.subtract_key_share(if has_only_prefixes {
            KEY_SHARE_DIVISOR_BESIDE_PREFIXES
        } else {
            KEY_SHARE_DIVISOR
        })
    }

    fn subtract_key_share(&self, divisor: u64) -> u64 {
        let budget_bytes = self.budget_bytes.saturating_sub(self.cache_bytes());
        let max_bytes = budget_bytes - budget_bytes / divisor;
        self.fixed_range_share.map_or(max_bytes, |share| (budget_bytes as f64 * share) as u64)
    }

    /// Returns the size of every range filter, or none if the current sizes are nearly optimal.
    pub(super) fn plan_range_sizes(&mut self) -> Result<RangeSizes> {
        if self.totals.range_filter_count == 0 {
            return Ok(Vec::new());
        }
        self.range_scale = self.measure_range_scale();
        let files = self.filters.iter().filter(|(_, state)| state.range.build.is_some());
        let ids: Vec<u64> = files.map(|(&id, _)| id).collect();
        let (budget_bytes, max_bytes) = (
            self.budget_bytes.saturating_sub(self.cache_bytes()),
            self.get_current_max_range_bytes(),
        );
        let key_filters = self.weigh_all_filters(self.scale);
        let sizes = self.solve_range_sizes(&ids, &key_filters, budget_bytes, max_bytes)?;

        let get_change = |&(id, bytes): &(u64, u64)| {
            self.filters.get(&id).map_or(0, |state| state.range.resident_bytes().abs_diff(bytes))
        };
        let total_bytes: u64 = sizes.iter().map(|(_, bytes)| bytes).sum();
        let may_stay = self.totals.unloaded_range_filters.is_empty()
            && self.totals.range_filter_bytes <= max_bytes
            && sizes.iter().map(get_change).sum::<u64>() <= total_bytes / SIZE_TOLERANCE_DIVISOR;
        Ok(if may_stay { Vec::new() } else { sizes })
    }

    /// Returns the sizes of the range filters that are not loaded yet. They share `free_bytes`, and
    /// those of their previous builds, with `key_filters`.
    pub(super) fn plan_new_range_sizes(
        &self,
        key_filters: &[WeightedFilter],
        free_bytes: u64,
    ) -> Result<RangeSizes> {
        let ids: Vec<u64> = self.totals.unloaded_range_filters.iter().copied().collect();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let states = ids.iter().filter_map(|id| self.filters.get(id));
        let replaced_bytes: u64 = states.map(|state| state.range.resident_bytes()).sum();
        let kept_bytes = self.totals.range_filter_bytes - replaced_bytes;
        // The filters of keys free their previous builds only after these are loaded.
        let unused_bytes = self.budget_bytes.saturating_sub(self.resident_bytes()) + replaced_bytes;
        let max_bytes =
            self.get_current_max_range_bytes().saturating_sub(kept_bytes).min(unused_bytes);
        self.solve_range_sizes(&ids, key_filters, free_bytes + replaced_bytes, max_bytes)
    }

    /// Allocates `budget_bytes` to the cells of both kinds of filter at once, and at most `max_bytes`
    /// of them to the range filters of `ids`.
    fn solve_range_sizes(
        &self,
        ids: &[u64],
        key_filters: &[WeightedFilter],
        budget_bytes: u64,
        max_bytes: u64,
    ) -> Result<RangeSizes> {
        let (mut cells, mut spans) = (Vec::<Cell>::new(), Vec::new());
        for (id, state) in ids.iter().filter_map(|&id| Some((id, self.filters.get(&id)?))) {
            let (start, weight) = (cells.len(), self.weigh_range_filter(state));
            let build = state.range.build.iter().filter(|_| weight > 0.0);
            cells.extend(build.flat_map(|build| build.curve.to_cells(weight)));
            spans.extend(state.range.build.iter().map(|build| (id, build, start..cells.len())));
        }
        let range_cell_count = cells.len();
        for filter in key_filters.iter().map(WeightedFilter::to_resizable) {
            let request = AllocationRequest { layout: &filter.layout, weights: &filter.weights };
            request.append_cells(!filter.layout.model_is_unusable(), &mut cells);
        }
        let mut bytes = allocate(&cells, budget_bytes, Policy::Optimal)?;
        if self.fixed_range_share.is_some()
            || bytes[..range_cell_count].iter().sum::<u64>() > max_bytes
        {
            bytes = allocate(&cells[..range_cell_count], max_bytes, Policy::Optimal)?;
        }
        let sizes = spans.into_iter().map(|(id, build, span)| {
            (id, build.outline.layout().resident_bytes(bytes[span].iter().sum()))
        });
        Ok(sizes.collect())
    }

    /// Applies those of `sizes` that take no more memory, and leaves the others in it. Returns the
    /// bytes that those will add.
    pub(super) fn shrink_range_filters(
        &mut self,
        sizes: &mut RangeSizes,
        source: &mut impl FilterSource,
        report: &mut ResizeReport,
    ) -> u64 {
        let get_growth = |&(id, bytes): &(u64, u64)| {
            self.filters.get(&id).map_or(0, |s| bytes.saturating_sub(s.range.resident_bytes()))
        };
        let growth_bytes = sizes.iter().map(get_growth).sum();
        let shrunk = sizes.extract_if(.., |size| get_growth(size) == 0).collect();
        self.resize_range_filters(shrunk, source, report);
        growth_bytes
    }

    pub(super) fn resize_range_filters(
        &mut self,
        sizes: RangeSizes,
        source: &mut impl FilterSource,
        report: &mut ResizeReport,
    ) {
        let (mut batch, mut replaced_bytes) = (Vec::new(), 0);
        for (id, bytes) in sizes {
            self.update_filter(id, |state| {
                let (current_bytes, range) = (state.range.resident_bytes(), &mut state.range);
                let Some(build) = &mut range.build else { return };

                let was_loaded = std::mem::replace(&mut build.is_loaded, true);
                if bytes == current_bytes && (was_loaded || current_bytes == 0) {
                    return;
                }
                let current = range.cell.filter.clone().unwrap_or_else(RangeFilter::maybe);
                let result = (bytes > 0)
                    .then(|| build.outline.resize(&current, &source.read_range_blob(id)?, bytes));
                let filter = result.transpose().unwrap_or_else(|error| {
                    range.build.take_if(|_| matches!(error, LoadError::Corrupt(_)));
                    report.range_failures.push((id, error));
                    None
                });
                state.publish_range_filter(filter);
                report.resized_count += 1;
                replaced_bytes += current_bytes;
                batch.push(id);
            });
            if replaced_bytes >= self.get_batch_bytes() {
                source.on_resized(&std::mem::take(&mut batch));
                replaced_bytes = 0;
            }
        }
        if !batch.is_empty() {
            source.on_resized(&batch);
        }
    }
}
