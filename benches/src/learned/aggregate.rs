//! Aggregates the trials of one filter kind.

use tamis_filters::{FilterKind, ProbeCounters};

use super::Outcome;
use super::dataset::Key;
use super::trial::{SizeBreakdown, Trial};

#[derive(Default)]
pub(super) struct TrialAggregator {
    pub kind: FilterKind,
    counters: ProbeCounters,
    rates: Vec<f64>,
    breakdowns: Vec<SizeBreakdown>,
    backup_keys: u64,
    false_negatives: u64,
}

impl TrialAggregator {
    pub fn new(kind: FilterKind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn record_trial(&mut self, trial: &Trial, queries: &[Key]) {
        let before = self.counters.overall().passed;
        trial.query(queries, &mut self.counters);
        self.rates.push((self.counters.overall().passed - before) as f64 / queries.len() as f64);
        self.breakdowns.push(trial.breakdown);
        self.backup_keys += trial.layout.cell_keys().next().unwrap_or(0);
        self.false_negatives += trial.false_negatives;
    }

    pub fn to_outcome(&self) -> Outcome {
        let seeds = self.rates.len() as f64;
        let bits = |part: fn(&SizeBreakdown) -> u64| {
            8.0 * self.breakdowns.iter().map(part).sum::<u64>() as f64 / seeds
        };
        let overall = self.counters.overall();
        let mean = overall.rate().unwrap_or(0.0);
        let sum_of_squares: f64 = self.rates.iter().map(|rate| (rate - mean).powi(2)).sum();
        let has_threshold = matches!(self.kind, FilterKind::Learned | FilterKind::Sandwich);
        let has_front = matches!(self.kind, FilterKind::Sandwich | FilterKind::Partitioned);
        Outcome {
            kind: self.kind,
            front_bits: bits(|breakdown| breakdown.front),
            model_bits: bits(|breakdown| breakdown.model),
            backup_bits: bits(|breakdown| breakdown.regions),
            header_bits: bits(|breakdown| breakdown.headers),
            backup_keys: has_threshold.then(|| self.backup_keys as f64 / seeds),
            absent_queries: overall.reached,
            false_positives: overall.passed,
            false_negatives: self.false_negatives,
            false_positive_rate: mean,
            standard_error: (seeds > 1.0).then(|| (sum_of_squares / (seeds - 1.0) / seeds).sqrt()),
            front_rate: self.counters.front().rate().filter(|_| has_front),
            accept_rate: self.counters.routed_to(1).rate().filter(|_| has_threshold),
            backup_rate: self.counters.cell(0).rate().filter(|_| has_threshold),
        }
    }
}
