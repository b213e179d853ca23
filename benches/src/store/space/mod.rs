//! Disk use after deletes and under overwrites, with no call but the writes.

pub mod deletes;
pub mod overwrites;

use std::ops::Range;
use std::path::Path;

use tamis::{Batch, Db};

use crate::Result;

const KEY_BYTES: usize = 16;
const BATCH_KEYS: u64 = 1000;

/// Distinct indexes give distinct keys, in pseudorandom order.
fn create_key(index: u64) -> [u8; KEY_BYTES] {
    let scrambled = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (u128::from(scrambled) << 64 | u128::from(index)).to_be_bytes()
}

/// Puts `value`, or with `None` deletes, the key that `map_index` gives for each of `indexes`.
fn write_keys(
    db: &Db,
    indexes: Range<u64>,
    mut map_index: impl FnMut(u64) -> u64,
    value: Option<&[u8]>,
) -> Result<()> {
    for start in indexes.clone().step_by(BATCH_KEYS as usize) {
        let mut batch = Batch::new();
        for index in start..indexes.end.min(start + BATCH_KEYS) {
            let key = create_key(map_index(index));
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        db.write(batch)?;
    }
    Ok(())
}

/// The length of all files in `directory`. Unlike `Db::stats` it has no effect on the store.
fn sum_file_bytes(directory: &Path) -> Result<u64> {
    let lengths =
        directory.read_dir()?.filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len()));
    Ok(lengths.sum())
}
