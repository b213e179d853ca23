//! The write buffers that are waiting to be flushed.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::memtable::ImmutableMemtables;

/// Writers stall while this many write buffers are waiting.
const MAX_QUEUED_BUFFERS: usize = 2;

#[derive(Default)]
pub(crate) struct FlushQueue {
    /// Oldest first. The first stays here while it is being flushed.
    buffers: VecDeque<Arc<ImmutableMemtables>>,
    flushed_count: u64,
}

impl FlushQueue {
    pub fn push(&mut self, memtables: ImmutableMemtables) {
        self.buffers.push_back(Arc::new(memtables));
    }

    pub fn front(&self) -> Option<Arc<ImmutableMemtables>> {
        self.buffers.front().cloned()
    }

    /// Removes the oldest buffer, which has been flushed.
    pub fn pop(&mut self) -> Option<Arc<ImmutableMemtables>> {
        self.flushed_count += 1;
        self.buffers.pop_front()
    }

    pub fn len(&self) -> usize {
        self.buffers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.buffers.is_empty()
    }

    /// The memory of the queued memtables, which bounds the size of their tables.
    pub fn sum_bytes(&self) -> u64 {
        let memtables = self.buffers.iter().flat_map(|buffer| &buffer.memtables);
        memtables.map(|(_, memtable)| memtable.size_bytes() as u64).sum()
    }

    pub fn is_full(&self) -> bool {
        self.buffers.len() >= MAX_QUEUED_BUFFERS
    }

    pub fn flushed_count(&self) -> u64 {
        self.flushed_count
    }

    /// What [`Self::flushed_count`] will be when the buffers that are queued now have been flushed.
    pub fn pushed_count(&self) -> u64 {
        self.flushed_count + self.buffers.len() as u64
    }
}
