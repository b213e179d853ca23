//! A sample of a table's entries, each chosen with a probability proportional to its size.
//!
//! The share of the sample that is garbage therefore estimates a share of bytes, even if a few large
//! values are deleted among many small ones.

use std::ops::Bound;

use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::{Entry, LookupResult};
use crate::base::envelope::Timestamp;
use crate::base::error::Result;
use crate::table::TableCursor;
use crate::version::table_file::TableFile;

/// An entry's tag and offset in its block.
const ENTRY_OVERHEAD_BYTES: u64 = 3;

pub(super) struct SampledEntry {
    pub key: Box<[u8]>,
    /// The bytes of the table and of its blob files that the entry represents.
    pub weight_bytes: u64,
    pub is_tombstone: bool,
    pub expiry: Timestamp,
    /// Whether a newer run has had an entry for the key. That never stops being true.
    pub is_shadowed: bool,
}

/// In key order.
#[derive(Default)]
pub(super) struct TableSample(pub Vec<SampledEntry>);

impl SampledEntry {
    fn new(entry: Entry, weight_bytes: u64) -> Self {
        let (key, is_tombstone, expiry) = (entry.key.into(), entry.is_tombstone(), entry.expiry());
        Self { key, weight_bytes, is_tombstone, expiry, is_shadowed: false }
    }
}

/// Chooses one of the entries that it is offered, with a probability proportional to their sizes.
#[derive(Default)]
struct Reservoir {
    chosen: Option<SampledEntry>,
    total_bytes: u64,
}

impl Reservoir {
    fn offer_entry(&mut self, entry: Entry, bytes: u64, seed: u64) {
        self.total_bytes += bytes;
        if bytes > 0 && generate_random(self.total_bytes, seed) % self.total_bytes < bytes {
            self.chosen = Some(SampledEntry::new(entry, 0));
        }
    }

    /// Returns the chosen entry, which represents `weight_bytes`.
    fn finish(self, weight_bytes: u64) -> Option<SampledEntry> {
        self.chosen.map(|entry| SampledEntry { weight_bytes, ..entry })
    }
}

/// Positions are pseudorandom, so that periodic deletes do not alias with them.
fn generate_random(index: u64, seed: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(&index.to_le_bytes(), seed)
}

/// Returns about `count` entries by their bytes in blob files. It reads the whole table.
fn scan_blob_pointers(file: &TableFile, count: u64) -> Result<Vec<SampledEntry>> {
    let stratum_bytes = file.value_summary().blob_bytes().div_ceil(count);
    let mut cursor = TableCursor::new(file.reader(), Bound::Unbounded, Direction::Forward)?;
    let (mut entries, mut reservoir) = (Vec::new(), Reservoir::default());
    while let Some(entry) = cursor.entry() {
        reservoir.offer_entry(entry, entry.blob_bytes(), file.number + entries.len() as u64);
        cursor.advance()?;
        if let total_bytes = reservoir.total_bytes
            && (total_bytes >= stratum_bytes || cursor.entry().is_none())
        {
            entries.extend(std::mem::take(&mut reservoir).finish(total_bytes));
        }
    }
    file.release_pages();
    Ok(entries)
}

impl TableSample {
    /// Reads `count` blocks of `file`, and chooses from each by bytes in the table and in blob files.
    pub fn collect(file: &TableFile, count: u64) -> Result<Self> {
        let (data_bytes, blob_bytes) = (file.data_bytes(), file.value_summary().blob_bytes());
        let count = count.min(data_bytes);
        let (mut entries, mut pointers) = (Vec::new(), Vec::new());
        for index in 0..count {
            let (seed, stratum_bytes) = (generate_random(index, file.number), data_bytes / count);
            let (mut inline, mut separated) = (Reservoir::default(), Reservoir::default());
            file.visit_entries_at(index * data_bytes / count + seed % stratum_bytes, |entry| {
                let bytes = (entry.key.len() + entry.value.len()) as u64 + ENTRY_OVERHEAD_BYTES;
                inline.offer_entry(entry, bytes, seed);
                separated.offer_entry(entry, entry.blob_bytes(), seed);
            })?;
            entries.extend(inline.finish(stratum_bytes));
            let separated_bytes = separated.total_bytes;
            pointers.extend(separated.finish(separated_bytes));
        }
        // A few pointers among many small entries can account for most of the bytes.
        if blob_bytes * 8 > data_bytes && (pointers.len() as u64) < count / 2 {
            pointers = scan_blob_pointers(file, count)?;
        }
        let sampled_bytes: u64 = pointers.iter().map(|entry| entry.weight_bytes).sum();
        for entry in &mut pointers {
            entry.weight_bytes =
                (entry.weight_bytes as f64 * blob_bytes as f64 / sampled_bytes as f64) as u64;
        }
        entries.append(&mut pointers);
        entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        entries.dedup_by(|next, kept| {
            let is_duplicate = next.key == kept.key;
            kept.weight_bytes += if is_duplicate { next.weight_bytes } else { 0 };
            is_duplicate
        });
        entries.shrink_to_fit();
        Ok(Self(entries))
    }

    /// Marks the entries from `min_key` on that the newer table `file` has a key for. A key that
    /// cannot be read counts as absent.
    pub fn mark_shadowed(&mut self, file: &TableFile, min_key: &[u8]) {
        let start = self.0.partition_point(|entry| *entry.key < *min_key);
        let entries = self.0[start..].iter_mut().take_while(|entry| *entry.key <= *file.last_key());
        for entry in entries.filter(|entry| !entry.is_shadowed) {
            entry.is_shadowed =
                file.get(&entry.key).is_ok_and(|result| result != LookupResult::NotFound);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        let key_bytes: usize = self.0.iter().map(|entry| entry.key.len()).sum();
        key_bytes + self.0.capacity() * size_of::<SampledEntry>()
    }
}
