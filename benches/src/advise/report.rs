//! Result types of `advise`.

use serde::Serialize;
use tamis_filters::{FilterKind, StageCounts};

use super::ScoreChart;

/// Every kind of filter at one budget, and which to use.
#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    /// The kind to use: the one that `auto` built.
    pub recommended: FilterKind,
    /// The rationale, in a few sentences.
    pub recommendation: String,
    /// The time of a wasted probe above which the `partitioned` filter makes a lookup faster than a
    /// ribbon does. `None` unless that filter is the recommended one.
    pub break_even_probe_nanos: Option<f64>,
    /// Distinct stored keys.
    pub keys: u64,
    /// The budget of each filter.
    pub budget_bytes: u64,
    /// Number of absent keys in the input, including stored keys and duplicates.
    pub absent_given: u64,
    /// Input absent keys that are stored keys.
    pub absent_stored: u64,
    /// Input absent keys that are duplicates.
    pub absent_repeated: u64,
    /// Distinct absent keys offered for training. The rest were held out.
    pub absent_trained: u64,
    /// One report for each kind.
    pub filters: Vec<FilterReport>,
    /// The scores of the best model. `None` if there were too few absent keys to train one.
    pub scores: Option<ScoreChart>,
    /// Total elapsed time.
    pub seconds: f64,
}

/// One filter, measured on the held-out absent keys.
#[derive(Clone, Debug, Serialize)]
pub struct FilterReport {
    /// The requested kind.
    pub kind: FilterKind,
    /// The kind that the builder produced.
    pub built: FilterKind,
    /// The name of its model.
    pub model: Option<String>,
    /// All resident bytes: the sum of the next four.
    pub bytes: u64,
    /// Bytes of the front filter.
    pub front_bytes: u64,
    /// Bytes of the model.
    pub model_bytes: u64,
    /// Bytes of the cuts and the stage table.
    pub routing_bytes: u64,
    /// Bytes of all region stages.
    pub region_bytes: u64,
    /// Number of held-out absent keys, each queried once.
    pub absent_queries: u64,
    /// Held-out absent keys that the filter accepted.
    pub false_positives: u64,
    /// Stored keys that the filter rejected. All stored keys are queried.
    pub false_negatives: u64,
    /// `false_positives / absent_queries`.
    pub false_positive_rate: f64,
    /// 95% Wilson interval of `false_positive_rate`.
    pub confidence_interval: [f64; 2],
    /// The rate that the sizing predicts from the training sample.
    pub predicted_rate: f64,
    /// The rate if every query fell in the least protected region.
    pub worst_region_rate: f64,
    /// The time of one absent query, hashing included.
    pub query_nanos: f64,
    /// The time of the build. Those of `auto` and `partitioned` include training; the other
    /// learned kinds are given that model.
    pub build_seconds: f64,
    /// Counts of held-out keys at the front filter.
    pub front: StageCounts,
    /// The score regions from the lowest up. Empty without a model.
    pub regions: Vec<RegionReport>,
}

/// One score region of a learned filter.
#[derive(Clone, Debug, Serialize)]
pub struct RegionReport {
    /// Minimum score of the region. `None` for the first region.
    pub from_score: Option<i32>,
    /// Number of stored keys in the region.
    pub keys: u64,
    /// Size of the region's stage.
    pub bytes: u64,
    /// The rate for an absent key of this region, front included.
    pub false_positive_rate: f64,
    /// Counts of held-out keys at the region's stage.
    pub stage: StageCounts,
}
