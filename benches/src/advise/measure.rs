//! Builds one filter and measures it.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use tamis_filters::{
    Filter, FilterBuilder, FilterKind, KeyHasher, Model, Models, ProbeCounters, Result,
    StageCounts, StoredFilter, Tuning,
};

use super::{FilterReport, RegionReport};

/// Exceeds the branch predictor's history, and takes about a millisecond.
const TIMED_QUERIES: usize = 50_000;
/// The fastest pass is reported, since interruptions only add time.
const TIMED_PASSES: usize = 3;
/// The normal quantile of a two-sided 95% interval.
const Z_95: f64 = 1.96;

pub(super) struct FilterEvaluator<'a> {
    pub hasher: KeyHasher,
    pub keys: &'a [&'a [u8]],
    pub training: &'a [&'a [u8]],
    pub held_out: &'a [&'a [u8]],
    pub budget_bytes: u64,
}

#[derive(Clone)]
pub(super) struct Evaluation {
    pub report: FilterReport,
    pub tuning: Option<Tuning>,
}

impl FilterEvaluator<'_> {
    /// Builds and measures a filter of `kind`. A learned kind trains a model if `model` is `None`.
    pub fn measure(&self, kind: FilterKind, model: Option<&Arc<dyn Model>>) -> Result<Evaluation> {
        let mut builder =
            FilterBuilder::new(self.hasher, kind).bytes(self.budget_bytes).absent(self.training);
        if let Some(model) = model {
            builder = builder.model(Arc::clone(model));
        }
        let started = Instant::now();
        let blob = builder.build(self.keys);
        let build_seconds = started.elapsed().as_secs_f64();

        let stored = StoredFilter::parse(&blob, &Models::default())?;
        let (layout, tuning) = (stored.layout(), stored.tuning());
        let size = layout.sized_with_model(self.budget_bytes);
        let filter = stored.load(&size)?;
        let counters: ProbeCounters =
            self.held_out.iter().map(|key| filter.probe(key, self.hasher.hash(key))).collect();

        let cells = 0..layout.cell_count();
        let cuts = tuning
            .iter()
            .flat_map(|tuning| [None].into_iter().chain(tuning.cuts().iter().copied().map(Some)));
        let regions = (cuts.zip(layout.cell_keys()).enumerate())
            .map(|(cell, (from_score, keys))| RegionReport {
                from_score,
                keys,
                bytes: size.cell_bytes(cell),
                false_positive_rate: size.false_positive_rate(cell),
                stage: counters.cell(cell),
            })
            .collect();
        let model_bytes = layout.model_bytes().min(size.router_bytes());
        let overall = counters.overall();
        let report = FilterReport {
            kind,
            built: layout.kind(),
            model: tuning.as_ref().map(|tuning| tuning.model().name().to_owned()),
            bytes: filter.resident_bytes(),
            front_bytes: size.front_bytes(),
            model_bytes,
            routing_bytes: size.router_bytes() - model_bytes,
            region_bytes: cells.clone().map(|cell| size.cell_bytes(cell)).sum(),
            absent_queries: overall.reached,
            false_positives: overall.passed,
            false_negatives: self.keys.iter().filter(|key| !filter.may_contain(key)).count() as u64,
            false_positive_rate: overall.rate().unwrap_or(0.0),
            confidence_interval: compute_wilson_interval(overall),
            predicted_rate: size.expected_waste(&layout.absent_shares().collect::<Vec<_>>()),
            worst_region_rate: cells.map(|cell| size.false_positive_rate(cell)).fold(0.0, f64::max),
            query_nanos: self.measure_query_nanos(&filter),
            build_seconds,
            front: counters.front(),
            regions,
        };
        Ok(Evaluation { report, tuning })
    }

    fn measure_query_nanos(&self, filter: &Filter) -> f64 {
        let queries = &self.held_out[..self.held_out.len().min(TIMED_QUERIES)];
        let pass = |_| {
            let started = Instant::now();
            black_box(queries.iter().filter(|key| filter.may_contain(key)).count());
            started.elapsed().as_secs_f64() * 1e9 / queries.len() as f64
        };
        (0..TIMED_PASSES).map(pass).fold(f64::INFINITY, f64::min)
    }
}

/// Wilson score interval. Unlike the normal approximation, it is valid for counts near zero.
pub(super) fn compute_wilson_interval(StageCounts { reached, passed }: StageCounts) -> [f64; 2] {
    let (n, x) = (reached as f64, passed as f64);
    let half_width = Z_95 * (x * (n - x) / n + Z_95 * Z_95 / 4.0).sqrt();
    [-half_width, half_width]
        .map(|offset| ((x + Z_95 * Z_95 / 2.0 + offset) / (n + Z_95 * Z_95)).clamp(0.0, 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wilson_interval_matches_reference_values() {
        let [low, high] = compute_wilson_interval(StageCounts { reached: 100, passed: 10 });
        assert!((low - 0.0552).abs() < 1e-4 && (high - 0.1744).abs() < 1e-4);
        let [low, high] = compute_wilson_interval(StageCounts { reached: 100, passed: 0 });
        assert!(low < 1e-12 && (high - 0.0370).abs() < 1e-4);
    }
}
