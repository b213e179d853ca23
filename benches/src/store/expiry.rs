//! A seen-set whose keys expire, written at a steady rate and then left idle.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use tamis::Options;

use super::StoreFixture;
use crate::Result;

const BATCH_KEYS: usize = 1_000;
/// Each row averages this many samples, which span one time to live.
/// A prime, so that the samples do not all fall in one phase of the write buffer's cycle.
const SAMPLES_PER_ROW: u32 = 37;

/// The workload.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Settings {
    /// The time to live of every key.
    pub ttl: Duration,
    /// The new keys offered each second.
    pub keys_per_second: u64,
    /// How long keys are written, in times to live.
    pub write_periods: u32,
    /// How long the store is then watched, in times to live.
    pub idle_periods: u32,
    /// The size of the write buffer.
    pub write_buffer_bytes: usize,
}

/// The store during one time to live. Sizes are means unless their name says otherwise.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Row {
    /// The time at its end.
    pub seconds: f64,
    /// The keys inserted in it.
    pub inserted_keys: u64,
    /// The probes wasted in it.
    pub wasted_probes: u64,
    /// The size of all files.
    pub disk_bytes: u64,
    /// The greatest sample of that.
    pub peak_disk_bytes: u64,
    /// The memory of memtables, indexes and filters.
    pub memory_bytes: u64,
    /// The memory of filters alone.
    pub filter_bytes: u64,
}

/// Inserts random keys with `insert_many_if_absent`. No other call changes the store.
pub fn run(settings: Settings) -> Result<Vec<Row>> {
    let options = Options::default().ttl(settings.ttl);
    let store = StoreFixture::empty(options.write_buffer_bytes(settings.write_buffer_bytes))?;
    let (mut random, start_time) = (SmallRng::seed_from_u64(1), Instant::now());
    let (mut rows, mut key_count) = (Vec::new(), 0);
    for period in 0..settings.write_periods + settings.idle_periods {
        let (mut row, wasted_before) = (Row::default(), store.stats().probes_wasted);
        for sample in 1..=SAMPLES_PER_ROW {
            let end = settings.ttl * period + settings.ttl * sample / SAMPLES_PER_ROW;
            while let elapsed = start_time.elapsed()
                && elapsed < end
            {
                let due_count = elapsed.as_secs_f64() * settings.keys_per_second as f64;
                if period >= settings.write_periods || key_count as f64 > due_count {
                    sleep(Duration::from_millis(1));
                    continue;
                }
                let entries = [(); BATCH_KEYS].map(|()| (random.random::<[u8; 16]>(), ""));
                store.insert_many_if_absent(&entries)?;
                key_count += BATCH_KEYS as u64;
                row.inserted_keys += BATCH_KEYS as u64;
            }
            let (stats, count) = (store.stats(), u64::from(SAMPLES_PER_ROW));
            row.disk_bytes += stats.disk_bytes / count;
            row.peak_disk_bytes = row.peak_disk_bytes.max(stats.disk_bytes);
            row.memory_bytes +=
                (stats.memtable_bytes + stats.index_bytes + stats.filter_bytes) / count;
            row.filter_bytes += stats.filter_bytes / count;
            row.wasted_probes = stats.probes_wasted - wasted_before;
        }
        rows.push(Row { seconds: start_time.elapsed().as_secs_f64(), ..row });
    }
    Ok(rows)
}
