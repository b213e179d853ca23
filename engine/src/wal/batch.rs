//! An atomic group of writes, stored in the encoding of the write-ahead log.

use smallvec::SmallVec;

use crate::base::bounds::KeyRange;
use crate::base::entry::{Entry, EntryKind};
use crate::base::error::{Error, Result};
use crate::base::key_span::encode_bounds;
use crate::base::limits::{
    MAX_BATCH_BYTES, MAX_KEY_BYTES, MAX_VALUE_BYTES, check_entry_size, check_size,
};
use crate::base::options::Durability;
use crate::base::varint;

/// Placeholder for the id of the keyspace whose handle writes the batch.
pub(crate) const IMPLICIT_KEYSPACE_ID: u32 = u32::MAX;

/// Upper bound on the header and padding of a memtable record, so that a batch within
/// [`MAX_BATCH_BYTES`] fits in a memtable.
const OPERATION_OVERHEAD_BYTES: u64 = 32;
/// The same for a range tombstone, which is in one map for each level of a memtable's index of them.
const RANGE_TOMBSTONE_OVERHEAD_BYTES: u64 = 1024;
/// The maximum encoded size of an operation's three varints.
const MAX_OPERATION_HEADER_BYTES: usize = 3 + 5 + 5;

// The first varint of an operation is `kind_code << KIND_SHIFT | key.len() << FLAG_BITS | flags`.
// `kind_code` is 0 for a plain value and for a tombstone.
const HAS_VALUE: u64 = 1;
const HAS_KEYSPACE: u64 = 2;
const FLAG_BITS: u32 = 2;
const KIND_SHIFT: u32 = FLAG_BITS + u16::BITS;

/// Puts and deletes that are applied atomically. If two have the same key, the later one takes
/// precedence.
///
/// Adding an operation never fails. If a key, a value or the batch exceeds its size limit, writing
/// the batch returns an error and applies nothing.
#[derive(Debug, Clone, Default)]
pub struct Batch {
    pub(super) payload: Vec<u8>,
    /// The offsets in `payload` of the expiries that still hold a time to live.
    pub(super) ttl_offsets: SmallVec<usize, 1>,
    operation_count: usize,
    size_bytes: u64,
    error: Option<Box<Error>>,
    keyspaces: Vec<KeyspaceRef>,
    /// `None` stands for the store's setting.
    pub(crate) durability: Option<Durability>,
}

/// Identifies a keyspace of one open instance of a store. Unlike a keyspace handle, it does not
/// keep the store open.
#[derive(Debug, Clone)]
pub(crate) struct KeyspaceRef {
    pub instance_id: u64,
    pub id: u32,
    pub name: Box<str>,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stores `value` under `key`.
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.push(IMPLICIT_KEYSPACE_ID, Entry::put(key.as_ref(), value.as_ref()));
    }

    /// Removes `key`, if it is stored.
    pub fn delete(&mut self, key: impl AsRef<[u8]>) {
        self.push(IMPLICIT_KEYSPACE_ID, Entry::tombstone(key.as_ref()));
    }

    /// Removes all keys in `range`, including those that the batch has put so far. An empty range
    /// adds no operation.
    pub fn delete_range(&mut self, range: impl KeyRange) {
        if let Some(span) = encode_bounds(range.bounds()) {
            self.push(IMPLICIT_KEYSPACE_ID, Entry::range_tombstone(&span));
        }
    }

    /// Overrides [`Options::durability`](crate::Options::durability) for this write only.
    /// [`Durability::Sync`] also makes all earlier writes durable.
    pub fn set_durability(&mut self, durability: Durability) {
        self.durability = Some(durability);
    }

    /// Records in [`Self::keyspaces`] that an operation names this keyspace.
    pub(crate) fn add_keyspace(&mut self, instance_id: u64, keyspace_id: u32, keyspace_name: &str) {
        let is_same =
            |other: &KeyspaceRef| (other.instance_id, other.id) == (instance_id, keyspace_id);
        if !self.keyspaces.iter().rev().any(is_same) {
            self.keyspaces.push(KeyspaceRef {
                instance_id,
                id: keyspace_id,
                name: keyspace_name.into(),
            });
        }
    }

    /// The number of puts and deletes.
    pub fn len(&self) -> usize {
        self.operation_count
    }

    /// Whether the batch has no operations.
    pub fn is_empty(&self) -> bool {
        self.operation_count == 0
    }

    /// Removes all operations, and keeps the durability and the allocation for reuse.
    pub fn clear(&mut self) {
        self.payload.clear();
        let (payload, durability) = (std::mem::take(&mut self.payload), self.durability);
        *self = Self { payload, durability, ..Self::default() };
    }

    /// The approximate write buffer usage of the batch: its keys and values, plus 32 bytes per
    /// put or delete and 1 KiB per range delete.
    pub fn size_bytes(&self) -> u64 {
        self.size_bytes
    }

    /// Appends `entry`. If that exceeds a size limit, records the error for [`Self::validate`].
    #[inline]
    pub(crate) fn push(&mut self, keyspace_id: u32, entry: Entry) {
        let (expiry, value) = entry.value.split_at(entry.kind.expiry_bytes());
        self.push_parts(keyspace_id, entry.key, entry.kind, [expiry, value]);
    }

    /// [`Self::push`] for value bytes in two parts. Returns whether the entry was appended.
    #[inline(always)]
    pub(super) fn push_parts(
        &mut self,
        keyspace_id: u32,
        key: &[u8],
        kind: EntryKind,
        [expiry, value]: [&[u8]; 2],
    ) -> bool {
        let value_bytes = expiry.len() + value.len();
        let data_bytes = key.len() + value_bytes;
        self.operation_count += 1;
        let overhead_bytes = match kind {
            EntryKind::RangeTombstone => RANGE_TOMBSTONE_OVERHEAD_BYTES,
            _ => OPERATION_OVERHEAD_BYTES,
        };
        self.size_bytes += data_bytes as u64 + overhead_bytes;
        let batch_size_check = check_size("batch", self.size_bytes, MAX_BATCH_BYTES);
        if let Err(error) = check_entry_size(Entry::put(key, value)).and(batch_size_check) {
            self.set_error(error);
            return false;
        }

        let out = &mut self.payload;
        out.reserve(MAX_OPERATION_HEADER_BYTES + data_bytes);
        let kind_flags = match kind {
            EntryKind::Value => HAS_VALUE,
            EntryKind::Tombstone => 0,
            kind => HAS_VALUE | (kind as u64) << KIND_SHIFT,
        };
        let has_keyspace = keyspace_id != IMPLICIT_KEYSPACE_ID;
        let flags = kind_flags | if has_keyspace { HAS_KEYSPACE } else { 0 };
        varint::put(out, (key.len() as u64) << FLAG_BITS | flags);
        if has_keyspace {
            varint::put(out, keyspace_id.into());
        }
        if flags & HAS_VALUE != 0 {
            varint::put(out, value_bytes as u64);
        }
        out.extend_from_slice(key);
        if !expiry.is_empty() {
            out.extend_from_slice(expiry);
        }
        out.extend_from_slice(value);
        true
    }

    /// Removes and returns the encoded operations, so that they can be pushed again.
    pub(super) fn take_payload(&mut self) -> Vec<u8> {
        let capacity = self.payload.len() + self.operation_count * MAX_OPERATION_HEADER_BYTES;
        (self.operation_count, self.size_bytes) = (0, 0);
        std::mem::replace(&mut self.payload, Vec::with_capacity(capacity))
    }

    /// Makes [`Self::validate`] return `error`, unless an earlier error is recorded.
    #[cold]
    pub(crate) fn set_error(&mut self, error: Error) {
        self.error.get_or_insert_with(|| Box::new(error));
    }

    /// The keyspaces that were passed to [`Self::add_keyspace`].
    pub(crate) fn keyspaces(&self) -> &[KeyspaceRef] {
        &self.keyspaces
    }

    /// Returns the first recorded error, if there is one.
    #[inline]
    pub(crate) fn validate(&self) -> Result<()> {
        self.error.as_deref().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// The encoded operations. They are complete only if [`Self::validate`] succeeds.
    pub(crate) fn payload(&self) -> &[u8] {
        &self.payload
    }
}

/// Decodes `payload` into keyspace ids and entries, stopping at the first malformed operation.
#[inline]
pub(crate) fn decode_operations(
    mut payload: &[u8],
) -> impl Iterator<Item = (u32, Entry<'_>)> + Clone {
    std::iter::from_fn(move || {
        let (operation, rest) = split_operation(payload)?;
        payload = rest;
        Some(operation)
    })
}

/// Whether `payload` consists only of complete operations within the size limits.
pub(crate) fn is_well_formed(mut payload: &[u8]) -> bool {
    while let Some((_, rest)) = split_operation(payload) {
        payload = rest;
    }
    payload.is_empty()
}

#[inline]
fn split_operation(mut bytes: &[u8]) -> Option<((u32, Entry<'_>), &[u8])> {
    let tag = varint::take(&mut bytes)?;
    let keyspace_id = match tag & HAS_KEYSPACE {
        0 => IMPLICIT_KEYSPACE_ID,
        _ => varint::take(&mut bytes)?.try_into().ok()?,
    };
    let value_bytes = if tag & HAS_VALUE == 0 { 0 } else { varint::take(&mut bytes)? };
    let kind = match (tag >> KIND_SHIFT, tag & HAS_VALUE) {
        (0, 0) => EntryKind::Tombstone,
        (0, _) => EntryKind::Value,
        (code, _) if code == EntryKind::RangeTombstone as u64 => EntryKind::RangeTombstone,
        (code, _) => EntryKind::decode_enveloped(code.try_into().ok()?, value_bytes as usize)
            .filter(|kind| !kind.is_blob())?,
    };
    let key_bytes = (tag >> FLAG_BITS) & MAX_KEY_BYTES as u64;
    if value_bytes > (MAX_VALUE_BYTES + kind.expiry_bytes()) as u64 {
        return None;
    }
    let key = bytes.split_off(..key_bytes as usize)?;
    let value = bytes.split_off(..value_bytes as usize)?;
    let entry = Entry { key, kind, value };
    let is_valid =
        kind != EntryKind::RangeTombstone || key.is_empty() && entry.deleted_span().is_some();
    is_valid.then_some(((keyspace_id, entry), bytes))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::{edge_case_entry, seeded_config, to_entry, to_owned_entry};

    fn get_exceeded_limit(batch: &Batch) -> Option<&'static str> {
        match batch.validate() {
            Err(Error::TooLarge { what, .. }) => Some(what),
            _ => None,
        }
    }

    #[test]
    fn encoding_matches_test_vector() {
        let mut batch = Batch::new();
        batch.put("k", "vv");
        batch.delete("");
        batch.push(300, Entry::put(b"x", b""));
        assert_eq!(batch.payload(), b"\x05\x02kvv\x00\x07\xac\x02\x00x");
    }

    #[test]
    fn range_delete_matches_test_vector_and_an_empty_span_is_malformed() {
        let mut batch = Batch::new();
        batch.delete_range("b".."a");
        batch.delete_range("a"..="b");
        assert_eq!((batch.len(), batch.payload()), (1, &b"\x81\x80\x50\x04\x01ab\x00"[..]));
        assert!(is_well_formed(batch.payload()));
        assert!(!is_well_formed(b"\x81\x80\x50\x03\x01ba"));
    }

    #[test]
    fn oversized_operation_records_error_and_is_not_encoded() {
        let zeros = vec![0; MAX_VALUE_BYTES + 1];
        let mut batch = Batch::new();
        batch.put(&zeros[..MAX_KEY_BYTES], &zeros[..=MAX_KEY_BYTES]);
        assert!(batch.validate().is_ok() && is_well_formed(batch.payload()));

        batch.clear();
        batch.delete(&zeros[..=MAX_KEY_BYTES]);
        batch.put("", &zeros);
        assert_eq!(
            (get_exceeded_limit(&batch), batch.len(), batch.payload().len()),
            (Some("key"), 2, 0)
        );

        batch.clear();
        assert!(batch.validate().is_ok() && batch.is_empty());
        batch.put("", &zeros);
        assert_eq!(get_exceeded_limit(&batch), Some("value"));

        let mut batch = Batch { size_bytes: MAX_BATCH_BYTES - 33, ..Batch::new() };
        batch.delete("k");
        assert_eq!(get_exceeded_limit(&batch), None);
        batch.delete("");
        assert_eq!(get_exceeded_limit(&batch), Some("batch"));
    }

    #[test]
    fn payload_with_oversized_key_is_malformed() {
        let mut payload = Vec::new();
        varint::put(&mut payload, (MAX_KEY_BYTES as u64 + 1) << FLAG_BITS);
        payload.extend([0; MAX_KEY_BYTES + 1]);
        assert!(!is_well_formed(&payload));
    }

    proptest! {
        #![proptest_config(seeded_config(200))]

        #[test]
        fn operations_round_trip(
            written in vec(
                (prop_oneof![Just(IMPLICIT_KEYSPACE_ID), Just(0), any::<u32>()], edge_case_entry()),
                1..20,
            ),
        ) {
            let mut batch = Batch::new();
            for (keyspace_id, (key, value)) in &written {
                batch.push(*keyspace_id, to_entry(key, value));
            }
            let decoded: Vec<_> = decode_operations(batch.payload())
                .map(|(id, entry)| (id, to_owned_entry(entry)))
                .collect();
            prop_assert_eq!(&decoded, &written);
            prop_assert!(is_well_formed(batch.payload()));
        }

        #[test]
        fn corrupt_or_truncated_payload_decodes_within_bounds(bytes in vec(any::<u8>(), 0..64)) {
            let operation_sizes =
                decode_operations(&bytes).map(|(_, entry)| 1 + entry.key.len() + entry.value.len());
            prop_assert!(operation_sizes.sum::<usize>() <= bytes.len());

            let mut batch = Batch::new();
            batch.put(&bytes, &bytes);
            for truncated_len in 1..batch.payload().len() {
                prop_assert!(!is_well_formed(&batch.payload()[..truncated_len]));
            }
        }
    }
}
