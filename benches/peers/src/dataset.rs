//! Keys and values of a case. Each value is derived from its key, so every read can be verified.

use std::fmt::Write as _;
use std::io::Write as _;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Keys at this index and above are never stored.
const FIRST_ABSENT_INDEX: u64 = 1 << 40;
/// Small enough to stay in cache, so that checking a value costs little.
const RANDOM_POOL_BYTES: usize = 1 << 15;
/// Large enough that values in one block rarely overlap, which would inflate the compression ratio.
const TEXT_POOL_BYTES: usize = 1 << 24;
const VALUE_LENGTH_COUNT: usize = 1 << 10;
pub const SERIES_COUNT: u64 = 2000;
/// The mean distance between the timestamps of a series.
pub const SERIES_INTERVAL: u64 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum KeyShape {
    /// This many random bytes.
    Random(usize),
    /// Even numbers of eight bytes, in order. Odd ones are absent.
    Ascending,
    Urls,
    /// The points of `SERIES_COUNT` time series, in time order. See [`compute_series_key`].
    Series,
    /// English words in random order. German words are absent.
    Words,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueShape {
    Random(usize),
    /// Log records in JSON, which the engines compress with LZ4.
    Text(usize),
    /// Random bytes, whose length is log-uniform between the bounds.
    Chunks {
        min_bytes: usize,
        max_bytes: usize,
    },
}

pub struct Dataset {
    /// Keys with an index below this are stored.
    pub keys: u64,
    shape: KeyShape,
    words: Vec<String>,
    absent_words: Vec<String>,
    /// Values are slices of this.
    pool: Vec<u8>,
    max_value_bytes: usize,
    /// Value lengths, of which a key's hash selects one. Empty if all are `max_value_bytes`.
    value_lengths: Vec<usize>,
}

impl Dataset {
    pub fn new(
        keys: u64,
        shape: KeyShape,
        values: ValueShape,
        data: Option<&Path>,
    ) -> Result<Self> {
        let rng = &mut SmallRng::seed_from_u64(1);
        let (max_value_bytes, pool) = match values {
            ValueShape::Random(n) | ValueShape::Chunks { max_bytes: n, .. } => {
                (n, rng.random_iter().take(RANDOM_POOL_BYTES + n).collect())
            }
            ValueShape::Text(n) => (n, generate_log_records(rng, TEXT_POOL_BYTES + n)),
        };
        let mut value_lengths = Vec::new();
        if let ValueShape::Chunks { min_bytes, max_bytes } = values {
            let ratio = max_bytes as f64 / min_bytes as f64;
            let sample_length = |_| (min_bytes as f64 * ratio.powf(rng.random())) as usize;
            value_lengths.extend((0..VALUE_LENGTH_COUNT).map(sample_length));
        }
        let (mut words, mut absent_words, mut keys) = (Vec::new(), Vec::new(), keys);
        if shape == KeyShape::Words {
            let data = data.context("the words case requires --data DIRECTORY")?;
            words = read_lines(&data.join("words-en.txt"))?;
            absent_words = read_lines(&data.join("words-de-absent.txt"))?;
            words.shuffle(rng);
            keys = keys.min(words.len() as u64);
        }
        Ok(Self { keys, shape, words, absent_words, pool, max_value_bytes, value_lengths })
    }

    /// Appends the key at `index` to `out`.
    fn write_key(&self, index: u64, out: &mut Vec<u8>) {
        let absent = index.checked_sub(FIRST_ABSENT_INDEX);
        let hash = |seed| xxh3_64_with_seed(&index.to_le_bytes(), seed);
        match self.shape {
            KeyShape::Random(bytes) => {
                (0..bytes as u64 / 8).for_each(|word| out.extend(hash(word).to_be_bytes()));
            }
            KeyShape::Ascending => {
                out.extend(absent.map_or(2 * index, |n| 2 * (n % self.keys) + 1).to_be_bytes());
            }
            KeyShape::Series => out.extend(compute_series_key(index).to_be_bytes()),
            KeyShape::Urls => {
                let (shop, aisle, item) = (hash(0) % 20, hash(1) % 300, hash(2));
                let site = "example.com/catalogue/products/by-category";
                write!(out, "https://www.shop-{shop:02}.{site}/{aisle:04}/items/{item:016x}.html")
                    .expect("writing to a Vec cannot fail");
            }
            KeyShape::Words => out.extend(match absent {
                Some(n) => self.absent_words[n as usize % self.absent_words.len()].bytes(),
                None => self.words[index as usize].bytes(),
            }),
        }
    }

    pub fn generate_keys(&self, indexes: impl IntoIterator<Item = u64>) -> KeyBuffer {
        let mut keys = KeyBuffer::default();
        for index in indexes {
            let start = keys.bytes.len();
            self.write_key(index, &mut keys.bytes);
            keys.spans.push(start..keys.bytes.len());
        }
        keys
    }

    /// Samples `count` lookup keys from `distribution`.
    pub fn sample_keys(
        &self,
        distribution: KeyDistribution,
        count: usize,
        rng: &mut SmallRng,
    ) -> KeyBuffer {
        let zipf = self.create_zipf();
        let mut keys = self.generate_keys((0..count).map(|_| match distribution {
            KeyDistribution::Present => rng.random_range(0..self.keys),
            KeyDistribution::Zipf => self.rank_to_key_index(rng.sample(zipf)),
            KeyDistribution::Absent | KeyDistribution::AbsentSkewed => {
                rng.random_range(FIRST_ABSENT_INDEX..u64::MAX)
            }
            KeyDistribution::Deleted => rng.random_range(self.keys..2 * self.keys),
        }));
        if distribution == KeyDistribution::AbsentSkewed {
            for span in keys.spans.iter().filter(|_| rng.random_bool(0.9)) {
                let first_word =
                    keys.bytes[span.clone()].first_chunk_mut().expect("keys have at least 8 bytes");
                *first_word = (u64::MAX / 2 + u64::from_be_bytes(*first_word) / 20).to_be_bytes();
            }
        }
        keys
    }

    /// Ranks from 1, with the skew that YCSB uses.
    pub fn create_zipf(&self) -> Zipf<f64> {
        Zipf::new(self.keys as f64, 0.99).expect("key count is at least 1")
    }

    /// Hashes a Zipf rank to a key index, so that hot keys are not adjacent in write order.
    pub fn rank_to_key_index(&self, rank: f64) -> u64 {
        xxh3_64(&rank.to_le_bytes()) % self.keys
    }

    /// The value of a key after it has been written `version` times before.
    #[inline]
    pub fn value(&self, key: &[u8], version: u8) -> &[u8] {
        let offset_count = self.pool.len() - self.max_value_bytes;
        let hash = xxh3_64(key) as usize;
        let start = hash.wrapping_add(version.into()) & (offset_count - 1);
        let length = self.value_lengths.get((hash >> 32) % VALUE_LENGTH_COUNT);
        &self.pool[start..][..*length.unwrap_or(&self.max_value_bytes)]
    }

    pub fn mean_value_bytes(&self) -> usize {
        let total_bytes: usize = self.value_lengths.iter().sum();
        total_bytes.checked_div(self.value_lengths.len()).unwrap_or(self.max_value_bytes)
    }

    /// The size of the stored keys and values. Beyond a million keys it is extrapolated.
    pub fn count_stored_bytes(&self) -> u64 {
        let sample_count = self.keys.min(1_000_000);
        let keys = self.generate_keys(0..sample_count);
        let sizes = keys.to_slices().into_iter().map(|key| key.len() + self.value(key, 0).len());
        sizes.sum::<usize>() as u64 * self.keys / sample_count
    }

    /// The first `count` keys in key order. They must have 16 bytes.
    pub fn generate_sorted_keys(&self, count: u64) -> Result<Vec<[u8; 16]>> {
        let (mut keys, mut key) = (Vec::with_capacity(count as usize), Vec::new());
        for index in 0..count {
            key.clear();
            self.write_key(index, &mut key);
            keys.push(key[..].try_into().context("ingested keys must have 16 bytes")?);
        }
        keys.sort_unstable_by_key(|key| u128::from_be_bytes(*key));
        Ok(keys)
    }
}

/// A random 8-byte series ID, then an 8-byte timestamp with a jitter of up to half an interval.
pub fn compute_series_key(index: u64) -> u128 {
    let series_id = xxh3_64(&(index % SERIES_COUNT).to_le_bytes());
    let jitter = xxh3_64_with_seed(&index.to_le_bytes(), 1) % (SERIES_INTERVAL / 2);
    u128::from(series_id) << 64 | u128::from(index / SERIES_COUNT * SERIES_INTERVAL + jitter)
}

/// Distribution of lookup keys.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyDistribution {
    Present,
    Zipf,
    Absent,
    /// Nine in ten fall in one twentieth of the key range.
    AbsentSkewed,
    /// Keys deleted from a churned store.
    Deleted,
}

impl KeyDistribution {
    pub fn is_present(self) -> bool {
        matches!(self, Self::Present | Self::Zipf)
    }
}

/// Keys stored contiguously in one buffer.
#[derive(Default)]
pub struct KeyBuffer {
    bytes: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl KeyBuffer {
    pub fn to_slices(&self) -> Vec<&[u8]> {
        self.spans.iter().map(|span| &self.bytes[span.clone()]).collect()
    }
}

fn read_lines(path: &Path) -> Result<Vec<String>> {
    let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
    ensure!(!text.is_empty(), "{} is empty", path.display());
    Ok(text.lines().map(String::from).collect())
}

/// Generates JSON records whose messages use 5,000 random words with Zipf frequencies.
fn generate_log_records(rng: &mut SmallRng, bytes: usize) -> Vec<u8> {
    let word = |_| (0..rng.random_range(2..10)).map(|_| rng.random_range('a'..='z')).collect();
    let words: Vec<String> = (0..5000).map(word).collect();
    let zipf = Zipf::new(words.len() as f64, 1.0).expect("word count is at least 1");
    let mut text = String::new();
    while text.len() < bytes {
        let message: Vec<_> = (0..12).map(|_| &*words[rng.sample(zipf) as usize - 1]).collect();
        let (message, user) = (message.join(" "), rng.random_range(0..100_000));
        let level = ["info", "info", "warning", "error"][user % 4];
        writeln!(text, r#"{{"level":"{level}","user_id":{user},"message":"{message}"}}"#)
            .expect("writing to a String cannot fail");
    }
    text.as_bytes()[..bytes].into()
}
