//! An embedded LSM key-value store with one live filter budget.
//!
//! Every table carries a filter that tells a lookup when the table cannot hold its key. You give
//! the store one number, the memory that all filters may take. It spends those bytes where they
//! avoid the most probes, moves them as the workload shifts, and counts what it saved.
//!
//! ```
//! use tamis::{Db, FilterBudget, Options};
//!
//! # let dir = tempfile::tempdir()?;
//! let db = Db::open(&dir, Options::default().filter_budget(FilterBudget::Bytes(1 << 20)))?;
//! db.put("apple", "red")?;
//! db.put("cherry", "dark red")?;
//! db.flush()?;
//!
//! assert_eq!(db.get("apple")?.as_deref(), Some(&b"red"[..]));
//! assert!(db.get("banana")?.is_none());
//! assert_eq!(db.stats().probes_avoided, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Start at [`Db`] and [`Options`]. [`Stats`] shows where the budget went, and [`hooks`] lets an
//! embedder choose filters, receive events and change entries as they pass.

// From the top layer down. A module imports only from the layers below its own.
mod api;
mod repair;

mod db;

mod compaction;
mod flush;
mod read;
mod write;

mod filter;

mod version;

mod blob;
mod memtable;
mod table;
mod wal;

pub mod fs;

mod base;

#[cfg(fuzzing)]
pub mod fuzzing;

pub use api::{Db, Keyspace, Snapshot, Transaction, TransactionIter};
pub use base::bounds::KeyRange;
pub use base::breakdown::{DiskStats, MemoryStats};
pub use base::compression::Compression;
pub use base::diagnosis::{Finding, FindingKind};
pub use base::error::{Error, Result};
pub use base::hooks;
pub use base::limits::{MAX_BATCH_BYTES, MAX_KEY_BYTES, MAX_VALUE_BYTES};
pub use base::options::{
    Allocation, CompactionStyle, Durability, FilterBudget, KeyspaceOptions, Options, PrefixLength,
    ReadMode,
};
pub use base::stats::{
    Figures, Forecast, KeyspaceStats, RangeFilterStats, RunStats, Stats, TableStats,
};
pub use base::value::Value;
pub use base::writer_stats::{StallCause, StallStats, WriterStats};
pub use db::MAX_KEYSPACE_NAME_BYTES;
pub use read::iter::Iter;
pub use read::iter_adapters::{Keys, WithExpiry};
pub use repair::{Damage, Doubt, Salvage, Verification, salvage, verify};
pub use tamis_filters::{FilterKind, Model, Models};
pub use version::settings::{DEFAULT_KEYSPACE, KeyspaceSettings};
pub use wal::batch::Batch;
