//! Chooses where to prune the trie, bottom-up, by minimizing a cost in bits.
//!
//! The cost is the size of the filter plus its false positives, converted to bits at the rate of the
//! planes: one bit for each key halves them.

use std::f32::consts::LOG2_E;

use super::TrieParameters;
use super::node::{BucketHeader, NodeHeader, NodeKind, add_length_field};
use crate::range::VALUE_BITS;

/// Limits the bits that a query counts to find its cell.
const MAX_BUCKET_KEYS: usize = 384;
/// The false-positive cost of a leaf. The leaves of random keys cover 72% of the code space.
const LEAF_COST_BITS: f32 = 0.72 * LOG2_E;
/// The false-positive cost of two entries in one cell. Random keys have half a pair for each key.
const PAIR_COST_BITS: f32 = 2.0 * LOG2_E;

/// A node, in preorder.
#[derive(Clone, Copy)]
pub(super) enum PlannedNode {
    /// The keys share their value.
    Leaf {
        key_count: usize,
    },
    Branch {
        chain_bits: u16,
        length_width: u8,
        left_bits: u64,
    },
    Bucket {
        chain_bits: u16,
        key_count: u16,
        header: BucketHeader,
    },
}

#[derive(Clone, Copy)]
struct SubtreeCost {
    stored_bits: u64,
    /// The cost of the planes and of false positives.
    other_bits: f32,
}

impl SubtreeCost {
    fn total_bits(self) -> f32 {
        self.stored_bits as f32 + self.other_bits
    }
}

/// Plans the trie of at least one key. `common_bits[i]` is the common prefix of codes `i` and `i + 1`.
pub(super) fn plan_trie(common_bits: &[u16], parameters: TrieParameters) -> Vec<PlannedNode> {
    let mut planner = Planner { parameters, nodes: Vec::new() };
    planner.plan_subtree(common_bits, 0);
    planner.nodes
}

struct Planner {
    parameters: TrieParameters,
    nodes: Vec<PlannedNode>,
}

impl Planner {
    /// The recursion is at most as deep as a code is long.
    fn plan_subtree(&mut self, common_bits: &[u16], depth: u16) -> SubtreeCost {
        let Some(branch_depth) = common_bits.iter().copied().min() else {
            let (node, cost) = self.evaluate_leaf(1);
            self.nodes.push(node);
            return cost;
        };
        let (index, key_count) = (self.nodes.len(), common_bits.len() + 1);
        let chain_bits = branch_depth - depth;
        let split = common_bits.iter().position(|&bits| bits == branch_depth).unwrap_or(0);
        self.nodes.push(PlannedNode::Leaf { key_count });
        let left = self.plan_subtree(&common_bits[..split], branch_depth + 1);
        let right = self.plan_subtree(&common_bits[split + 1..], branch_depth + 1);
        let header = NodeHeader { kind: NodeKind::Branch, chain_bits: chain_bits.into() };
        let bits = header.count_bits() + left.stored_bits + right.stored_bits;
        let stored_bits = add_length_field(bits);
        let length_width = (stored_bits - bits) as u8;
        self.nodes[index] =
            PlannedNode::Branch { chain_bits, length_width, left_bits: left.stored_bits };

        let mut best_cost =
            SubtreeCost { stored_bits, other_bits: left.other_bits + right.other_bits };
        let mut pruned = None;
        let mut compare = |(node, cost): (PlannedNode, SubtreeCost)| {
            if cost.total_bits() < best_cost.total_bits() {
                (pruned, best_cost) = (Some(node), cost);
            }
        };
        let leaf_bits = u32::from(self.parameters.leaf_bits);
        if u32::from(chain_bits) >= leaf_bits + VALUE_BITS {
            compare(self.evaluate_leaf(key_count));
        }
        if key_count <= MAX_BUCKET_KEYS && leaf_bits == 0 {
            for cell_bits in [key_count.ilog2(), key_count.ilog2() + 1] {
                compare(self.evaluate_bucket(common_bits, depth, chain_bits, cell_bits));
                if chain_bits > 0 {
                    compare(self.evaluate_bucket(common_bits, depth, 0, cell_bits));
                }
            }
        }
        if let Some(node) = pruned {
            self.nodes.truncate(index);
            self.nodes.push(node);
        }
        best_cost
    }

    /// The cost of the planes of `entry_count` entries, and of `unseparated_count` keys that those
    /// planes do not distinguish from their predecessors.
    fn get_key_cost(&self, entry_count: usize, unseparated_count: usize) -> f32 {
        let TrieParameters { planes, separation_bits, .. } = self.parameters;
        let unseparated_bits = usize::from(planes) + usize::from(separation_bits);
        (entry_count * usize::from(planes) + unseparated_count * unseparated_bits) as f32
    }

    fn evaluate_leaf(&self, key_count: usize) -> (PlannedNode, SubtreeCost) {
        let stored_bits =
            NodeHeader { kind: NodeKind::Leaf, chain_bits: self.parameters.leaf_bits.into() }
                .count_bits();
        let other_bits = LEAF_COST_BITS + self.get_key_cost(1, key_count - 1);
        (PlannedNode::Leaf { key_count }, SubtreeCost { stored_bits, other_bits })
    }

    fn evaluate_bucket(
        &self,
        common_bits: &[u16],
        depth: u16,
        chain_bits: u16,
        cell_bits: u32,
    ) -> (PlannedNode, SubtreeCost) {
        let cell_depth = u32::from(depth + chain_bits) + cell_bits;
        let resident_depth = cell_depth + u32::from(self.parameters.planes);
        let (mut entry_count, mut unseparated_count, mut pair_count) = (1, 0, 0);
        // The entries before the current one in its cell.
        let mut preceding_count = 0;
        for bits in common_bits.iter().copied().map(u32::from) {
            let is_entry = u32::from(bits < cell_depth + VALUE_BITS);
            preceding_count = (preceding_count + is_entry) * u32::from(bits >= cell_depth);
            entry_count += is_entry;
            pair_count += preceding_count * is_entry;
            unseparated_count += usize::from(bits >= resident_depth);
        }
        let header = BucketHeader { cell_bits, entry_count };
        let stored_bits = NodeHeader { kind: NodeKind::Bucket, chain_bits: chain_bits.into() }
            .count_bits()
            + header.count_bits()
            + header.count_body_bits();
        let other_bits = PAIR_COST_BITS * pair_count as f32
            + self.get_key_cost(entry_count as usize, unseparated_count);
        let key_count = common_bits.len() as u16 + 1;
        (
            PlannedNode::Bucket { chain_bits, key_count, header },
            SubtreeCost { stored_bits, other_bits },
        )
    }
}
