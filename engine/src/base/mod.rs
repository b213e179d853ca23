//! Types that all layers share. This module imports nothing from the rest of the crate.

pub(crate) mod activity;
pub(crate) mod bounds;
pub(crate) mod breakdown;
pub(crate) mod clock;
pub(crate) mod compression;
pub(crate) mod cursor;
pub(crate) mod diagnosis;
pub(crate) mod entry;
pub(crate) mod envelope;
pub(crate) mod error;
pub(crate) mod estimate;
pub(crate) mod events;
pub(crate) mod fences;
pub(crate) mod file_system;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
pub(crate) mod held_locks;
pub mod hooks;
pub(crate) mod key_span;
pub(crate) mod limits;
pub(crate) mod memory_shares;
pub(crate) mod memory_tracker;
pub(crate) mod merge;
#[cfg(feature = "metrics")]
mod metrics;
pub(crate) mod options;
pub(crate) mod process;
pub(crate) mod range_map;
pub(crate) mod stats;
#[cfg(test)]
pub(crate) mod testing;
pub(crate) mod value;
pub(crate) mod value_summary;
pub(crate) mod varint;
pub(crate) mod writer_stats;
