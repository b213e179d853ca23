//! What a table records about its expiring entries and its values in blob files.

use std::collections::BTreeMap;

use super::entry::Entry;
use super::envelope::{NEVER, Payload, Timestamp};
use super::varint;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ValueSummary {
    /// [`NEVER`] if no entry expires.
    pub min_expiry: Timestamp,
    /// For each blob file number, the stored bytes that the entries point to.
    pub blob_references: BTreeMap<u64, u64>,
}

impl Default for ValueSummary {
    fn default() -> Self {
        Self { min_expiry: NEVER, blob_references: BTreeMap::new() }
    }
}

impl ValueSummary {
    #[inline]
    pub fn add_entry(&mut self, entry: Entry) {
        if entry.kind.has_envelope() {
            let envelope = entry.envelope();
            self.min_expiry = self.min_expiry.min(envelope.expiry);
            if let Payload::Blob(pointer) = envelope.payload {
                *self.blob_references.entry(pointer.file_number).or_default() +=
                    u64::from(pointer.stored_bytes);
            }
        }
    }

    /// The stored bytes of all values in blob files.
    pub fn blob_bytes(&self) -> u64 {
        self.blob_references.values().sum()
    }

    pub fn heap_bytes(&self) -> usize {
        // The nodes of a B-tree are at least half full.
        self.blob_references.len() * 2 * size_of::<(u64, u64)>()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        varint::put(out, self.min_expiry);
        varint::put(out, self.blob_references.len() as u64);
        for (&file_number, &stored_bytes) in &self.blob_references {
            varint::put(out, file_number);
            varint::put(out, stored_bytes);
        }
    }

    /// Consumes a summary from the start of `bytes`. Returns `None` if it is malformed.
    pub fn decode(bytes: &mut &[u8]) -> Option<Self> {
        let min_expiry = varint::take(bytes).filter(|&expiry| expiry <= NEVER)?;
        let mut blob_references = BTreeMap::new();
        for _ in 0..varint::take(bytes)? {
            let file_number = varint::take(bytes)?;
            // A blob file is smaller than 4 GiB, so no sum of these overflows.
            let stored_bytes = u32::try_from(varint::take(bytes)?).ok()?;
            blob_references.insert(file_number, stored_bytes.into());
        }
        Some(Self { min_expiry, blob_references })
    }
}
