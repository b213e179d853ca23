//! Result types of the learned filter experiment.

use serde::Serialize;
use tamis_filters::FilterKind;

use super::Settings;
use crate::advise::ScoreChart;

/// Results for the base case, and sweeps of one setting at a time.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The case.
    pub settings: Settings,
    /// The classic, learned, sandwich and partitioned filters, in that order.
    pub filters: Vec<Outcome>,
    /// The model's scores in the first dataset, with the partitioned filter's cuts.
    pub scores: Option<ScoreChart>,
    /// One sweep for each [`SweepVariable`].
    pub sweeps: Vec<Sweep>,
}

/// The filters at each value of one setting.
#[derive(Clone, Debug, Serialize)]
pub struct Sweep {
    /// The setting that changes.
    pub variable: SweepVariable,
    /// In order of value.
    pub points: Vec<Point>,
}

/// The setting that a sweep varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SweepVariable {
    /// The threshold.
    Threshold,
    /// The fraction of lookalikes, both in the sample and in the queries.
    Lookalikes,
    /// The bits charged for the model. Its scores do not depend on them.
    ModelBits,
    /// The budget.
    BitsPerKey,
    /// The fraction of lookalikes in the queries, after the filters were sized for the case's.
    Shift,
}

/// One value of a sweep.
#[derive(Clone, Debug, Serialize)]
pub struct Point {
    /// The value of the variable.
    pub value: f64,
    /// As in [`Report::filters`].
    pub filters: Vec<Outcome>,
}

/// One kind of filter over all seeds. Counts are sums, and sizes are means.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// The kind.
    pub kind: FilterKind,
    /// The bits of the front.
    pub front_bits: f64,
    /// The bits of the model.
    pub model_bits: f64,
    /// The bits behind the model: the backup, or all regions. All of a classic filter.
    pub backup_bits: f64,
    /// Headers and tables, which are not charged to the budget.
    pub header_bits: f64,
    /// The keys that score below the threshold, for the kinds that have one.
    pub backup_keys: Option<f64>,
    /// Number of absent keys queried.
    pub absent_queries: u64,
    /// Absent keys that the filter accepted.
    pub false_positives: u64,
    /// Stored keys that the filter rejected. All stored keys are queried.
    pub false_negatives: u64,
    /// `false_positives / absent_queries`.
    pub false_positive_rate: f64,
    /// The standard error of that rate, from its spread over the seeds. `None` with one seed.
    pub standard_error: Option<f64>,
    /// The fraction of absent keys that pass the front.
    pub front_rate: Option<f64>,
    /// Fraction of the keys past the front that the model accepts.
    pub accept_rate: Option<f64>,
    /// Fraction of the keys rejected by the model that pass the backup.
    pub backup_rate: Option<f64>,
}
