//! Byte-level mutations for the fuzz targets.

/// A splice: its offset, the number of bytes to remove there, and the bytes to insert.
pub type Edit<'a> = (u16, u8, &'a [u8]);

/// Applies an edit to `bytes`, with its offset taken modulo `bytes.len() + 1`.
pub fn apply(bytes: &mut Vec<u8>, (offset, removed_bytes, inserted): Edit) {
    let start = usize::from(offset) % (bytes.len() + 1);
    let end = bytes.len().min(start + usize::from(removed_bytes));
    bytes.splice(start..end, inserted.iter().copied());
}
