//! Block decoding. A block is a checksum, a length and a body with a few entries.
//!
//! The body is a header, the entry offsets, the common key prefix, the entries and padding. For
//! malformed input the parsing functions return `None` and never panic.

use std::cmp::Ordering;
use std::ops::Range;

use tamis_filters::key::common_prefix_bytes;

use crate::base::entry::EntryKind;

pub(super) const CHECKSUM_BYTES: usize = 4;
/// The length of the whole block, or 0 if it is above `u16::MAX`.
pub(super) const LENGTH_BYTES: usize = 2;
/// The bytes before the body.
pub(super) const FRAME_BYTES: usize = CHECKSUM_BYTES + LENGTH_BYTES;
/// The entry count (u16), the prefix length (u8) and the padding length (u8).
pub(super) const HEADER_BYTES: usize = 4;
pub(super) const OFFSET_BYTES: usize = 2;
/// As the first byte of an entry, indicates that the tag is in the next 4 bytes.
pub(super) const LONG_TAG_MARKER: u8 = u8::MAX;
/// The low bit of an entry's tag, set unless the entry is a plain value. The key is then followed by
/// nothing, for a tombstone, or by the code of the kind and the value bytes. The other bits are the
/// key length.
pub(super) const KIND_FLAG: u32 = 1;

/// Seeds a block's checksum with `identity` and `offset`, so that verification fails for a block in
/// the wrong table or at the wrong offset.
#[inline]
pub(super) fn create_hasher(identity: u64, offset: u64) -> crc32fast::Hasher {
    let seed = identity.wrapping_mul(GOLDEN_RATIO).wrapping_add(offset);
    crc32fast::Hasher::new_with_initial((seed ^ seed >> 32) as u32)
}

/// Combines a block's `checksum` with the `digest` of all preceding blocks.
pub(super) fn update_digest(digest: u64, checksum: u32) -> u64 {
    (digest.rotate_left(32) ^ u64::from(checksum)).wrapping_mul(GOLDEN_RATIO)
}

/// 2^64 divided by the golden ratio: the odd multiplier of Fibonacci hashing.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// The parsed header of an uncompressed body. Its methods must be passed the same body.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct BlockLayout {
    pub(super) entry_count: usize,
    prefix_len: usize,
    entries_end: usize,
}

/// The kind of an entry and its byte ranges in the body. The ranges are within bounds.
#[derive(Debug, Clone)]
pub(super) struct EntryLayout {
    /// The key without the block's prefix.
    pub(super) suffix: Range<usize>,
    pub(super) kind: EntryKind,
    /// Empty for a tombstone.
    pub(super) value: Range<usize>,
}

impl BlockLayout {
    #[inline]
    pub(super) fn parse(body: &[u8]) -> Option<Self> {
        let &[low, high, prefix_len, padding] = body.first_chunk()?;
        let layout = Self {
            entry_count: u16::from_le_bytes([low, high]).into(),
            prefix_len: prefix_len.into(),
            entries_end: body.len().checked_sub(padding.into())?,
        };
        (layout.entry_count > 0 && layout.prefix_range().end <= layout.entries_end)
            .then_some(layout)
    }

    #[inline]
    pub(super) fn prefix_range(&self) -> Range<usize> {
        let start = HEADER_BYTES + OFFSET_BYTES * self.entry_count;
        start..start + self.prefix_len
    }

    #[inline]
    pub(super) fn has_prefix(&self) -> bool {
        self.prefix_len > 0
    }

    #[inline]
    pub(super) fn prefix<'a>(&self, body: &'a [u8]) -> &'a [u8] {
        &body[self.prefix_range()]
    }

    /// Parses the entry at `index`, which must be less than `entry_count`.
    #[inline(always)]
    pub(super) fn parse_entry(&self, body: &[u8], index: usize) -> Option<EntryLayout> {
        let (suffix, tag) = self.parse_suffix(body, index)?;
        let end = if index + 1 < self.entry_count {
            read_entry_offset(body, index + 1)?
        } else {
            self.entries_end
        };
        let (kind, value) = match tag & KIND_FLAG {
            0 => (EntryKind::Value, suffix.end..end),
            _ if suffix.end == end => (EntryKind::Tombstone, end..end),
            _ => {
                let (&code, value) = body.get(suffix.end..end)?.split_first()?;
                (EntryKind::decode_enveloped(code, value.len())?, suffix.end + 1..end)
            }
        };
        (suffix.end <= end && end <= body.len()).then_some(EntryLayout { suffix, kind, value })
    }

    #[inline(always)]
    fn parse_suffix(&self, body: &[u8], index: usize) -> Option<(Range<usize>, u32)> {
        self.parse_suffix_at(body, read_entry_offset(body, index)?)
    }

    #[inline(always)]
    fn parse_suffix_at(&self, body: &[u8], entry_offset: usize) -> Option<(Range<usize>, u32)> {
        let (tag, start) = match *body.get(entry_offset)? {
            LONG_TAG_MARKER => (
                u32::from_le_bytes(*body.get(entry_offset + 1..)?.first_chunk()?),
                entry_offset + 5,
            ),
            short_tag => (short_tag.into(), entry_offset + 1),
        };
        let key_len = usize::from(u16::try_from(tag >> 1).ok()?);
        Some((start..start + key_len.checked_sub(self.prefix_len)?, tag))
    }

    /// Whether the key of the entry at `entry_offset` is less than `key`.
    #[inline]
    pub(super) fn is_key_less(&self, body: &[u8], entry_offset: usize, key: &[u8]) -> Option<bool> {
        let (prefix, suffix) =
            (self.prefix(body), body.get(self.parse_suffix_at(body, entry_offset)?.0)?);
        let (key_prefix, key_suffix) = key.split_at(prefix.len().min(key.len()));
        Some(
            compare_bytes(prefix, key_prefix)
                .then_with(|| compare_bytes(suffix, key_suffix))
                .is_lt(),
        )
    }

    /// Searches the keys like [`slice::binary_search`]. Returns `None` if `body` is malformed.
    #[inline]
    pub(super) fn search(&self, body: &[u8], key: &[u8]) -> Option<Result<usize, usize>> {
        self.search_first_entries(body, usize::MAX, key)
    }

    /// [`Self::search`] that reads no entry from index `max_entry_count` on.
    #[inline(always)]
    pub(super) fn search_first_entries(
        &self,
        body: &[u8],
        max_entry_count: usize,
        key: &[u8],
    ) -> Option<Result<usize, usize>> {
        let prefix = self.prefix(body);
        if common_prefix_bytes(key, prefix) < prefix.len() {
            return Some(Err(if key < prefix { 0 } else { self.entry_count }));
        }
        let key_suffix = &key[prefix.len()..];
        let (mut low, mut high) = (0, self.entry_count.min(max_entry_count));
        while low < high {
            let middle = (low + high) / 2;
            match compare_bytes(body.get(self.parse_suffix(body, middle)?.0)?, key_suffix) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Some(Ok(middle)),
                Ordering::Greater => high = middle,
            }
        }
        Some(Err(low))
    }
}

#[inline(always)]
pub(super) fn read_entry_offset(body: &[u8], index: usize) -> Option<usize> {
    let bytes = body.get(HEADER_BYTES + OFFSET_BYTES * index..)?.first_chunk()?;
    Some(u16::from_le_bytes(*bytes).into())
}

/// Lexicographic comparison without a `memcmp` call, whose overhead dominates for short keys.
#[inline(always)]
fn compare_bytes(a: &[u8], b: &[u8]) -> Ordering {
    let prefix_len = common_prefix_bytes(a, b);
    a.get(prefix_len).cmp(&b.get(prefix_len))
}
