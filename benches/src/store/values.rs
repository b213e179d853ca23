//! Values of several sizes in tables and in blob files, to find the size from which separating pays.

use std::hint::black_box;
use std::time::Instant;

use rand::rngs::SmallRng;
use rand::{Rng, RngExt, SeedableRng};
use serde::Serialize;
use tamis::Options;

use super::StoreFixture;
use crate::{Error, Result};

/// The write buffer and the tables shrink with the data, so that it has the compactions of 4 GiB
/// under the default sizes.
pub const FLUSH_COUNT: u64 = 64;
const MAX_GET_COUNT: u64 = 100_000;

/// Results for one value size.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Row {
    /// The length of each value.
    pub value_bytes: usize,
    /// With the values in tables.
    pub inline: Measurement,
    /// With the values in blob files.
    pub separated: Measurement,
}

/// Results for one store. Reads are from the page cache, and touch every cache line of a value.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Measurement {
    /// Bytes written, log included, for each byte of a value.
    pub write_amplification: f64,
    /// The time to put all keys in random order and settle.
    pub load_seconds: f64,
    /// The mean time of a get of a random stored key.
    pub get_nanoseconds: f64,
    /// The mean time for each entry of a full scan.
    pub scan_nanoseconds: f64,
}

/// Loads `total_bytes` of values of each size, once inline and once separated.
///
/// # Errors
/// If a size is 0 or leaves fewer values than flushes.
pub fn run(total_bytes: u64, value_sizes: &[usize]) -> Result<Vec<Row>> {
    let max_bytes = total_bytes / FLUSH_COUNT;
    if let Some(size) = value_sizes.iter().find(|&&size| !(1..=max_bytes).contains(&(size as u64)))
    {
        let message = format!("value sizes must be in 1..={max_bytes}, got {size}");
        return Err(Error::InvalidSettings(message));
    }
    let measure_row = |&value_bytes: &usize| {
        let inline = measure_store(total_bytes, value_bytes, usize::MAX)?;
        Ok(Row { value_bytes, inline, separated: measure_store(total_bytes, value_bytes, 1)? })
    };
    value_sizes.iter().map(measure_row).collect()
}

fn create_key(number: u64) -> [u8; 16] {
    u128::from(number).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835).to_be_bytes()
}

fn touch_value(value: &[u8]) {
    black_box(value.iter().step_by(64).fold(0, |sum, byte| sum ^ byte));
}

fn measure_store(total_bytes: u64, value_bytes: usize, threshold: usize) -> Result<Measurement> {
    let (file_bytes, key_count) = (total_bytes / FLUSH_COUNT, total_bytes / value_bytes as u64);
    let options = Options::default().large_value_bytes(threshold).table_bytes(file_bytes);
    let store = StoreFixture::empty(options.write_buffer_bytes(file_bytes as usize))?;
    let (mut random, mut value) = (SmallRng::seed_from_u64(1), vec![0; value_bytes]);
    random.fill_bytes(&mut value);

    let start_time = Instant::now();
    (0..key_count).try_for_each(|number| store.put(create_key(number), &value))?;
    store.flush().and_then(|()| store.settle())?;
    let load_seconds = start_time.elapsed().as_secs_f64();

    let time_scan = || {
        let (start_time, mut entries) = (Instant::now(), store.iter());
        while let Some((_, value)) = entries.next_borrowed().transpose()? {
            touch_value(value);
        }
        Ok::<_, Error>(start_time.elapsed().as_nanos() as f64 / key_count as f64)
    };
    let get_count = key_count.min(MAX_GET_COUNT);
    let mut time_gets = || {
        let start_time = Instant::now();
        for _ in 0..get_count {
            let value = store.get(create_key(random.random_range(0..key_count)))?;
            value.inspect(|value| touch_value(value));
        }
        Ok::<_, Error>(start_time.elapsed().as_nanos() as f64 / get_count as f64)
    };
    // The first pass of each maps the pages.
    Ok(Measurement {
        write_amplification: store.stats().bytes_written as f64 / total_bytes as f64,
        load_seconds,
        get_nanoseconds: time_gets().and_then(|_| time_gets())?,
        scan_nanoseconds: time_scan().and_then(|_| time_scan())?,
    })
}
