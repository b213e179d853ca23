//! The summary of a store that `stats` and the commands that modify a store print.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use tamis::{Db, Stats};

use super::compute_bits_per_key;
use crate::display::{format_number, format_quantity, format_size};
use crate::progress;

/// The counts and sizes of a store. The field names are part of the `--json` output.
#[derive(Serialize)]
pub struct StoreSummary {
    entries: u64,
    runs: u64,
    tables: u64,
    pub learned_tables: u64,
    table_bytes: u64,
    disk_bytes: u64,
    reclaimable_bytes: u64,
    filter_bytes: u64,
    filter_budget_bytes: u64,
}

impl StoreSummary {
    /// Aggregates `stats` over all runs and tables.
    pub fn from_stats(stats: &Stats) -> Self {
        let tables = || stats.runs.iter().flat_map(|run| &run.tables);
        Self {
            entries: stats.entries,
            runs: stats.runs.len() as u64,
            tables: tables().count() as u64,
            learned_tables: tables().filter(|t| t.kind.is_some_and(|kind| kind.has_model())).count()
                as u64,
            table_bytes: stats.table_bytes,
            disk_bytes: stats.disk_bytes,
            reclaimable_bytes: stats.reclaimable_bytes,
            filter_bytes: stats.filter_bytes,
            filter_budget_bytes: stats.filter_budget_bytes,
        }
    }

    /// Waits for the background work, so that the next command finds the store as described.
    pub fn settle_and_close(db: Db) -> Result<Self> {
        progress::run_with_spinner("Waiting for background work", || db.settle_for_reads())?;
        let summary = Self::from_stats(&db.stats());
        // Closing rewrites the manifest and the weights.
        db.clone().close()?;
        Ok(Self { disk_bytes: db.stats().disk_bytes, ..summary })
    }
}

impl fmt::Display for StoreSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "The store has {} in {} and {}, {} on disk.",
            format_quantity(self.entries, "entry"),
            format_quantity(self.runs, "run"),
            format_quantity(self.tables, "table"),
            format_size(self.disk_bytes),
        )?;
        if self.reclaimable_bytes > 0 {
            let size = format_size(self.reclaimable_bytes);
            writeln!(f, "About {size} of that is deleted, overwritten or expired entries.")?;
        }
        write!(
            f,
            "Filters use {} of a budget of {}: {} bits per key.",
            format_size(self.filter_bytes),
            format_size(self.filter_budget_bytes),
            format_number(compute_bits_per_key(self.filter_bytes, self.entries)),
        )
    }
}
