//! The structure and parameters of a range filter, and their selection from a sample.

mod hashed_search;
mod sample;
mod trie_search;

use serde::{Deserialize, Serialize};

use self::sample::Sample;
use super::hashed::{HashedParameters, MAX_PREFIX_BITS};
use super::trie::TrieParameters;
use super::{KeyBounds, PassRates, RangeLayout};
use crate::{Error, StageKind, StageShape};

/// A trie is slower to query, so its pass rate must be lower by this factor.
const TRIE_PENALTY: f64 = 1.25;
/// Added to a pass rate for each ribbon entry per key. Of two designs that pass almost nothing, this
/// selects the smaller.
const ENTRY_PENALTY: f64 = 1e-5;
const MAX_BITS_PER_KEY: f64 = 1024.0;

/// The structure of a range filter, with its predicted size and pass rates.
///
/// It contains no bytes of any key or range, so it can be stored and reused for other tables with
/// similar keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "DesignRecord")]
pub struct RangeDesign(DesignRecord);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct DesignRecord {
    structure: Structure,
    entries_per_key: f32,
    coder_bytes: u32,
    node_bits_per_key: f32,
    pass_rates: PassRates,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Structure {
    Hashed(HashedParameters),
    Trie(TrieParameters),
}

impl TryFrom<DesignRecord> for RangeDesign {
    type Error = Error;

    fn try_from(record: DesignRecord) -> Result<Self, Error> {
        let is_structure_valid = match record.structure {
            Structure::Hashed(parameters) => parameters.is_valid(),
            Structure::Trie(parameters) => parameters.is_valid(),
        };
        let is_valid = is_structure_valid
            && [record.entries_per_key, record.node_bits_per_key]
                .iter()
                .all(|size| (0.0..=4096.0).contains(size))
            && record.pass_rates.iter().all(|rate| (0.0..=1.0).contains(rate))
            && record.pass_rates.is_sorted_by(|left, right| left >= right);
        is_valid.then_some(Self(record)).ok_or(Error::Corrupt("design"))
    }
}

/// A design, and its pass rate at the requested size plus penalties.
struct Candidate {
    record: DesignRecord,
    cost: f64,
}

/// A trie for ranges of any length, optimized for about 14 bits per key. Its predictions are those for
/// random keys and ranges.
impl Default for RangeDesign {
    fn default() -> Self {
        Self(DesignRecord {
            structure: Structure::Trie(TrieParameters {
                key_bytes: u8::MAX,
                planes: 10,
                separation_bits: 12,
                leaf_bits: 0,
            }),
            entries_per_key: 1.0,
            coder_bytes: 0,
            node_bits_per_key: 2.5,
            pass_rates: create_halving_rates(),
        })
    }
}

fn create_halving_rates() -> PassRates {
    std::array::from_fn(|planes| 0.5_f32.powi(planes as i32))
}

impl RangeDesign {
    /// Selects the design that passes the fewest ranges like those of `sample` at `bits_per_key`.
    ///
    /// `keys` are in ascending order. They are all keys of a filter, or runs of a few hundred
    /// consecutive keys around the sampled ranges: every n-th key would misrepresent their density.
    /// Ranges that contain one of `keys` are ignored. With no key or no empty range, the result is the
    /// default.
    pub fn select(keys: &[&[u8]], sample: &[KeyBounds], bits_per_key: f64) -> Self {
        let Some(sample) = Sample::new(keys, sample) else { return Self::default() };
        let bits_per_key =
            if bits_per_key > 1.0 { bits_per_key.min(MAX_BITS_PER_KEY) } else { 1.0 };
        let trie = trie_search::find_best_trie(&sample, bits_per_key);
        let hashed = hashed_search::find_best_hashed(&sample, bits_per_key);
        let candidates = hashed.into_iter().chain(trie);
        candidates
            .min_by(|left, right| left.cost.total_cmp(&right.cost))
            .map_or_default(|best| Self(best.record))
    }

    /// A prefix filter: one ribbon entry for each distinct prefix of `prefix_bytes`, which is clamped to
    /// `1..=65536`. It rules out ranges whose keys share a prefix of at least that length.
    pub fn for_prefixes(prefix_bytes: usize) -> Self {
        let prefix_bits = 8 * prefix_bytes.clamp(1, MAX_PREFIX_BITS as usize / 8) as u32;
        Self(DesignRecord {
            structure: Structure::Hashed(HashedParameters { prefix_bits, offset_bits: 0 }),
            entries_per_key: 1.0,
            coder_bytes: 0,
            node_bits_per_key: 0.0,
            pass_rates: create_halving_rates(),
        })
    }

    /// Whether the structure is the hashed one, for short ranges and prefixes, and not the trie.
    pub fn is_hashed(&self) -> bool {
        matches!(self.0.structure, Structure::Hashed(_))
    }

    /// The prefix length, if the design is a prefix filter.
    pub fn prefix_bytes(&self) -> Option<usize> {
        match self.0.structure {
            Structure::Hashed(HashedParameters { prefix_bits, offset_bits: 0 }) => {
                prefix_bits.is_multiple_of(8).then_some(prefix_bits as usize / 8)
            }
            _ => None,
        }
    }

    /// The layout to expect of a filter over `key_count` keys.
    pub fn estimate_layout(&self, key_count: u64) -> RangeLayout {
        self.0.estimate_layout(key_count)
    }

    pub(super) fn structure(&self) -> Structure {
        self.0.structure
    }

    pub(super) fn pass_rates(&self) -> PassRates {
        self.0.pass_rates
    }
}

impl DesignRecord {
    fn estimate_layout(&self, key_count: u64) -> RangeLayout {
        let scale =
            |per_key: f32| (f64::from(per_key) * key_count.min(1 << 48) as f64).ceil() as u64;
        let coder_bytes = if key_count == 0 { 0 } else { self.coder_bytes.into() };
        let trie_bytes = coder_bytes + scale(self.node_bits_per_key).div_ceil(8);
        let entry_count = scale(self.entries_per_key).max(key_count.min(1));
        RangeLayout::new(
            key_count,
            trie_bytes,
            StageShape::estimate(StageKind::Ribbon, entry_count),
            self.pass_rates,
        )
    }
}
