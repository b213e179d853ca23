//! Size limits of keys, values, batches and the write buffer.

use crate::base::entry::Entry;
use crate::base::error::{Error, Result};

/// The maximum length of a key: 65,535 bytes.
pub const MAX_KEY_BYTES: usize = u16::MAX as usize;
/// The maximum length of a value: 1 GiB.
pub const MAX_VALUE_BYTES: usize = 1 << 30;
/// The maximum of `Batch::size_bytes`: 4 GiB.
pub const MAX_BATCH_BYTES: u64 = 4 << 30;
/// The maximum write buffer size. A memtable's arena holds this plus three batches of
/// [`MAX_BATCH_BYTES`].
pub(crate) const MAX_WRITE_BUFFER_BYTES: u64 = 8 << 30;

/// Returns [`Error::TooLarge`] if the key or the value of `entry` exceeds its limit.
#[inline]
pub(crate) fn check_entry_size(entry: Entry) -> Result<()> {
    check_size("key", entry.key.len() as u64, MAX_KEY_BYTES as u64)?;
    let value_len = entry.value.len() - entry.kind.expiry_bytes();
    check_size("value", value_len as u64, MAX_VALUE_BYTES as u64)
}

/// Returns [`Error::TooLarge`] if `bytes` exceeds `limit`.
#[inline]
pub(crate) fn check_size(what: &'static str, bytes: u64, limit: u64) -> Result<()> {
    if bytes > limit { Err(Error::TooLarge { what, bytes, limit }) } else { Ok(()) }
}
