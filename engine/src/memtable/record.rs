//! The arena layout of one write, and tables of record addresses.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;

use bytemuck::{Pod, Zeroable};

use super::arena::{self, Arena, ArenaAddress, SEGMENT_COUNT};
use crate::base::entry::{Entry, EntryKind};

/// The `previous` of a key's first record. Greater than every valid arena address.
const NO_RECORD: ArenaAddress = ArenaAddress::MAX;
/// The `value_bytes` of a tombstone.
const TOMBSTONE_VALUE_BYTES: u32 = u32::MAX;
/// Set in the `value_bytes` of an expiring value.
const EXPIRING_FLAG: u32 = 1 << 31;

/// Precedes a record's key and value. The records of a key form a linked list, newest first.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct RecordHeader {
    pub sequence: u64,
    previous: ArenaAddress,
    /// The newest earlier record whose `chain_index` is 0. A lookup of a hot key at an old sequence
    /// follows this link to skip 256 records per step.
    skip_link: ArenaAddress,
    /// The number of earlier records of the key, modulo 256.
    chain_index: u8,
    /// Assigned sequentially, in order of first insertion.
    pub key_id: u32,
    value_bytes: u32,
    key_bytes: u16,
}

impl RecordHeader {
    /// Creates the header of a key's first record. `entry` must be within the size limits.
    #[inline]
    pub fn new(key_id: u32, entry: Entry, sequence: u64) -> Self {
        Self {
            sequence,
            previous: NO_RECORD,
            skip_link: NO_RECORD,
            chain_index: 0,
            key_id,
            value_bytes: match entry.kind {
                EntryKind::Value => entry.value.len() as u32,
                EntryKind::Tombstone => TOMBSTONE_VALUE_BYTES,
                EntryKind::ExpiringValue => entry.value.len() as u32 | EXPIRING_FLAG,
                kind => unreachable!("a memtable cannot hold an entry of kind {kind:?}"),
            },
            key_bytes: entry.key.len() as u16,
        }
    }

    /// Returns this header linked to `previous`, the key's newest existing record.
    #[inline]
    pub fn with_previous(self, previous: Record) -> Self {
        let Self { skip_link, chain_index, key_id, .. } = *previous.header;
        let skip_link = if chain_index == 0 { previous.address } else { skip_link };
        Self {
            previous: previous.address,
            skip_link,
            chain_index: chain_index.wrapping_add(1),
            key_id,
            ..self
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub address: ArenaAddress,
    pub header: &'a RecordHeader,
    body: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline]
    pub fn read(arena: &'a Arena, address: ArenaAddress) -> Self {
        let (header, body) = arena.bytes_from(address).split_at(size_of::<RecordHeader>());
        Self { address, header: bytemuck::from_bytes(header), body }
    }

    #[inline]
    pub fn key(self) -> &'a [u8] {
        &self.body[..self.header.key_bytes.into()]
    }

    #[inline]
    pub fn entry(self) -> Entry<'a> {
        let (key, rest) = self.body.split_at(self.header.key_bytes.into());
        match self.header.value_bytes {
            value_bytes @ ..EXPIRING_FLAG => Entry::put(key, &rest[..value_bytes as usize]),
            TOMBSTONE_VALUE_BYTES => Entry::tombstone(key),
            flagged_bytes => {
                let value = &rest[..(flagged_bytes - EXPIRING_FLAG) as usize];
                Entry { key, kind: EntryKind::ExpiringValue, value }
            }
        }
    }

    /// Returns the newest record in the list from `self` whose sequence is at most `max_sequence`.
    #[inline]
    pub fn find_visible(mut self, arena: &'a Arena, max_sequence: u64) -> Option<Self> {
        while self.header.sequence > max_sequence {
            if self.header.previous == NO_RECORD {
                return None;
            }
            let skip_target = Self::read(arena, self.header.skip_link);
            self = if skip_target.header.sequence > max_sequence {
                skip_target
            } else {
                Self::read(arena, self.header.previous)
            };
        }
        Some(self)
    }
}

/// An array of record addresses that grows on demand and is read without a lock.
#[derive(Default)]
pub(super) struct AddressTable {
    segments: [OnceLock<Box<[AtomicU32]>>; SEGMENT_COUNT],
}

impl AddressTable {
    #[inline]
    pub fn get(&self, index: u32) -> &AtomicU32 {
        let (segment_index, offset) = arena::locate_item(index);
        let allocate =
            || (0..arena::segment_len(segment_index)).map(|_| AtomicU32::new(0)).collect();
        &self.segments[segment_index].get_or_init(allocate)[offset]
    }
}
