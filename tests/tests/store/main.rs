//! Black-box tests of the store's guarantees. `docs/durability.md` describes each module.
//!
//! With `TAMIS_FULL=1` in the environment the tests run at full size.
#![allow(clippy::unwrap_used, reason = "a panic in a helper fails the test")]

mod commit_cost;
mod compaction_filters;
mod concurrency;
mod corruption;
mod counters;
mod crash;
mod deferred_merges;
mod directory_handle;
mod disk_usage;
mod edge_cases;
mod expiry;
mod fault;
mod fixtures;
mod fork;
mod format_upgrade;
mod full_disk;
mod group_commit;
mod ingestion;
mod kill;
mod large_values;
mod limits;
mod log_boundaries;
mod manifest_log;
mod memory_limit;
mod model;
mod opening;
mod pipeline;
mod platform;
mod queues;
mod races;
mod range_deletes;
mod range_filter_faults;
mod range_filters;
mod read_modes;
mod reclaim;
mod refresh;
mod regressions;
mod salvage_order;
mod soak;
mod stalls;
mod statistics;
mod streamed_filters;
mod support;
mod table_slices;
mod thread_locals;
mod usage;
mod validation;
