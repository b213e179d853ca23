//! The memtables that are being filled, one for each keyspace that has been written to.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;
use tamis_filters::KeyHasher;

use crate::base::entry::Entry;
use crate::base::memory_tracker::Reservation;
use crate::memtable::{Memtable, MemtableWriter, SegmentPool};
use crate::wal::batch::{IMPLICIT_KEYSPACE_ID, decode_operations};

/// Keys are hashed this far ahead of their insertion, so that the memtable's cache misses overlap.
const PREFETCH_DISTANCE: usize = 16;

/// A shorter batch is taken to be sensitive to latency, and a longer one to be part of a load.
const MIN_BULK_BATCH_BYTES: usize = 24 << 10;

/// The memory of a memtable with one small entry, which only a memory limit counts.
const MEMTABLE_FIXED_BYTES: usize = 8 << 10;

/// A value of this length usually goes to a blob file.
const LARGE_VALUE_BYTES: usize = 4096;
/// Large values gain nothing from a large buffer but fewer files. So they fill the buffer at this
/// size, or at this fraction of all that were written since opening. The flush then overlaps more of
/// a short load, and touches fewer new pages.
const MIN_LARGE_VALUE_LIMIT_BYTES: u64 = 16 << 20;
const LARGE_VALUE_LIMIT_DIVISOR: u64 = 32;

struct ActiveMemtable {
    keyspace_id: u32,
    memtable: Arc<Memtable>,
    /// Its size after the last write to it.
    counted_bytes: usize,
}

pub(crate) struct WriteBuffer {
    hasher: KeyHasher,
    capacity_bytes: usize,
    /// Sorted by keyspace id.
    memtables: Vec<ActiveMemtable>,
    /// The sum of their `counted_bytes`.
    size_bytes: usize,
    /// The large values in the memtables, and in all that have been taken.
    large_value_bytes: u64,
    taken_large_value_bytes: u64,
    /// Owned by the memtables, so that a store with none holds no spare memory.
    pool: Weak<SegmentPool>,
    /// Under a memory limit, the capacity of this buffer and a pool that only it uses.
    limit: Option<(usize, Arc<SegmentPool>)>,
}

impl WriteBuffer {
    pub fn new(hasher: KeyHasher, capacity_bytes: usize) -> Self {
        Self {
            hasher,
            capacity_bytes,
            memtables: Vec::new(),
            size_bytes: 0,
            large_value_bytes: 0,
            taken_large_value_bytes: 0,
            pool: Weak::new(),
            limit: None,
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn is_full(&self) -> bool {
        let large_value_limit = MIN_LARGE_VALUE_LIMIT_BYTES
            .max(self.taken_large_value_bytes / LARGE_VALUE_LIMIT_DIVISOR);
        self.size_bytes >= self.capacity_bytes() || self.large_value_bytes >= large_value_limit
    }

    pub fn capacity_bytes(&self) -> usize {
        self.limit.as_ref().map_or(self.capacity_bytes, |(bytes, _)| *bytes)
    }

    pub fn has_reservation(&self) -> bool {
        self.limit.is_some()
    }

    /// Lowers the capacity until [`Self::take_memtables`]. The memtables keep `reservation`.
    pub fn limit_capacity(&mut self, capacity_bytes: usize, reservation: Option<Reservation>) {
        self.limit = Some((capacity_bytes, Arc::default()));
        self.add_reservation(reservation);
    }

    /// Undoes [`Self::limit_capacity`] if nothing has been inserted since.
    pub fn release_unused_reservation(&mut self) {
        if self.memtables.is_empty() {
            self.limit = None;
        }
    }

    /// The fixed memory of the memtables that a write to `keyspace_ids` would create.
    pub fn estimate_new_memtable_bytes(&self, keyspace_ids: impl Iterator<Item = u32>) -> u64 {
        let new_ids = keyspace_ids.filter(|id| {
            self.memtables.binary_search_by_key(id, |active| active.keyspace_id).is_err()
        });
        (BTreeSet::from_iter(new_ids).len() * MEMTABLE_FIXED_BYTES) as u64
    }

    pub fn add_reservation(&self, reservation: Option<Reservation>) {
        self.limit.as_ref().inspect(|(_, pool)| pool.reservations.lock().extend(reservation));
    }

    /// Inserts the operations of a batch at `sequence`. `publish` is called with each new memtable
    /// before its first insert, and returns `false` if its keyspace has been dropped.
    #[inline]
    pub fn insert_batch(
        &mut self,
        implicit_keyspace_id: u32,
        payload: &[u8],
        sequence: u64,
        publish: impl Fn(u32, &Arc<Memtable>) -> bool,
    ) {
        let mut operations = decode_operations(payload).peekable();
        while let Some(&(id, _)) = operations.peek() {
            let same_keyspace =
                std::iter::from_fn(|| operations.next_if(|(other, _)| *other == id));
            let entries = same_keyspace.map(|(_, entry)| entry);
            let keyspace_id = if id == IMPLICIT_KEYSPACE_ID { implicit_keyspace_id } else { id };
            let Some(index) = self.find_or_create_memtable(keyspace_id, &publish) else {
                entries.for_each(drop);
                continue;
            };
            let ActiveMemtable { memtable, counted_bytes, .. } = &mut self.memtables[index];
            let mut writer = memtable.writer();
            if payload.len() < MIN_BULK_BATCH_BYTES {
                writer.avoid_slow_faults();
            }
            self.large_value_bytes += insert_entries(writer, &self.hasher, entries, sequence);
            let size_bytes = memtable.size_bytes();
            self.size_bytes =
                self.size_bytes + size_bytes - std::mem::replace(counted_bytes, size_bytes);
        }
    }

    fn find_or_create_memtable(
        &mut self,
        keyspace_id: u32,
        publish: impl Fn(u32, &Arc<Memtable>) -> bool,
    ) -> Option<usize> {
        let index =
            match self.memtables.binary_search_by_key(&keyspace_id, |active| active.keyspace_id) {
                Ok(index) => return Some(index),
                Err(index) => index,
            };
        let create_pool = || SegmentPool::with_capacity_bytes(self.capacity_bytes).into();
        let pool = if let Some((_, pool)) = &self.limit {
            self.size_bytes += MEMTABLE_FIXED_BYTES;
            Arc::clone(pool)
        } else {
            let pool = self.pool.upgrade().unwrap_or_else(create_pool);
            self.pool = Arc::downgrade(&pool);
            pool
        };
        let memtable = Arc::new(Memtable::with_pool(pool, self.capacity_bytes()));
        publish(keyspace_id, &memtable).then(|| {
            self.memtables
                .insert(index, ActiveMemtable { keyspace_id, memtable, counted_bytes: 0 });
            index
        })
    }

    /// Empties the buffer and returns its memtables with their keyspace ids.
    pub fn take_memtables(&mut self) -> Vec<(u32, Arc<Memtable>)> {
        (self.size_bytes, self.limit) = (0, None);
        self.taken_large_value_bytes += std::mem::take(&mut self.large_value_bytes);
        self.memtables.drain(..).map(|active| (active.keyspace_id, active.memtable)).collect()
    }
}

/// Returns the total length of the large values among `entries`.
fn insert_entries<'a>(
    mut writer: MemtableWriter,
    hasher: &KeyHasher,
    mut entries: impl Iterator<Item = Entry<'a>>,
    sequence: u64,
) -> u64 {
    let mut large_value_bytes = 0;
    let mut prefetched = SmallVec::<(Entry, u64), PREFETCH_DISTANCE>::new();
    loop {
        for entry in entries.by_ref().take(PREFETCH_DISTANCE) {
            let hash = hasher.hash(entry.key);
            writer.prefetch(hash);
            if entry.value.len() >= LARGE_VALUE_BYTES {
                large_value_bytes += entry.value.len() as u64;
            }
            prefetched.push((entry, hash));
        }
        if prefetched.is_empty() {
            return large_value_bytes;
        }
        prefetched.drain(..).for_each(|(entry, hash)| writer.insert(entry, hash, sequence));
    }
}
