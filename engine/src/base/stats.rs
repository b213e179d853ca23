//! The statistics that a store reports.

use std::ops::Deref;
use std::path::PathBuf;

use serde::Serialize;
use tamis_filters::FilterKind;

use super::breakdown::{DiskStats, MemoryStats};
use super::compression::Compression;
use super::options::{Allocation, CompactionStyle, FilterBudget};
use super::writer_stats::WriterStats;

/// The state of a store at one point in time. Counters start from 0 when it is opened.
///
/// For every table whose key range covers a key, up to the first that has an entry for it, a lookup
/// ends as exactly one of avoided, wasted and useful.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// The store's directory, for the commands of [`Self::diagnose`].
    #[serde(skip)]
    pub path: PathBuf,
    /// The keys that were looked up.
    pub lookups: u64,
    /// Tables that a filter ruled out.
    pub probes_avoided: u64,
    /// Tables that were searched and had no entry.
    pub probes_wasted: u64,
    /// Tables that were searched and had a value or a tombstone.
    pub probes_useful: u64,
    /// Those of `probes_avoided` that were hits in the false-positive cache.
    pub probes_remembered: u64,
    /// Runs that a range filter ruled out of a scan.
    pub scan_probes_avoided: u64,
    /// Runs that a scan searched and found empty within its bounds.
    pub scan_probes_wasted: u64,
    /// Runs in which a scan found an entry.
    pub scan_probes_useful: u64,
    /// Deleted or expired keys that scans stepped over one by one, counted when an iterator is dropped.
    pub scan_keys_skipped: u64,
    /// The memory that all filters take. It is never above `filter_budget_bytes`.
    pub filter_bytes: u64,
    /// The memory that they may take.
    pub filter_budget_bytes: u64,
    /// The part of `filter_bytes` that caches false positives.
    pub remembered_bytes: u64,
    /// The entries in all tables, with tombstones and overwritten values.
    pub entries: u64,
    /// The part of `entries` that are tombstones.
    pub tombstone_count: u64,
    /// The size of all table files.
    pub table_bytes: u64,
    /// The size of the values in all blob files, with those that are garbage.
    pub blob_bytes: u64,
    /// The size of every file in the store's directory: tables, blob files, filters, logs and metadata.
    pub disk_bytes: u64,
    /// `disk_bytes` by kind of file.
    pub disk: DiskStats,
    /// The part of `disk_bytes` that deleted, overwritten and expired entries take, estimated from a
    /// sample of each table. The first call after a table is written or opened reads that sample.
    pub reclaimable_bytes: u64,
    /// The size of the runs that are due to be merged once writes pause.
    pub pending_compaction_bytes: u64,
    /// What has been written to logs, tables, blob files and filter files.
    pub bytes_written: u64,
    /// All the memory that [`Options::memory_limit_bytes`](crate::Options::memory_limit_bytes) covers.
    /// The part for metadata and running jobs is an estimate.
    pub memory_bytes: u64,
    /// `memory_bytes` by part.
    pub memory: MemoryStats,
    /// The limit in force.
    pub memory_limit_bytes: Option<u64>,
    /// The memory of the write buffers.
    pub memtable_bytes: u64,
    /// The memory of the tables' indexes.
    pub index_bytes: u64,
    /// The memory of the samples of absent keys and empty scans.
    pub sample_bytes: u64,
    /// The budget as it was set.
    pub filter_budget: FilterBudget,
    /// The kind of filter that is built unless a policy chooses.
    pub filter_kind: FilterKind,
    /// How the budget is divided.
    pub allocation: Allocation,
    /// When runs are compacted.
    pub compaction: CompactionStyle,
    /// Whether writes fail with [`Error::Halted`](crate::Error::Halted) until the store is reopened.
    pub is_halted: bool,
    /// The time for which at least one write was waiting for a flush or for compaction.
    pub write_stall_micros: u64,
    /// The syncs of the write-ahead log. Concurrent writes share one.
    pub sync_count: u64,
    /// The transactions that failed with [`Error::Conflict`](crate::Error::Conflict).
    pub conflict_count: u64,
    /// The open snapshots and transactions of this `Db`.
    pub snapshot_count: u64,
    /// This process, or in a read-only store the writer if it has left a report. While that writer
    /// runs, `is_halted`, `write_stall_micros`, `sync_count` and `conflict_count` are its own.
    pub writer: Option<WriterStats>,
    /// Whether keys are hashed with SipHash.
    pub keyed_hash: bool,
    /// What this budget and others would waste.
    pub forecast: Forecast,
    /// In the order of their creation.
    pub keyspaces: Vec<KeyspaceStats>,
    /// Keyspace by keyspace, newest first.
    pub runs: Vec<RunStats>,
}

/// Predicted wasted probes per 1,000 absent lookups, under the current weights.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct Forecast {
    /// With half of the budget.
    pub half_budget: f64,
    /// With the filters as they are.
    pub current: f64,
    /// With twice the budget.
    pub twice_budget: f64,
}

/// One keyspace.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct KeyspaceStats {
    /// Its name.
    pub name: String,
    /// The entries in its tables.
    pub entries: u64,
    /// The part of `entries` that are tombstones.
    pub tombstone_count: u64,
    /// The number of its runs.
    pub run_count: usize,
    /// The size of its tables, blob files and filter files.
    pub disk_bytes: u64,
    /// Its part of [`Stats::reclaimable_bytes`].
    pub reclaimable_bytes: u64,
    /// Its part of [`Stats::pending_compaction_bytes`].
    pub pending_compaction_bytes: u64,
    /// The memory of its filters.
    pub filter_bytes: u64,
    /// The part of `filter_bytes` that is range filters.
    pub prefix_filter_bytes: u64,
    /// The prefix length of its range filters, whether set or chosen. `None` unless they hold only prefixes.
    pub prefix_length: Option<usize>,
    /// How its new tables are compressed.
    pub compression: Compression,
    /// The default time to live of its writes, in milliseconds.
    pub ttl_millis: Option<u64>,
}

/// One run. It dereferences to its [`Figures`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct RunStats {
    /// The name of its keyspace.
    pub keyspace: String,
    /// 0 for the output of a flush; one more for each fourfold in the size of a compacted run.
    pub level: u32,
    /// Of all its tables together.
    #[serde(flatten)]
    pub figures: Figures,
    /// In key order.
    pub tables: Vec<TableStats>,
}

/// One table. It dereferences to its [`Figures`].
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct TableStats {
    /// The number in its file name.
    pub number: u64,
    /// Its smallest key.
    pub first_key: Vec<u8>,
    /// Its largest key.
    pub last_key: Vec<u8>,
    /// The kind of its filter as built, so never `Auto`. `None` until a lost one is rebuilt.
    pub kind: Option<FilterKind>,
    /// What one probe of it costs in its weight, where a probe of a cached table costs 1.
    pub probe_cost: f64,
    /// `None` if it has no range filter.
    pub range_filter: Option<RangeFilterStats>,
    /// Its sizes, rates and counts.
    #[serde(flatten)]
    pub figures: Figures,
}

/// The range filter of one table. Its memory is [`Figures::prefix_filter_bytes`].
#[derive(Debug, Clone, Copy, Serialize)]
#[non_exhaustive]
pub struct RangeFilterStats {
    /// The memory that it would take with all planes, which is about the size of its file.
    pub max_bytes: u64,
    /// The length of its prefixes, if it holds only prefixes.
    pub prefix_length: Option<usize>,
    /// Empty scans times probe cost, in the unit of [`Figures::weight`].
    pub weight: f64,
    /// The share of empty scans that is expected to pass it at its current size.
    pub predicted_rate: f64,
}

/// The sizes, rates and counts of a table or a run.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// Values and tombstones.
    pub entries: u64,
    /// The size on disk, without the filter files.
    pub table_bytes: u64,
    /// The memory of the filters.
    pub filter_bytes: u64,
    /// The part of `filter_bytes` that is models.
    pub model_bytes: u64,
    /// The part of `filter_bytes` that is range filters.
    pub prefix_filter_bytes: u64,
    /// `filter_bytes` in bits for each entry.
    pub bits_per_key: f64,
    /// Absent arrivals times probe cost. Under Monkey each run weighs 1.
    pub weight: f64,
    /// The false-positive rate to expect under the current weights.
    pub predicted_rate: f64,
    /// `wasted / (wasted + avoided)`, once an absent key has arrived.
    pub measured_rate: Option<f64>,
    /// As in [`Stats`], since the table was written.
    pub probes_avoided: u64,
    /// As in [`Stats`], since the table was written.
    pub probes_wasted: u64,
    /// As in [`Stats`], since the table was written.
    pub probes_useful: u64,
}

impl Figures {
    /// The figures of several tables together, with the ratios that follow from them.
    pub(crate) fn sum<'a>(parts: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let sum = |field: fn(&Self) -> u64| parts.clone().map(field).sum::<u64>();
        let weight: f64 = parts.clone().map(|part| part.weight).sum();
        let waste: f64 = parts.clone().map(|part| part.weight * part.predicted_rate).sum();
        let (entries, filter_bytes) = (sum(|part| part.entries), sum(|part| part.filter_bytes));
        let (avoided, wasted) = (sum(|part| part.probes_avoided), sum(|part| part.probes_wasted));
        Self {
            entries,
            table_bytes: sum(|part| part.table_bytes),
            filter_bytes,
            model_bytes: sum(|part| part.model_bytes),
            prefix_filter_bytes: sum(|part| part.prefix_filter_bytes),
            bits_per_key: 8.0 * filter_bytes as f64 / entries.max(1) as f64,
            weight,
            predicted_rate: if weight > 0.0 { waste / weight } else { 1.0 },
            measured_rate: (avoided + wasted > 0)
                .then(|| wasted as f64 / (avoided + wasted) as f64),
            probes_avoided: avoided,
            probes_wasted: wasted,
            probes_useful: sum(|part| part.probes_useful),
        }
    }
}

impl Deref for RunStats {
    type Target = Figures;

    fn deref(&self) -> &Figures {
        &self.figures
    }
}

impl Deref for TableStats {
    type Target = Figures;

    fn deref(&self) -> &Figures {
        &self.figures
    }
}
