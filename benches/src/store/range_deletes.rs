//! The cost of one large range delete, and of reads in and beside the deleted range afterwards.

use std::hint::black_box;
use std::ops::Range;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use tamis::Db;

use super::{Scale, StoreFixture};
use crate::Result;

const VALUE: &[u8] = &[7; 32];
/// On each side of the range there is one key for this many deleted ones.
const DELETED_PER_NEIGHBOUR: u64 = 10;
/// The keys next to each end of the range that count as beside it.
const ADJACENT_KEY_COUNT: u64 = 1_000;
const READ_COUNT: usize = 100_000;
/// The number of times that a write or a pass of reads is timed.
const WRITE_REPEATS: usize = 101;
const READ_REPEATS: usize = 5;
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(60);

/// The results of the experiment.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// The number of keys that the range held.
    pub deleted_keys: u64,
    /// The number of keys outside it.
    pub remaining_keys: u64,
    /// The first range delete, which removed the keys.
    pub first_delete_nanoseconds: f64,
    /// The median of further deletes of that range.
    pub delete_nanoseconds: f64,
    /// The median of the puts between them.
    pub put_nanoseconds: f64,
    /// One row for each kind of read.
    pub reads: Vec<ReadRow>,
    /// The size of the store before the delete.
    pub disk_bytes_before: u64,
    /// Its size at the end.
    pub disk_bytes_after: u64,
    /// The size of the store that never held the keys.
    pub reference_disk_bytes: u64,
    /// The time with no call until it was at most 1.5 times that. `None` if that took over a minute.
    pub reclaim_seconds: Option<f64>,
}

/// The median time of one kind of read in three stores, in nanoseconds.
#[derive(Clone, Debug, Serialize)]
pub struct ReadRow {
    /// The kind of read and where its keys are.
    pub read: &'static str,
    /// The store that never held the deleted keys.
    pub reference: f64,
    /// The range tombstone is in the memtable.
    pub in_memtable: f64,
    /// It has been flushed, and no table has been rewritten.
    pub flushed: f64,
}

type Key = [u8; 16];
type Read = fn(&Db, &Key) -> tamis::Result<bool>;

fn encode_key(number: u64) -> Key {
    (u128::from(number) << 64).to_be_bytes()
}

/// Every run gets keys from the whole key space, as it would after random writes.
fn create_store(scale: Scale, numbers: impl Iterator<Item = u64>) -> Result<StoreFixture> {
    let mut keys: Vec<Key> = numbers.map(encode_key).collect();
    keys.shuffle(&mut SmallRng::seed_from_u64(1));
    StoreFixture::with_entries(scale.options(), &keys, VALUE)
}

fn time_call(call: impl FnOnce() -> tamis::Result<()>) -> Result<f64> {
    let start_time = Instant::now();
    call()?;
    Ok(start_time.elapsed().as_nanos() as f64)
}

pub(super) fn find_median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Deletes a range of `scale.key_count()` keys from the middle of a store.
pub fn run(scale: Scale) -> Result<Outcome> {
    let deleted_keys = scale.key_count() as u64;
    let side_keys = deleted_keys / DELETED_PER_NEIGHBOUR;
    let (deleted, all) = (side_keys..side_keys + deleted_keys, 0..deleted_keys + 2 * side_keys);
    let reference = create_store(scale, all.clone().filter(|number| !deleted.contains(number)))?;
    let store = create_store(scale, all.clone())?;
    let (disk_bytes_before, reference_disk_bytes) =
        (store.stats().disk_bytes, reference.stats().disk_bytes);

    let put_key = || store.put(encode_key(all.end), VALUE);
    let delete_keys = || store.delete_range(encode_key(deleted.start)..encode_key(deleted.end));
    (0..WRITE_REPEATS)
        .try_for_each(|_| put_key().and(reference.put(encode_key(all.end), VALUE)))?;
    let first_delete_nanoseconds = time_call(delete_keys)?;
    let delete_time = Instant::now();
    // A read-only store has no background work, so these keep their state while they are measured.
    let read_only = scale.options().read_only(true);
    let in_memtable = store.open_checkpoint(read_only.clone())?;
    let writes = (0..WRITE_REPEATS).map(|_| Ok((time_call(put_key)?, time_call(delete_keys)?)));
    let (put_times, delete_times): (Vec<_>, Vec<_>) = writes.collect::<Result<_>>()?;

    let is_reclaimed = || 2 * store.stats().disk_bytes <= 3 * reference_disk_bytes;
    while !is_reclaimed() && delete_time.elapsed() < RECLAIM_TIMEOUT {
        std::thread::sleep(Duration::from_millis(20));
    }
    let reclaim_seconds = is_reclaimed().then(|| delete_time.elapsed().as_secs_f64());
    store.settle()?;

    let flushed =
        in_memtable.open_checkpoint(scale.options())?.open_checkpoint(read_only.clone())?;
    let reference = reference.open_checkpoint(read_only)?;
    let reads = measure_reads(scale, [&reference, &in_memtable, &flushed], &deleted)?;
    Ok(Outcome {
        deleted_keys,
        remaining_keys: 2 * side_keys,
        first_delete_nanoseconds,
        delete_nanoseconds: find_median(delete_times),
        put_nanoseconds: find_median(put_times),
        reads,
        disk_bytes_before,
        disk_bytes_after: store.stats().disk_bytes,
        reference_disk_bytes,
        reclaim_seconds,
    })
}

fn measure_reads(scale: Scale, stores: [&Db; 3], deleted: &Range<u64>) -> Result<Vec<ReadRow>> {
    let (mut random, count) = (SmallRng::seed_from_u64(2), scale.scale_lookup_count(READ_COUNT));
    let inside: Vec<Key> =
        (0..count).map(|_| encode_key(random.random_range(deleted.clone()))).collect();
    let create_adjacent_key = |_| {
        let distance = random.random_range(0..ADJACENT_KEY_COUNT);
        encode_key(if random.random() {
            deleted.start - 1 - distance
        } else {
            deleted.end + distance
        })
    };
    let beside: Vec<Key> = (0..count).map(create_adjacent_key).collect();
    let get: Read = |db, key| Ok(db.get(key)?.is_some());
    let seek: Read = |db, key| Ok(db.range(key..).next().transpose()?.is_some());
    let seek_back: Read = |db, key| Ok(db.range(..=key).next_back().transpose()?.is_some());
    let cases = [
        ("get in the range", get, &inside),
        ("get beside it", get, &beside),
        ("seek in the range", seek, &inside),
        ("seek beside it", seek, &beside),
        ("backward seek in the range", seek_back, &inside),
        ("backward seek beside it", seek_back, &beside),
    ];
    let measure_case = |(name, read, keys): (&'static str, Read, &Vec<Key>)| {
        let mut times: [Vec<f64>; 3] = Default::default();
        for _ in 0..READ_REPEATS {
            for (db, times) in stores.iter().zip(&mut times) {
                let read_all = || {
                    keys.iter().try_for_each(|key| read(db, key).map(|found| _ = black_box(found)))
                };
                times.push(time_call(read_all)? / keys.len() as f64);
            }
        }
        let [reference, in_memtable, flushed] = times.map(find_median);
        Ok(ReadRow { read: name, reference, in_memtable, flushed })
    };
    cases.into_iter().map(measure_case).collect()
}
