//! Removes the tables that range tombstones cover, without reading them or writing any other.

use crate::version::KeyspaceVersion;
use crate::version::edit::EditOperation;
use crate::version::table_file::TableRef;

/// Returns the operations that remove the wholly deleted tables of `keyspace`, and its range
/// tombstones if they cover nothing else. No compaction step may run before they are committed.
pub(crate) fn remove_deleted_tables(keyspace: &KeyspaceVersion) -> Vec<EditOperation> {
    let Some(tombstones) = &keyspace.range_tombstones else { return Vec::new() };
    let (mut operations, mut are_tombstones_needed) = (Vec::new(), false);
    for run in &keyspace.runs {
        let mut start = 0;
        for tables in run.tables.chunk_by(|a, b| a.is_wholly_deleted() == b.is_wholly_deleted()) {
            if tables[0].is_wholly_deleted() {
                operations.push(EditOperation::SpliceRun {
                    keyspace: keyspace.id,
                    run: run.id,
                    level: run.level,
                    start,
                    removed: tables.len(),
                    tables: Vec::new(),
                });
            } else {
                start += tables.len();
                are_tombstones_needed |= tables.iter().any(TableRef::has_deleted_ranges);
            }
        }
    }
    if !are_tombstones_needed {
        let (keyspace, number) = (keyspace.id, tombstones.number);
        operations.push(EditOperation::RemoveRangeTombstones { keyspace, number });
    }
    operations
}
