//! One filter built over one dataset.

use std::sync::Arc;

use tamis_filters::{
    Filter, FilterBuilder, FilterKind, FilterLayout, FilterSize, HashKind, KeyHasher, Models,
    ProbeCounters, Result, StageShape, StoredFilter, Tuning,
};

use super::Settings;
use super::dataset::{CentreDistanceModel, Key};

/// The partitioned filter's cuts: about 3.5, 2.5 and 1.5 standard deviations from a centre.
const PARTITION_CUTS: [i32; 3] = [75, 140, 300];
/// More than the headers of any filter here.
const MAX_HEADER_BYTES: u64 = 4096;

pub(super) struct Trial {
    pub layout: FilterLayout,
    pub tuning: Option<Tuning>,
    pub breakdown: SizeBreakdown,
    pub false_negatives: u64,
    filter: Filter,
    hasher: KeyHasher,
}

/// Filter bytes by component. All except `headers` count against the experiment's budget.
#[derive(Clone, Copy)]
pub(super) struct SizeBreakdown {
    pub front: u64,
    pub model: u64,
    pub regions: u64,
    pub headers: u64,
}

impl Trial {
    /// Builds a filter whose size, excluding headers, fits the budget. The library's budget
    /// includes headers, which would dominate at 1,000 keys, so this starts with `MAX_HEADER_BYTES`
    /// extra and subtracts the excess until the rest fits.
    pub fn new(
        kind: FilterKind,
        settings: &Settings,
        keys: &[&[u8]],
        sample: &[&[u8]],
        seed: u64,
    ) -> Result<Self> {
        let hasher = KeyHasher::new(HashKind::Xxh3, u128::from(seed));
        let model = CentreDistanceModel { charged_bytes: settings.model_bits.div_ceil(8) };
        let cuts = if kind == FilterKind::Partitioned {
            &PARTITION_CUTS[..]
        } else {
            &[settings.threshold]
        };
        let builder = (FilterBuilder::new(hasher, kind).stages(settings.stages).cuts(cuts))
            .model(Arc::new(model))
            .absent(sample);
        let models = Models::default().with(
            CentreDistanceModel::NAME,
            CentreDistanceModel::VERSION,
            CentreDistanceModel::from_bytes,
        );

        let budget_bytes = settings.budget_bits() / 8;
        let mut bytes = budget_bytes + MAX_HEADER_BYTES;
        loop {
            let blob = builder.clone().bytes(bytes).build(keys);
            let stored = StoredFilter::parse(&blob, &models)?;
            let layout = stored.layout();
            let size = layout.sized_with_model(bytes);
            let breakdown = SizeBreakdown::new(settings, &layout, &size);
            let excess = (size.bytes() - breakdown.headers).saturating_sub(budget_bytes);
            if excess == 0 {
                let filter = stored.load(&size)?;
                let false_negatives = keys.iter().filter(|k| !filter.may_contain(k)).count() as u64;
                let tuning = stored.tuning();
                return Ok(Self { layout, tuning, breakdown, false_negatives, filter, hasher });
            }
            bytes = size.bytes() - excess;
        }
    }

    pub fn query(&self, absent: &[Key], counters: &mut ProbeCounters) {
        absent
            .iter()
            .for_each(|key| counters.record(self.filter.probe(key, self.hasher.hash(key))));
    }
}

impl SizeBreakdown {
    fn new(settings: &Settings, layout: &FilterLayout, size: &FilterSize) -> Self {
        let payload = |keys, bytes: u64| {
            bytes.saturating_sub(StageShape::estimate(settings.stages, keys).fixed_bytes)
        };
        let front = payload(layout.keys(), size.front_bytes());
        let model = layout.model_bytes().min(size.router_bytes());
        let cells = layout.cell_keys().enumerate();
        let regions = cells.map(|(cell, keys)| payload(keys, size.cell_bytes(cell))).sum();
        Self { front, model, regions, headers: size.bytes() - front - model - regions }
    }
}
