//! Keys, and scans of them that find nothing in most runs.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use tamis::Keyspace;

use crate::Result;

const SERIES_POINTS: usize = 1000;
/// Points are this many milliseconds apart, and up to half as many late.
const POINT_INTERVAL_MILLIS: u64 = 10_000;
const START_MILLIS: u64 = 1_800_000_000_000;
const WINDOW_MILLIS: u128 = 1000;
const MAX_SHORT_RANGE_LENGTH: u128 = 16;

/// What is stored and how it is scanned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RangeWorkload {
    /// Keys of a series and a time. Empty windows of a second within stored series.
    TimeWindows,
    /// The same keys. The 1 to 16 times that follow a stored one.
    BesideTimes,
    /// Random 8-byte integers. The 1 to 16 that follow or precede a stored one.
    BesideIntegers,
    /// The same keys. The first entry at or after a random integer.
    Seeks,
}

impl RangeWorkload {
    /// All workloads.
    pub const ALL: [Self; 4] =
        [Self::TimeWindows, Self::BesideTimes, Self::BesideIntegers, Self::Seeks];

    /// Its display name.
    pub fn name(self) -> &'static str {
        match self {
            Self::TimeWindows => "empty time windows",
            Self::BesideTimes => "beside stored times",
            Self::BesideIntegers => "beside random integers",
            Self::Seeks => "seeks",
        }
    }

    fn has_series(self) -> bool {
        matches!(self, Self::TimeWindows | Self::BesideTimes)
    }
}

/// A read whose keys are big-endian integers.
#[derive(Clone, Copy, Debug)]
pub enum Read {
    /// A get of an absent key.
    Get(u128),
    /// A scan of a half-open range.
    Scan(u128, u128),
    /// The first entry from a key on.
    Seek(u128),
}

/// The keys of a workload, and a seeded source of its reads.
pub struct RangeDataset {
    workload: RangeWorkload,
    /// Newest first.
    keys: Vec<u128>,
    sorted_keys: Vec<u128>,
    random: SmallRng,
}

impl RangeDataset {
    /// About `key_count` keys. Series are written in the order of time.
    pub fn new(workload: RangeWorkload, key_count: usize) -> Self {
        let mut random = SmallRng::seed_from_u64(1);
        let mut keys = Vec::with_capacity(key_count);
        if workload.has_series() {
            let ids: Vec<u64> =
                (0..key_count.div_ceil(SERIES_POINTS)).map(|_| random.random()).collect();
            for point in (0..SERIES_POINTS as u64).rev() {
                keys.extend(ids.iter().map(|&id| {
                    let delay = random.random_range(0..POINT_INTERVAL_MILLIS / 2);
                    u128::from(id) << 64
                        | u128::from(START_MILLIS + point * POINT_INTERVAL_MILLIS + delay)
                }));
            }
        } else {
            let margin = 2 * MAX_SHORT_RANGE_LENGTH;
            keys.extend((0..key_count).map(|_| random.random_range(margin..(1 << 64) - margin)));
        }
        let mut sorted_keys = keys.clone();
        sorted_keys.sort_unstable();
        Self { workload, keys, sorted_keys, random }
    }

    /// The keys, newest first, as [`ingest_runs`](super::ingest_runs) takes them.
    pub fn encode_keys(&self) -> Vec<Vec<u8>> {
        self.keys.iter().map(|key| key.to_be_bytes()[self.get_key_offset()..].to_vec()).collect()
    }

    fn get_key_offset(&self) -> usize {
        if self.workload.has_series() { 0 } else { size_of::<u64>() }
    }

    /// Returns `count` new reads, of which `scan_share` are scans and the others absent gets.
    pub fn generate_reads(&mut self, count: usize, scan_share: f64) -> Vec<Read> {
        let mut reads = Vec::with_capacity(count);
        while reads.len() < count {
            let is_scan = self.random.random_bool(scan_share);
            reads.push(loop {
                let read = if is_scan {
                    self.generate_scan()
                } else {
                    Read::Get(self.generate_position())
                };
                match read {
                    Read::Get(key) if !self.is_range_empty(key, key + 1) => {}
                    Read::Scan(start, end) if !self.is_range_empty(start, end) => {}
                    _ => break read,
                }
            });
        }
        reads
    }

    fn is_range_empty(&self, start: u128, end: u128) -> bool {
        let index = self.sorted_keys.partition_point(|&key| key < start);
        self.sorted_keys.get(index).is_none_or(|&key| key >= end)
    }

    fn select_stored_key(&mut self) -> u128 {
        self.keys[self.random.random_range(0..self.keys.len())]
    }

    /// A random time within a stored series, or a random integer.
    fn generate_position(&mut self) -> u128 {
        if !self.workload.has_series() {
            return self.random.random::<u64>().into();
        }
        let offset = self.random.random_range(0..SERIES_POINTS as u64 * POINT_INTERVAL_MILLIS);
        self.select_stored_key() >> 64 << 64 | u128::from(START_MILLIS + offset)
    }

    fn generate_scan(&mut self) -> Read {
        let (position, key) = (self.generate_position(), self.select_stored_key());
        let length = self.random.random_range(1..=MAX_SHORT_RANGE_LENGTH);
        match self.workload {
            RangeWorkload::TimeWindows => Read::Scan(position, position + WINDOW_MILLIS),
            RangeWorkload::BesideIntegers if self.random.random() => Read::Scan(key - length, key),
            RangeWorkload::BesideTimes | RangeWorkload::BesideIntegers => {
                Read::Scan(key + 1, key + 1 + length)
            }
            RangeWorkload::Seeks => Read::Seek(position),
        }
    }

    /// Makes `reads` in `keyspace`, and returns the number of entries that they find.
    ///
    /// # Errors
    /// If a read fails.
    pub fn replay_reads(&self, keyspace: &Keyspace, reads: &[Read]) -> Result<u64> {
        let (offset, mut entry_count) = (self.get_key_offset(), 0);
        for read in reads {
            let is_found = match *read {
                Read::Get(key) => keyspace.contains_key(&key.to_be_bytes()[offset..])?,
                Read::Scan(start, end) => {
                    let (start, end) = (start.to_be_bytes(), end.to_be_bytes());
                    keyspace.range(&start[offset..]..&end[offset..]).next().transpose()?.is_some()
                }
                Read::Seek(key) => {
                    keyspace.range(&key.to_be_bytes()[offset..]..).next().transpose()?.is_some()
                }
            };
            entry_count += u64::from(is_found);
        }
        Ok(entry_count)
    }
}
