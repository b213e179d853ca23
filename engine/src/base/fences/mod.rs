//! A static search tree over sorted keys, with one cache line per node.
//!
//! With 1-based fence ordinals, node `k` at height `h` holds the fences `(16k + slot) * 16^h` for
//! slots 1 to 15. Each fence is stored once, nodes need no child pointers, and the slots on the
//! path from the root are the hexadecimal digits of the rank.

mod node;
#[cfg(test)]
mod tests;

use bytes::{Buf, BufMut};
use tamis_filters::key::common_prefix_bytes;

use node::Node;

/// The number of children of a node.
pub(crate) const FANOUT: usize = 16;
const FANOUT_BITS: u32 = FANOUT.ilog2();

/// Computes the rank of a key in an immutable set of keys, the fences.
#[derive(Debug, Clone)]
pub(crate) struct Fences {
    /// In level order, starting at the root.
    nodes: Box<[Node]>,
    fence_count: usize,
    /// The common prefix of all fences.
    prefix: Box<[u8]>,
    /// The offset of each node's tail record in `tails`.
    tail_offsets: Box<[u64]>,
    tails: Box<[u8]>,
}

impl Fences {
    pub(crate) fn new(sorted_distinct_keys: &[&[u8]]) -> Self {
        Self::from_fn(sorted_distinct_keys.len(), |index| sorted_distinct_keys[index])
    }

    /// Builds the tree. `get_fence` must be strictly increasing over `0..fence_count`.
    pub(crate) fn from_fn<'a>(fence_count: usize, get_fence: impl Fn(usize) -> &'a [u8]) -> Self {
        let shared_prefix_len =
            |low, high| common_prefix_bytes(get_fence(low), get_fence(high)).min(u16::MAX.into());
        let prefix = if fence_count == 0 {
            &[]
        } else {
            &get_fence(0)[..shared_prefix_len(0, fence_count - 1)]
        };
        let mut nodes = Vec::with_capacity(node_count(fence_count));
        let mut tail_offsets = Vec::with_capacity(node_count(fence_count));
        let mut tails = Vec::new();
        for height in (0..=root_height(fence_count)).rev() {
            let step = 1 << (FANOUT_BITS * height);
            for low in (0..=fence_count).step_by(step * FANOUT) {
                let high = low + step * FANOUT;
                // A key that reaches this node lies between two fences, so it has their common
                // prefix.
                let is_bounded = low > 0 && high <= fence_count;
                let skip_bytes =
                    if is_bounded { shared_prefix_len(low - 1, high - 1) } else { prefix.len() };
                let ordinals = (low + step..high.min(fence_count + 1)).step_by(step);
                tail_offsets.push(tails.len() as u64);
                nodes.push(Node::new(
                    skip_bytes,
                    ordinals.map(|ordinal| get_fence(ordinal - 1)),
                    &mut tails,
                ));
            }
        }
        Self {
            nodes: nodes.into(),
            fence_count,
            prefix: prefix.into(),
            tail_offsets: tail_offsets.into(),
            tails: tails.into(),
        }
    }

    /// The number of fences that are less than or equal to `key`.
    #[inline(always)]
    pub(crate) fn rank(&self, key: &[u8]) -> usize {
        self.rank_in_leaf(self.find_leaf(key), key)
    }

    /// Returns the index of the leaf that determines the rank of `key`, which is at least `FANOUT *
    /// leaf_index`. The result is arbitrary if `key` lacks the common prefix of the fences.
    #[inline(always)]
    pub(crate) fn find_leaf(&self, key: &[u8]) -> usize {
        let (mut level_start, mut index_in_level) = (0, 0);
        for height in (1..root_height(self.fence_count) + 1).rev() {
            index_in_level = self.find_child(level_start, index_in_level, key);
            level_start += level_len(self.fence_count, height);
        }
        index_in_level
    }

    #[inline]
    pub(crate) fn prefetch_leaf(&self, leaf_index: usize) {
        if let Some(node) = self.nodes.get(self.leaves_start() + leaf_index) {
            tamis_filters::prefetch(node);
        }
    }

    /// Prefetches the parent node of the leaf at `leaf_index`.
    #[inline]
    pub(crate) fn prefetch_parent(&self, leaf_index: usize) {
        let level_start = self.leaves_start().saturating_sub(level_len(self.fence_count, 1));
        if let Some(node) = self.nodes.get(level_start + leaf_index / FANOUT) {
            tamis_filters::prefetch(node);
        }
    }

    /// Completes the search for `key`, given the result of [`Self::find_leaf`].
    #[inline(always)]
    pub(crate) fn rank_in_leaf(&self, leaf_index: usize, key: &[u8]) -> usize {
        if !self.prefix.is_empty() && common_prefix_bytes(key, &self.prefix) < self.prefix.len() {
            return if *key < *self.prefix { 0 } else { self.fence_count };
        }
        self.find_child(self.leaves_start(), leaf_index, key).min(self.fence_count)
    }

    #[inline]
    fn leaves_start(&self) -> usize {
        self.nodes.len() - level_len(self.fence_count, 0)
    }

    #[inline(always)]
    fn find_child(&self, level_start: usize, index_in_level: usize, key: &[u8]) -> usize {
        let node_index = level_start + index_in_level;
        // The index is out of bounds only in a tree decoded from corrupt bytes.
        let Some(node) = self.nodes.get(node_index) else { return 0 };
        index_in_level * FANOUT
            + node.rank_by_heads(key).unwrap_or_else(|| self.break_tie(node_index, key))
    }

    #[cold]
    fn break_tie(&self, node_index: usize, key: &[u8]) -> usize {
        let record = self.tails.get(self.tail_offsets[node_index] as usize..);
        record.and_then(|record| self.nodes[node_index].rank_by_tails(key, record)).unwrap_or(0)
    }

    pub(crate) fn len(&self) -> usize {
        self.fence_count
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.nodes)
            + size_of_val(&*self.tail_offsets)
            + self.prefix.len()
            + self.tails.len()
    }

    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64_le(self.fence_count as u64);
        out.put_u16_le(self.prefix.len() as u16);
        out.put_slice(&self.prefix);
        out.extend(self.nodes.iter().copied().flat_map(Node::to_le_bytes));
        out.extend(self.tail_offsets.iter().flat_map(|offset| offset.to_le_bytes()));
        out.put_slice(&self.tails);
    }

    /// Validates only the lengths. For any node contents, a search returns a rank in `0..=len()`.
    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let fence_count = usize::try_from(bytes.try_get_u64_le().ok()?).ok()?;
        let prefix_len = bytes.try_get_u16_le().ok()?;
        let prefix = bytes.split_off(..prefix_len.into()).filter(|_| fence_count <= bytes.len())?;
        let nodes = bytes.split_off(..node_count(fence_count).checked_mul(size_of::<Node>())?)?;
        let offsets = bytes.split_off(..node_count(fence_count) * size_of::<u64>())?;
        Some(Self {
            nodes: nodes.as_chunks().0.iter().map(Node::from_le_bytes).collect(),
            fence_count,
            prefix: prefix.into(),
            tail_offsets: offsets.as_chunks().0.iter().map(|b| u64::from_le_bytes(*b)).collect(),
            tails: bytes.into(),
        })
    }
}

#[inline]
fn root_height(fence_count: usize) -> u32 {
    (fence_count | 1).ilog2() / FANOUT_BITS
}

#[inline]
fn level_len(fence_count: usize, height: u32) -> usize {
    (fence_count >> (FANOUT_BITS * height)) / FANOUT + 1
}

fn node_count(fence_count: usize) -> usize {
    (0..=root_height(fence_count)).map(|height| level_len(fence_count, height)).sum()
}
