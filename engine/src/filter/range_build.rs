//! Builds the range filter of one table from its keys.

use std::ops::Bound;

use tamis_filters::range::{RangeDesign, RangeFilterBuilder};

use super::build::BuildTarget;
use super::filter_set::{FilterSet, get_covering_tables};
use super::range_file::RangeFilterFile;
use super::range_schedule::get_required_design;
use super::service::FilterService;
use crate::base::cursor::{Cursor, Direction};
use crate::base::error::{Error, Result};

use crate::table::TableCursor;
use crate::version::table_file::TableFile;

/// The builder's memory is compared with its reservation after this many keys.
const KEYS_PER_MEMORY_CHECK: u64 = 1024;

impl FilterService {
    /// Builds the range filter of a new table, if its keyspace requires one or the tables that cover its
    /// keys have one. It is left out if the memory limit has no room beyond `reserved_bytes`.
    pub(super) fn build_inherited_range_filter(
        &self,
        target: BuildTarget,
        reserved_bytes: u64,
    ) -> Result<Option<RangeFilterFile>> {
        let design = self.set.lock().find_range_design(target);
        match design.map(|design| self.build_range_filter(target.file, &design, reserved_bytes)) {
            Some(Err(error @ Error::InvalidArgument(_))) => {
                tracing::warn!(%error);
                Ok(None)
            }
            result => result.transpose(),
        }
    }

    /// Reads the table's keys and writes its range filter. The caller has reserved `reserved_bytes` of
    /// the memory limit. Fails with [`Error::InvalidArgument`] if the rest does not fit.
    pub(super) fn build_range_filter(
        &self,
        table: &TableFile,
        design: &RangeDesign,
        mut reserved_bytes: u64,
    ) -> Result<RangeFilterFile> {
        let mut builder = RangeFilterBuilder::new(self.files.hasher, design).salt(table.number);
        let mut cursor = TableCursor::new(table.reader(), Bound::Unbounded, Direction::Forward)?;
        let (mut reservations, mut key_count) = (Vec::new(), 0u64);
        while let Some(entry) = cursor.entry() {
            builder.add_key(entry.key);
            cursor.advance()?;
            key_count += 1;
            let is_checked = key_count.is_multiple_of(KEYS_PER_MEMORY_CHECK) || cursor.has_ended();
            if is_checked && builder.memory_bytes() > reserved_bytes {
                // Each reservation resizes filters, so it anticipates as many keys again.
                let growth = (table.entry_count() as f64 / key_count as f64).clamp(1.0, 2.0);
                let bytes = (builder.memory_bytes() as f64 * growth) as u64 - reserved_bytes;
                reservations.extend(self.reserve_memory_for("building a range filter", bytes)?);
                reserved_bytes += bytes;
            }
        }
        table.release_pages();
        let blob = self.files.check_build(table, builder.finish())?;
        self.files.store_range_blob(table, blob, !self.is_read_only)
    }
}

impl FilterSet {
    /// Returns the required design, or else that of a table which covers the keys of `file`, from the run
    /// that is nearest in size to its own. The size decides how many scans are beside a run's own keys.
    fn find_range_design(
        &self,
        BuildTarget { keyspace, file, run_entry_count, .. }: BuildTarget,
    ) -> Option<RangeDesign> {
        if let Some(design) = get_required_design(&keyspace.settings) {
            return Some(design);
        }
        self.registry.keyspaces.get(&keyspace.id).filter(|state| state.has_had_range_filter)?;
        let runs = &self.version().keyspaces.get(keyspace.id)?.runs;
        let designs = runs.iter().flat_map(|run| {
            let distance = (run.entry_count as f64 / run_entry_count as f64).ln().abs();
            let tables = get_covering_tables(run, file).iter();
            tables.filter_map(move |table| {
                let filter = self.registry.tables.get(&table.file.number)?.range_filter.as_ref()?;
                Some((distance, filter.design()))
            })
        });
        designs.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, design)| design.clone())
    }
}
