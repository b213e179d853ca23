//! Experiments on real stores in temporary directories.

pub mod cache;
pub mod cold;
pub mod counting;
pub mod cpu;
pub mod drift;
mod evictable;
pub mod expiry;
mod fixture;
pub mod keyspaces;
pub mod memory;
mod page_cache;
pub mod policy;
pub mod queues;
pub mod range_deletes;
pub mod range_workload;
pub mod ranges;
pub mod reallocation;
pub mod recovery;
pub mod refresh;
pub mod repeats;
pub mod resize;
pub mod scaling;
pub mod scans;
pub mod skew;
pub mod space;
pub mod split;
pub mod tiered;
pub mod tuned;
pub mod values;
mod words;

pub(crate) use evictable::EvictableStore;
pub use fixture::{LookupStats, Scale, StoreFixture, ingest_runs};
pub use words::WordLists;
