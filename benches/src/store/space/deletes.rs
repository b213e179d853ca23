//! Measures how soon disk space returns after deletes, and what the store does after that.

use std::convert::identity;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::Serialize;
use tamis::{CompactionStyle, Options};

use super::{create_key, sum_file_bytes, write_keys};
use crate::Result;
use crate::store::StoreFixture;
use crate::store::scaling::measure_cpu_time;

const SMALL_VALUE: &[u8] = &[7; 100];
const LARGE_VALUE_BYTES: usize = 1 << 20;
/// The workloads with large values have one for this many of `key_count`, among fewer small ones.
const KEYS_PER_LARGE_VALUE: u64 = 6_667;
const SMALL_VALUES_PER_LARGE: u64 = 60;
/// Disk use must fall to 1.5 times the live data plus this.
const SLACK_BYTES: u64 = 16_000_000;
const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Longer than two rounds of the store's timers, so that nothing more is due after it.
const QUIESCENCE_INTERVAL: Duration = Duration::from_secs(5);
const IDLE_INTERVAL: Duration = Duration::from_secs(2);

/// What makes the garbage.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// Values of 1 MiB among many small ones are deleted.
    DeleteLargeValues,
    /// Those values are overwritten with short ones.
    ShortenLargeValues,
    /// Every key is deleted.
    DeleteAll,
    /// Every key is deleted, and the store is at once closed and opened again.
    DeleteAllAndReopen,
    /// Every second key is deleted.
    DeleteHalf,
    /// Each key is written and then deleted, so only the write-ahead log has garbage.
    Queue,
}

impl Workload {
    /// All variants.
    pub const ALL: [Self; 6] = [
        Self::DeleteLargeValues,
        Self::ShortenLargeValues,
        Self::DeleteAll,
        Self::DeleteAllAndReopen,
        Self::DeleteHalf,
        Self::Queue,
    ];
}

/// One workload under one style.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Outcome {
    /// What made the garbage.
    pub workload: Workload,
    /// The store's style.
    pub compaction: CompactionStyle,
    /// The keys and values that are left.
    pub live_bytes: u64,
    /// The size of the directory after the last write.
    pub initial_disk_bytes: u64,
    /// The time until it is at most 1.5 times `live_bytes` plus 16 MB. `None` after 30 seconds.
    pub seconds: Option<f64>,
    /// Its size once it has stopped changing.
    pub final_disk_bytes: u64,
    /// The tombstones that are left then.
    pub tombstone_count: u64,
    /// The CPU time of the process in the two seconds after that.
    pub idle_cpu_micros: u64,
    /// What the store wrote in them.
    pub idle_bytes_written: u64,
}

/// Runs `workload` on a store of `key_count` small values, or of as many bytes in large ones.
pub fn run(workload: Workload, compaction: CompactionStyle, key_count: u64) -> Result<Outcome> {
    let fixture = StoreFixture::empty(Options::default().compaction(compaction))?;
    let fixture = create_garbage(fixture, workload, key_count)?;
    let start_time = Instant::now();
    let initial_disk_bytes = sum_file_bytes(fixture.path())?;
    let entry_bytes = fixture.iter().map(|entry| entry.map(|(key, value)| key.len() + value.len()));
    let live_bytes = entry_bytes.sum::<tamis::Result<usize>>()? as u64;

    let (mut seconds, mut disk_bytes, mut change_time) = (None, initial_disk_bytes, start_time);
    while start_time.elapsed() < TIMEOUT
        && (seconds.is_none() || change_time.elapsed() < QUIESCENCE_INTERVAL)
    {
        let new_bytes = sum_file_bytes(fixture.path())?;
        if new_bytes != std::mem::replace(&mut disk_bytes, new_bytes) {
            change_time = Instant::now();
        }
        if disk_bytes <= live_bytes * 3 / 2 + SLACK_BYTES {
            seconds.get_or_insert(start_time.elapsed().as_secs_f64());
        }
        sleep(POLL_INTERVAL);
    }
    let stats = fixture.stats();
    let idle_cpu_time = measure_cpu_time(|| {
        sleep(IDLE_INTERVAL);
        Ok(())
    })?;
    Ok(Outcome {
        workload,
        compaction,
        live_bytes,
        initial_disk_bytes,
        seconds,
        final_disk_bytes: disk_bytes,
        tombstone_count: stats.tombstone_count,
        idle_cpu_micros: idle_cpu_time.as_micros() as u64,
        idle_bytes_written: fixture.stats().bytes_written - stats.bytes_written,
    })
}

fn create_garbage(db: StoreFixture, workload: Workload, key_count: u64) -> Result<StoreFixture> {
    match workload {
        Workload::DeleteLargeValues | Workload::ShortenLargeValues => {
            let large_count = key_count.div_ceil(KEYS_PER_LARGE_VALUE);
            let end = large_count * (1 + SMALL_VALUES_PER_LARGE);
            write_keys(&db, large_count..end, identity, Some(SMALL_VALUE))?;
            let value = vec![7; LARGE_VALUE_BYTES];
            (0..large_count).try_for_each(|index| db.put(create_key(index), &value))?;
            db.flush().and_then(|()| db.settle())?;
            let value = matches!(workload, Workload::ShortenLargeValues).then_some(SMALL_VALUE);
            write_keys(&db, 0..large_count, identity, value)?;
        }
        Workload::DeleteAll | Workload::DeleteAllAndReopen | Workload::DeleteHalf => {
            write_keys(&db, 0..key_count, identity, Some(SMALL_VALUE))?;
            db.flush().and_then(|()| db.settle())?;
            let stride = if matches!(workload, Workload::DeleteHalf) { 2 } else { 1 };
            write_keys(&db, 0..key_count / stride, |index| index * stride, None)?;
        }
        Workload::Queue => (0..key_count)
            .map(u64::to_be_bytes)
            .try_for_each(|key| db.put(key, SMALL_VALUE).and_then(|()| db.delete(key)))?,
    }
    if matches!(workload, Workload::DeleteAllAndReopen) {
        db.reopen(Options::default())
    } else {
        Ok(db)
    }
}
