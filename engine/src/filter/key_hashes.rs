//! Reads the keys of a table again, for a filter that was not built as they were written.

use std::ops::Bound;

use tamis_filters::KeyHasher;

use crate::base::cursor::{Cursor, Direction};
use crate::base::error::Result;
use crate::table::TableCursor;
use crate::version::table_file::TableFile;

/// Passes the hashes of all keys of `table`, in key order, to `consume`. A failed read ends them.
pub(super) fn stream_hashes<T>(
    table: &TableFile,
    hasher: KeyHasher,
    consume: impl FnOnce(&mut dyn Iterator<Item = u64>) -> T,
) -> Result<T> {
    let mut cursor = TableCursor::new(table.reader(), Bound::Unbounded, Direction::Forward)?;
    let mut result = Ok(());
    let output = consume(&mut std::iter::from_fn(|| {
        result.as_ref().ok()?;
        let hash = hasher.hash(cursor.entry()?.key);
        result = cursor.advance();
        Some(hash)
    }));
    table.release_pages();
    result.map(|()| output)
}

/// Returns the hashes of all keys of `table`, in key order.
pub(super) fn read_hashes(table: &TableFile, hasher: KeyHasher) -> Result<Vec<u64>> {
    let mut hashes = Vec::with_capacity(table.entry_count() as usize);
    scan_keys(table, &mut |key| hashes.push(hasher.hash(key))).map(|()| hashes)
}

/// Visits all keys of the file, tombstones included, in order.
pub(crate) fn scan_keys(table: &TableFile, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
    let mut cursor = TableCursor::new(table.reader(), Bound::Unbounded, Direction::Forward)?;
    while let Some(entry) = cursor.entry() {
        visit(entry.key);
        cursor.advance()?;
    }
    table.release_pages();
    Ok(())
}
