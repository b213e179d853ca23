//! The manager's record of one filter: its layout, its resident size and its measurements.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::arrivals::{Arrivals, RegionArrivals};
use super::counters::{CounterGroup, CounterPool};
use super::handle::{FilterHandle, SharedHandle};
use super::key_ranges::KeyRanges;
use super::model_benefit::{OptionalModel, WastedTime, measure_query_nanos};
use super::probe::{FilterCell, ProbeContext, ProbeCounts, ResidentFilter, counter};
use super::probe_cost::{CACHED_PROBE_NANOS, ProbeCostEstimator};
use super::range_state::RangeState;
use crate::blob::StageDirectory;
use crate::range::RangeFilter;
use crate::{
    CellKind, Filter, FilterLayout, FilterOutline, FilterSize, HashKind, KeyHasher, Tuning,
};

/// How a filter's cells relate to the key ranges of its file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CellMapping {
    /// One cell for all ranges.
    Single,
    /// One cell for each range.
    PerRange,
    /// Only the filter can find a key's cell.
    Opaque,
}

/// What is known of the serialized filter.
#[derive(Clone)]
pub(super) struct FilterBuild {
    pub layout: Arc<FilterLayout>,
    pub build_id: u64,
    pub mapping: CellMapping,
    /// Present if the filter has a model.
    pub regions: Option<RegionState>,
    pub optional_model: Option<OptionalModel>,
    pub hasher: KeyHasher,
    pub stages: StageDirectory,
}

#[derive(Clone)]
pub(super) struct RegionState {
    pub arrivals: RegionArrivals,
    counters: CollectedCounters,
}

/// A counter group with its sums at the last collection.
#[derive(Clone)]
pub(super) struct CollectedCounters {
    pub group: Arc<CounterGroup>,
    sums: Vec<u64>,
}

impl CollectedCounters {
    pub fn new(pool: &Arc<CounterPool>, len: usize) -> Self {
        Self { group: Arc::new(pool.allocate_group(len)), sums: vec![0; len] }
    }

    /// Returns the increase of each counter since the last call.
    pub fn collect_deltas(&mut self) -> Vec<u64> {
        let mut deltas = self.group.sum_counters();
        for (delta, sum) in deltas.iter_mut().zip(&mut self.sums) {
            *delta = delta.saturating_sub(*sum);
            *sum += *delta;
        }
        deltas
    }
}

#[derive(Clone)]
pub(super) struct FilterState {
    pub handle: FilterHandle,
    pub run_id: u64,
    /// `None` if the file has no usable filter.
    pub build: Option<FilterBuild>,
    /// `None` until `build` is loaded. Until then readers keep the filter of the previous build.
    pub size: Option<FilterSize>,
    /// By key range, whatever the filter's cells are.
    pub ranges: Vec<Arrivals>,
    /// Replaces the measured cost.
    pub fixed_probe_cost: Option<f64>,
    pub wasted_time: WastedTime,
    pub range: RangeState,
    resident: Arc<ResidentFilter>,
    counters: CollectedCounters,
}

impl FilterState {
    /// The state of a file with no filter in memory.
    pub fn new(
        serial: u64,
        run_id: u64,
        key_ranges: KeyRanges,
        context: &Arc<ArcSwap<ProbeContext>>,
    ) -> Self {
        let range_count = key_ranges.key_counts().len();
        let counter_count = counter::FIRST_RANGE + 2 * range_count;
        let counters = CollectedCounters::new(&context.load().pool, counter_count);
        let resident = Arc::new(ResidentFilter {
            serial,
            filter: Filter::maybe(),
            hasher: KeyHasher::new(HashKind::Xxh3, 0),
            counters: Arc::clone(&counters.group),
            cost_estimator: Arc::default(),
            region_counters: None,
        });
        let range = RangeState::new(&context.load().pool, &resident.cost_estimator);
        let shared = SharedHandle {
            key_ranges,
            cells: ArcSwap::default(),
            range_cell: Arc::clone(&range.cell).into(),
            context: Arc::clone(context),
        };
        let mut state = Self {
            handle: FilterHandle(Arc::new(shared)),
            run_id,
            build: None,
            size: None,
            ranges: vec![Arrivals::default(); range_count],
            fixed_probe_cost: None,
            wasted_time: WastedTime::default(),
            range,
            resident,
            counters,
        };
        state.publish_filter(Filter::maybe());
        state
    }

    pub fn key_ranges(&self) -> &KeyRanges {
        &self.handle.0.key_ranges
    }

    pub fn filter(&self) -> &Filter {
        &self.resident.filter
    }

    pub fn cost_estimator(&self) -> &ProbeCostEstimator {
        &self.resident.cost_estimator
    }

    pub fn optional_model(&self) -> Option<&OptionalModel> {
        self.build.as_ref()?.optional_model.as_ref()
    }

    pub fn layout(&self) -> Option<&FilterLayout> {
        self.build.as_ref().map(|build| &*build.layout)
    }

    /// The region arrivals and the layout, if the filter has a model.
    pub fn model(&self) -> Option<(&RegionArrivals, &FilterLayout)> {
        let build = self.build.as_ref()?;
        Some((&build.regions.as_ref()?.arrivals, &build.layout))
    }

    pub fn model_mut(&mut self) -> Option<(&mut RegionArrivals, &FilterLayout)> {
        let build = self.build.as_mut()?;
        Some((&mut build.regions.as_mut()?.arrivals, &build.layout))
    }

    /// Replaces the build. The new one is not loaded yet.
    pub fn set_build(&mut self, stored: &FilterOutline) {
        let layout = Arc::new(stored.layout());
        let cuts = self.key_ranges().cuts().iter().map(|cut| &**cut);
        let mapping = match layout.cells() {
            CellKind::KeyRanges if layout.cell_count() == 1 => CellMapping::Single,
            CellKind::KeyRanges if cuts.eq(stored.key_range_cuts()) => CellMapping::PerRange,
            _ => CellMapping::Opaque,
        };
        let regions = (layout.cells() == CellKind::ScoreRegions).then(|| RegionState {
            arrivals: RegionArrivals::new(&layout),
            counters: CollectedCounters::new(
                &self.handle.0.context.load().pool,
                layout.cell_count(),
            ),
        });
        let optional_model = stored.tuning().filter(Tuning::is_optional).map(|tuning| {
            let (first_key, last_key) = self.key_ranges().get_outer_bounds();
            let cuts = self.key_ranges().cuts().iter().map(|cut| &**cut);
            let keys: Vec<&[u8]> = cuts.chain([first_key, last_key]).collect();
            OptionalModel::new(&layout, measure_query_nanos(&**tuning.model(), &keys))
        });
        let (build_id, hasher) = (stored.build_id(), stored.hasher());
        self.build = Some(FilterBuild {
            layout,
            build_id,
            mapping,
            regions,
            optional_model,
            hasher,
            stages: stored.stages.clone(),
        });
        (self.size, self.wasted_time) = (None, WastedTime::default());
    }

    /// Makes readers use `filter`, which was loaded from the current build or is [`Filter::maybe`].
    pub fn publish_filter(&mut self, filter: Filter) {
        let build = self.build.as_ref();
        let regions = build.and_then(|build| build.regions.as_ref());
        self.resident = Arc::new(ResidentFilter {
            serial: self.resident.serial,
            filter,
            hasher: build.map_or(self.resident.hasher, |build| build.hasher),
            counters: Arc::clone(&self.counters.group),
            cost_estimator: Arc::clone(&self.resident.cost_estimator),
            region_counters: regions.map(|regions| Arc::clone(&regions.counters.group)),
        });
        let create_cell = |range: usize| FilterCell {
            stage: match build.map_or(CellMapping::Single, |build| build.mapping) {
                CellMapping::Single => Some(self.filter().stage(0).clone()),
                CellMapping::PerRange => Some(self.filter().stage(range).clone()),
                CellMapping::Opaque => self.filter().get_sole_front().cloned(),
            },
            avoided_slot: self.counters.group.slot(counter::FIRST_RANGE + 2 * range),
            wasted_slot: self.counters.group.slot(counter::FIRST_RANGE + 2 * range + 1),
            resident: Arc::clone(&self.resident),
        };
        self.handle.0.cells.store(Arc::new((0..self.ranges.len()).map(create_cell).collect()));
    }

    /// Makes scans use `filter`.
    pub fn publish_range_filter(&mut self, filter: Option<RangeFilter>) {
        self.range.set_filter(filter);
        self.handle.0.range_cell.store(Arc::clone(&self.range.cell));
    }

    /// Adds what readers have counted since the last call to the current window.
    pub fn collect_counters(&mut self) {
        let deltas = self.counters.collect_deltas();
        let outcomes = deltas[counter::FIRST_RANGE..].as_chunks().0;
        let (mut arrival_count, mut wasted_count) = (0, 0);
        for (range, [avoided, wasted]) in self.ranges.iter_mut().zip(outcomes) {
            range.recent += (avoided + wasted) as f64;
            arrival_count += avoided + wasted;
            wasted_count += wasted;
        }
        let cached_nanos = wasted_count as f64 * CACHED_PROBE_NANOS;
        let measured_nanos = cached_nanos + deltas[counter::DISK_NANOS] as f64;
        let fixed_nanos = cached_nanos * self.fixed_probe_cost.unwrap_or(1.0);
        self.wasted_time.add_arrivals(arrival_count, wasted_count, measured_nanos.max(fixed_nanos));
        if let Some(model) = self.build.as_mut().and_then(|build| build.optional_model.as_mut()) {
            model.inactive_arrival_count += arrival_count;
        }
        let front_rate = self.filter().front_rate().max(1e-9);
        if let Some(regions) = self.build.as_mut().and_then(|build| build.regions.as_mut()) {
            let passed = regions.counters.collect_deltas();
            for (region, passed) in regions.arrivals.arrivals.iter_mut().zip(passed) {
                region.recent += passed as f64 / front_rate;
            }
        }
    }

    /// The outcomes up to the last collection.
    pub fn sum_probe_counts(&self) -> ProbeCounts {
        let sums = &self.counters.sums;
        let sum_ranges = |offset| sums[counter::FIRST_RANGE + offset..].iter().step_by(2).sum();
        ProbeCounts { avoided: sum_ranges(0), wasted: sum_ranges(1), useful: sums[counter::USEFUL] }
    }
}
