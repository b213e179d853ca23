//! Bloom, resizable ribbon and learned filters for storage engines.
//!
//! A [`FilterBuilder`] turns keys into a blob. [`StoredFilter`] parses the blob, its [`FilterLayout`]
//! chooses a [`FilterSize`] for a number of bytes, and that loads a [`Filter`] to query.
//! [`budget::FilterManager`] shares one budget among many filters. [`range`] has filters for ranges of keys.

#[cfg(test)]
extern crate self as tamis_filters;

#[cfg(test)]
#[path = "../tests/composite/fixtures.rs"]
#[allow(dead_code, reason = "the integration tests use the rest")]
mod fixtures;

mod blob;
mod blocked_bloom;
mod bloom;
pub mod budget;
mod builder;
mod error;
mod filter;
mod hash;
pub mod key;
mod key_window;
mod kind;
mod layout;
mod model;
mod probe_counters;
pub mod range;
mod ribbon;
mod router;
mod simd;
mod sizing;
mod stage;
mod train;

pub use blob::{BlobReader, FilterOutline, LoadError, StoredFilter};
pub use blocked_bloom::LiveBloom;
pub use builder::FilterBuilder;
pub use error::{Error, Result};
pub use filter::{Filter, ProbeResult};
pub use hash::{HashKind, KeyHasher};
pub use kind::{FilterKind, UnknownKind};
pub use layout::{CellKind, FilterLayout};
pub use model::{HistogramModel, Model, Models, NgramModel, TokenModel};
pub use probe_counters::{ProbeCounters, StageCounts};
pub use simd::prefetch;
pub use sizing::FilterSize;
pub use stage::{Stage, StageHeader, StageKind, StageShape, StoredStage, build_stage};

pub use train::{MIN_ABSENT_SAMPLE, Trained, Tuning};
