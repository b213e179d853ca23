//! One hard memory budget for many filters, reallocated as the lookups change.
//!
//! [`FilterManager`] starts no thread and does no I/O. An engine registers the filter of each of
//! its files, looks keys up through the [`FilterHandle`] that it gets back, and calls
//! [`FilterManager::rebalance_filters`] from time to time with a source of the serialized filters.
//!
//! ```
//! use tamis_filters::budget::{FilterManager, FilterRegistration};
//! use tamis_filters::{FilterBuilder, FilterKind, HashKind, KeyHasher, Models, StoredFilter};
//!
//! let keys: [&[u8]; 2] = [b"flour", b"sand"];
//! let blob = FilterBuilder::new(KeyHasher::new(HashKind::Xxh3, 7), FilterKind::Auto).build(&keys);
//! let stored = StoredFilter::parse(&blob, &Models::default())?;
//!
//! let mut manager = FilterManager::new(4096);
//! let handle = manager.register_filter(FilterRegistration::new(1, 0, &stored), []);
//! manager.rebalance_filters(&mut |_| Ok(&blob))?;
//!
//! let search = |key: &[u8]| Ok::<_, std::io::Error>(keys.binary_search(&key).ok());
//! assert_eq!(handle.lookup(b"sand", search)?, Some(1));
//! assert_eq!(handle.lookup(b"gravel", search)?, None);
//! assert_eq!(manager.probe_counts().avoided, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocation;
mod arrivals;
mod counters;
mod false_positive_cache;
mod filter_state;
mod handle;
mod key_ranges;
mod manager;
mod model_benefit;
mod prior_mix;
mod probe;
mod probe_cost;
mod range_cell;
mod range_curve;
mod range_filters;
mod range_inheritance;
mod range_sizing;
mod range_state;
mod range_weights;
mod rebalance;
mod rebuild;
mod report;
mod resize;
mod saved_weights;
mod thread_index;
mod trigger;
mod weight_inheritance;
mod weights;

pub use allocation::Allocation;
pub use counters::CounterGroup;
pub use handle::FilterHandle;
pub use key_ranges::KeyRanges;
pub use manager::{FilterManager, FilterRegistration};
pub use model_benefit::{MIN_MODEL_QUERY_NANOS, ModelUsage, WastedTime, measure_query_nanos};
pub use probe::{FilterCell, PendingProbe, ProbeContext, ProbeCounts, ProbeRecorder};
pub use probe_cost::CACHED_PROBE_NANOS;
pub use range_cell::{RangeCell, ScanOutcome, ScanSampling};
pub use range_filters::RangeFilterBenefit;
pub use range_state::RangeFilterRole;
pub use report::{FilterSnapshot, FilterStats, ModelStats, RangeFilterStats};
pub use resize::{FilterSource, ResizeReport};
pub use saved_weights::{FilterWeights, RegionWeights};
pub use trigger::RebalanceTrigger;
