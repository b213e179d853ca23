//! Keys, models and helpers that the tests share.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_filters::{
    Filter, FilterBuilder, FilterKind, HashKind, KeyHasher, Model, Models, ProbeCounters,
    StoredFilter,
};

pub const HASHER: KeyHasher = KeyHasher::new(HashKind::Xxh3, 0x5EED);
pub const LEARNED_KINDS: [FilterKind; 3] =
    [FilterKind::Learned, FilterKind::Sandwich, FilterKind::Partitioned];

pub fn create_builder<'a>(kind: FilterKind) -> FilterBuilder<'a> {
    FilterBuilder::new(HASHER, kind)
}

pub fn to_slices(keys: &[Vec<u8>]) -> Vec<&[u8]> {
    keys.iter().map(Vec::as_slice).collect()
}

/// Distinct keys of 12 bytes whose first byte is the lowest (`high` false) or highest of three
/// random bytes, so that the two sides differ but overlap.
pub fn generate_skewed_keys(count: usize, high: bool, seed: u64) -> Vec<Vec<u8>> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut key = |_| {
        let mut key = random.random::<[u8; 12]>();
        let highest = random.random::<[u8; 3]>().into_iter().max().unwrap_or(0);
        key[0] = if high { highest } else { !highest };
        key.to_vec()
    };
    (0..count).map(&mut key).collect()
}

/// Words of six syllables from one of two synthetic languages, which share half of their letters.
pub fn generate_words(count: usize, foreign: bool, seed: u64) -> Vec<Vec<u8>> {
    let consonants = if foreign { b"lmnprstvwxz" } else { b"bcdfglmnprs" };
    let mut random = StdRng::seed_from_u64(seed);
    let mut pick = |letters: &[u8]| letters[random.random_range(0..letters.len())];
    (0..count).map(|_| (0..6).flat_map(|_| [pick(consonants), pick(b"aeiou")]).collect()).collect()
}

/// A user's model, which scores with a function.
#[derive(Clone, Copy)]
pub struct FunctionModel(pub fn(&[u8]) -> Option<i32>);

pub const FIRST_BYTE: FunctionModel = FunctionModel(|key| key.first().map(|&byte| i32::from(byte)));

impl FunctionModel {
    pub fn into_arc(self) -> Arc<dyn Model> {
        Arc::new(self)
    }

    pub fn registry(self) -> Models {
        Models::default().with("scorer", 1, move |_| Some(self))
    }
}

impl Model for FunctionModel {
    fn name(&self) -> &str {
        "scorer"
    }

    fn version(&self) -> u32 {
        1
    }

    fn score(&self, key: &[u8]) -> Option<i32> {
        self.0(key)
    }

    fn to_bytes(&self) -> Vec<u8> {
        Vec::new()
    }

    fn resident_bytes(&self) -> u64 {
        100
    }
}

/// Parses with the built-in models and [`FIRST_BYTE`].
pub fn parse(blob: &[u8]) -> StoredFilter<'_> {
    StoredFilter::parse(blob, &FIRST_BYTE.registry()).unwrap()
}

pub fn load(blob: &[u8], bytes: u64) -> Filter {
    let stored = parse(blob);
    stored.load(&stored.layout().sized(bytes)).unwrap()
}

pub fn count_probes(filter: &Filter, absent: &[Vec<u8>]) -> ProbeCounters {
    absent.iter().map(|key| filter.probe(key, HASHER.hash(key))).collect()
}

pub fn measure_rate(filter: &Filter, absent: &[Vec<u8>]) -> f64 {
    count_probes(filter, absent).overall().rate().unwrap()
}

#[track_caller]
pub fn assert_no_false_negatives(filter: &Filter, keys: &[Vec<u8>]) {
    assert_eq!(keys.iter().filter(|key| !filter.may_contain(key)).count(), 0, "false negatives");
}

/// Within four standard errors and 3%.
#[track_caller]
pub fn assert_rate(measured: f64, expected: f64, queries: usize) {
    let max_deviation = 4.0 * (expected / queries as f64).sqrt() + 0.03 * expected;
    assert!(
        (measured - expected).abs() <= max_deviation,
        "measured {measured}, expected {expected}"
    );
}
