//! Measures the peak disk use of a store whose keys are overwritten as fast as one thread can.

use std::convert::identity;
use std::time::Instant;

use rand::prelude::*;
use serde::Serialize;
use tamis::{CompactionStyle, Options};

use super::{KEY_BYTES, sum_file_bytes, write_keys};
use crate::Result;
use crate::store::StoreFixture;
use crate::store::scaling::poll_maximum;

/// Parameters of the experiment.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The distinct keys.
    pub key_count: u64,
    /// The size of each value.
    pub value_bytes: usize,
    /// The overwrites, of uniformly random keys, as a multiple of `key_count`.
    pub round_count: u64,
}

/// The results under one style.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Outcome {
    /// The store's style.
    pub compaction: CompactionStyle,
    /// The size of all keys and values.
    pub live_bytes: u64,
    /// The largest size of the directory, polled every millisecond.
    pub peak_disk_bytes: u64,
    /// What the store wrote for each byte of the overwrites, log included.
    pub write_amplification: f64,
    /// The rate of the overwrites.
    pub writes_per_second: f64,
}

/// Loads a store, then overwrites its keys.
pub fn run(settings: Settings, compaction: CompactionStyle) -> Result<Outcome> {
    let Settings { key_count, value_bytes, round_count } = settings;
    let (fixture, value) =
        (StoreFixture::empty(Options::default().compaction(compaction))?, vec![7; value_bytes]);
    write_keys(&fixture, 0..key_count, identity, Some(&value))?;
    fixture.flush().and_then(|()| fixture.settle())?;

    let (mut rng, write_count) = (StdRng::seed_from_u64(1), key_count * round_count);
    let (initial_bytes, start_time) = (fixture.stats().bytes_written, Instant::now());
    let peak_disk_bytes = poll_maximum(
        || sum_file_bytes(fixture.path()),
        || write_keys(&fixture, 0..write_count, |_| rng.random_range(0..key_count), Some(&value)),
    )?;
    let writes_per_second = write_count as f64 / start_time.elapsed().as_secs_f64();
    let live_bytes = key_count * (KEY_BYTES + value_bytes) as u64;
    let written_bytes = fixture.stats().bytes_written - initial_bytes;
    let write_amplification = written_bytes as f64 / (live_bytes * round_count) as f64;
    Ok(Outcome { compaction, live_bytes, peak_disk_bytes, write_amplification, writes_per_second })
}
