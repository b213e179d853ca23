//! Seeded keys, ranges and designs, and a built filter to query.

use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tamis_filters::range::{KeyBounds, RangeDesign, RangeFilter, RangeFilterBuilder, RangeOutline};
use tamis_filters::{HashKind, KeyHasher};

pub const HASHER: KeyHasher = KeyHasher::new(HashKind::Xxh3, 7);

pub type Key = Vec<u8>;
pub type OwnedBounds = (Bound<Key>, Bound<Key>);

pub fn create_rng(seed: u64) -> SmallRng {
    SmallRng::seed_from_u64(seed)
}

pub fn borrow_bounds((lower, upper): &OwnedBounds) -> KeyBounds<'_> {
    (lower.as_ref().map(Vec::as_slice), upper.as_ref().map(Vec::as_slice))
}

pub fn sort_keys(keys: impl IntoIterator<Item = Key>) -> Vec<Key> {
    let mut keys: Vec<Key> = keys.into_iter().collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

pub fn encode_integer(value: u64) -> Key {
    value.to_be_bytes().into()
}

pub fn decode_integer(key: &[u8]) -> u64 {
    u64::from_be_bytes(*key.last_chunk().unwrap())
}

pub fn create_integer_range(start: u64, length: u64) -> OwnedBounds {
    (Included(encode_integer(start)), Excluded(encode_integer(start + length)))
}

/// Below `2^63`, so that a range can follow each.
pub fn generate_integers(rng: &mut SmallRng, count: usize) -> Vec<Key> {
    sort_keys((0..count).map(|_| encode_integer(rng.random::<u64>() >> 1)))
}

pub fn contains_key(keys: &[Key], bounds: &OwnedBounds) -> bool {
    let index = keys.partition_point(|key| !(bounds.0.as_ref(), Unbounded).contains(key));
    keys.get(index).is_some_and(|key| bounds.contains(key))
}

pub fn select_design(keys: &[Key], sample: &[OwnedBounds], bits_per_key: f64) -> RangeDesign {
    let keys: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
    RangeDesign::select(&keys, &sample.iter().map(borrow_bounds).collect::<Vec<_>>(), bits_per_key)
}

/// A hashed design with these parameters, through its serialized form.
pub fn create_hashed_design(prefix_bits: u32, offset_bits: u32) -> RangeDesign {
    decode_design(&(0_u8, prefix_bits, offset_bits)).unwrap()
}

/// A trie design with these parameters, through its serialized form.
pub fn create_trie_design(
    key_bytes: u8,
    planes: u8,
    separation_bits: u8,
    leaf_bits: u8,
) -> RangeDesign {
    decode_design(&[1, key_bytes, planes, separation_bits, leaf_bits]).unwrap()
}

pub fn decode_design(structure: &impl serde::Serialize) -> Option<RangeDesign> {
    let mut bytes = Vec::new();
    postcard::to_extend(&(structure, 1_f32, 0_u32, 0_f32, [1_f32; 25]), &mut bytes).unwrap();
    postcard::from_bytes_exact(&bytes).ok()
}

pub struct BuiltFilter {
    pub blob: Vec<u8>,
    pub outline: RangeOutline,
}

impl BuiltFilter {
    pub fn new(keys: &[Key], design: &RangeDesign) -> Self {
        let mut builder = RangeFilterBuilder::new(HASHER, design);
        keys.iter().for_each(|key| builder.add_key(key));
        let blob = builder.finish().unwrap();
        Self { outline: RangeOutline::read(&blob).unwrap(), blob }
    }

    pub fn load(&self, allowed_bytes: u64) -> RangeFilter {
        self.outline.load(&self.blob, allowed_bytes).unwrap()
    }
}

/// Distributions of keys that exercise different parts of the two structures.
#[derive(Clone, Copy, Debug)]
pub enum KeyShape {
    /// Short keys of few bytes, many of which are prefixes of others or end in `00` or `ff`.
    NestedPrefixes,
    /// Integers whose gaps have every magnitude.
    ClusteredIntegers,
    RandomBytes,
    /// Keys that differ only after more bytes or code bits than a trie keeps.
    LongSharedPrefixes,
    TimeSeries,
}

impl KeyShape {
    pub const ALL: [Self; 5] = [
        Self::NestedPrefixes,
        Self::ClusteredIntegers,
        Self::RandomBytes,
        Self::LongSharedPrefixes,
        Self::TimeSeries,
    ];

    pub fn generate_keys(self, rng: &mut SmallRng, count: usize) -> Vec<Key> {
        let stem: Key = (0..300).map(|_| rng.random()).collect();
        let mut integer = 0_u64;
        let mut generate_key = || match self {
            Self::NestedPrefixes => (0..rng.random_range(0..14))
                .map(|_| *[0, 0, 1, b'a', 0xff, 0xff].choose(rng).unwrap())
                .collect(),
            Self::ClusteredIntegers => {
                integer = integer.wrapping_add(rng.random::<u64>() >> rng.random_range(24..64));
                encode_integer(integer)
            }
            Self::RandomBytes => (0..rng.random_range(0..20)).map(|_| rng.random()).collect(),
            Self::LongSharedPrefixes => {
                let shared_bytes = *[7, 120, 127, 128, 253, 255, 300].choose(rng).unwrap();
                [&stem[..shared_bytes], &rng.random::<[u8; 3]>()[..rng.random_range(0..4)]].concat()
            }
            Self::TimeSeries => {
                let series = format!("s{}/", rng.random_range(0..12));
                [series.as_bytes(), &encode_integer(rng.random_range(1 << 40..(1 << 40) + 50_000))]
                    .concat()
            }
        };
        sort_keys((0..count).map(|_| generate_key()))
    }
}

/// A key at or near `key` in key order.
fn perturb_key(rng: &mut SmallRng, key: &[u8]) -> Key {
    let mut key = key.to_vec();
    let index =
        if rng.random() { key.len().saturating_sub(1) } else { rng.random_range(0..=key.len()) };
    match (rng.random_range(0..7), key.get_mut(index)) {
        (0, _) => key.truncate(index),
        (1, _) => key.push(*[0, 0, 1, 0xff].choose(rng).unwrap()),
        (2, Some(byte)) => *byte = byte.wrapping_add(rng.random_range(1..4)),
        (3, Some(byte)) => *byte = byte.wrapping_sub(rng.random_range(1..4)),
        (4, Some(byte)) => *byte = rng.random(),
        _ => {}
    }
    key
}

/// Open, closed, unbounded and reversed ranges around `keys`, which must not be empty.
pub fn generate_ranges(rng: &mut SmallRng, keys: &[Key], count: usize) -> Vec<OwnedBounds> {
    let mut generate_range = || {
        let index = rng.random_range(0..keys.len());
        let later_index =
            (keys.len() - 1).min(index + *[0, 0, 0, 0, 1, 2, 40].choose(rng).unwrap());
        let bounds = [index, later_index].map(|index| {
            let key = perturb_key(rng, &keys[index]);
            match rng.random_range(0..21) {
                0 => Unbounded,
                1..=10 => Included(key),
                _ => Excluded(key),
            }
        });
        bounds.into()
    };
    (0..count).map(|_| generate_range()).collect()
}
