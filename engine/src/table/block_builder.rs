//! Block encoding: buffers entries and serializes them as a block body.

use super::block::{FRAME_BYTES, HEADER_BYTES, KIND_FLAG, LONG_TAG_MARKER, OFFSET_BYTES};
use crate::base::entry::{Entry, EntryKind};

/// The common key prefix is stored once only if that saves this many bytes, about 5% of a small
/// block, because scans must then reassemble each key.
const MIN_PREFIX_SAVING_BYTES: usize = 24;

#[derive(Debug, Default)]
pub(super) struct BlockBuilder {
    /// The tag, full key and value of each entry.
    entries: Vec<u8>,
    /// The offsets of each entry and of its key in `entries`.
    entry_and_key_offsets: Vec<(usize, usize)>,
    /// The length of the common prefix of all keys, at most 255.
    common_prefix_len: usize,
}

impl BlockBuilder {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.entry_and_key_offsets.is_empty()
    }

    /// The block size, including the frame and excluding padding.
    #[inline]
    pub(super) fn size_bytes(&self) -> usize {
        block_bytes(self.entry_and_key_offsets.len(), self.entries.len(), self.common_prefix_len)
    }

    /// The block size after adding an entry of `entry_bytes` whose key shares `common_prefix_len`
    /// bytes with the previous key.
    #[inline]
    pub(super) fn size_bytes_with_entry(
        &self,
        entry_bytes: usize,
        common_prefix_len: usize,
    ) -> usize {
        let entries_bytes = self.entries.len() + entry_bytes;
        block_bytes(
            self.entry_and_key_offsets.len() + 1,
            entries_bytes,
            self.common_prefix_len.min(common_prefix_len),
        )
    }

    #[inline]
    pub(super) fn add(&mut self, Entry { key, kind, value }: Entry, common_prefix_len: usize) {
        self.common_prefix_len = if self.is_empty() {
            u8::MAX.into()
        } else {
            self.common_prefix_len.min(common_prefix_len)
        };
        let start = self.entries.len();
        let kind_flag = if kind == EntryKind::Value { 0 } else { KIND_FLAG };
        let tag = (key.len() as u32) << 1 | kind_flag;
        if tag_bytes(key) == 1 {
            self.entries.push(tag as u8);
        } else {
            self.entries.push(LONG_TAG_MARKER);
            self.entries.extend_from_slice(&tag.to_le_bytes());
        }
        self.entry_and_key_offsets.push((start, self.entries.len()));
        self.entries.extend_from_slice(key);
        if kind.has_envelope() {
            self.entries.push(kind as u8);
        }
        self.entries.extend_from_slice(value);
    }

    /// Appends the body to `out` and resets the builder.
    pub(super) fn finish(&mut self, padding: u8, out: &mut Vec<u8>) {
        let entry_count = self.entry_and_key_offsets.len();
        let prefix_len = stored_prefix_len(entry_count, self.common_prefix_len);
        let [low, high] = (entry_count as u16).to_le_bytes();
        out.extend_from_slice(&[low, high, prefix_len as u8, padding]);
        let first_entry_offset = HEADER_BYTES + OFFSET_BYTES * entry_count + prefix_len;
        for (index, (start, _)) in self.entry_and_key_offsets.iter().enumerate() {
            let offset = first_entry_offset + start - index * prefix_len;
            out.extend_from_slice(&(offset as u16).to_le_bytes());
        }
        let mut copy_start = 0;
        if prefix_len > 0 {
            out.extend_from_slice(&self.entries[self.entry_and_key_offsets[0].1..][..prefix_len]);
            for &(_, key_start) in &self.entry_and_key_offsets {
                out.extend_from_slice(&self.entries[copy_start..key_start]);
                copy_start = key_start + prefix_len;
            }
        }
        out.extend_from_slice(&self.entries[copy_start..]);
        out.resize(out.len() + usize::from(padding), 0);
        self.entries.clear();
        self.entry_and_key_offsets.clear();
    }
}

/// The encoded size of an entry without prefix compression.
#[inline]
pub(super) fn entry_bytes(Entry { key, kind, value }: Entry) -> usize {
    tag_bytes(key) + key.len() + usize::from(kind.has_envelope()) + value.len()
}

#[inline]
pub(super) fn block_bytes(
    entry_count: usize,
    entries_bytes: usize,
    common_prefix_len: usize,
) -> usize {
    let saved_bytes =
        stored_prefix_len(entry_count, common_prefix_len) * entry_count.saturating_sub(1);
    FRAME_BYTES + HEADER_BYTES + OFFSET_BYTES * entry_count + entries_bytes - saved_bytes
}

#[inline]
fn tag_bytes(key: &[u8]) -> usize {
    if 2 * key.len() + 1 < usize::from(LONG_TAG_MARKER) { 1 } else { 5 }
}

#[inline]
fn stored_prefix_len(entry_count: usize, common_prefix_len: usize) -> usize {
    if common_prefix_len * entry_count.saturating_sub(1) >= MIN_PREFIX_SAVING_BYTES {
        common_prefix_len
    } else {
        0
    }
}
