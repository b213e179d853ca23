//! Measures the overhead of probe counters and key sampling on `get`.

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use serde::Serialize;
use tamis::{Db, Value};

use super::fixture::compute_median;
use super::{Scale, StoreFixture};
use crate::workload::{Key, KeyGenerator};
use crate::{Error, Result};

/// Slices are short, so that counted and uncounted gets see the same noise.
const SLICE_LOOKUPS: usize = 20_000;
const SLICE_COUNT: usize = 200;
const VALUE: &[u8] = &[7; 100];

/// One workload, timed with and without counting.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Row {
    /// Whether the keys are stored.
    pub present: bool,
    /// Number of concurrent reader threads.
    pub threads: usize,
    /// Time per `get` in the median slice.
    pub counted_nanoseconds: f64,
    /// Time per `get_uncounted` in the median slice.
    pub uncounted_nanoseconds: f64,
}

/// Times absent and present gets from one thread and from two.
pub fn run(scale: Scale) -> Result<Vec<Row>> {
    let mut generator = KeyGenerator::new(1);
    let stored = generator.generate_stored(scale.key_count());
    let fixture = StoreFixture::with_entries(scale.options(), &stored, VALUE)?;
    let measure_row = |(present, threads)| {
        let lookups_per_thread = scale.scale_lookup_count(SLICE_COUNT / 2) * 2 * SLICE_LOOKUPS;
        let mut lookups = generator.generate_absent(threads * lookups_per_thread);
        generator.mix_in_stored_keys(&mut lookups, &stored, if present { 1.0 } else { 0.0 });
        let times = thread::scope(|scope| {
            let partitions = lookups.chunks(lookups_per_thread);
            let readers: Vec<_> =
                partitions.map(|keys| scope.spawn(|| time_interleaved(&fixture, keys))).collect();
            readers.into_iter().map(crate::error::join_thread).collect::<Result<Vec<_>, Error>>()
        })?;
        let median_nanos = |kind: usize| {
            compute_median(times.iter().flat_map(|samples| samples[kind].iter().copied()))
        };
        Ok(Row {
            present,
            threads,
            counted_nanoseconds: median_nanos(0),
            uncounted_nanoseconds: median_nanos(1),
        })
    };
    [(false, 1), (false, 2), (true, 1), (true, 2)].into_iter().map(measure_row).collect()
}

/// Returns the nanoseconds per get of each counted slice and each uncounted slice.
fn time_interleaved(db: &Db, keys: &[Key]) -> Result<[Vec<f64>; 2]> {
    let (mut counted, mut uncounted) = (Vec::new(), Vec::new());
    for pair in keys.as_chunks::<{ 2 * SLICE_LOOKUPS }>().0 {
        let (first, second) = pair.split_at(SLICE_LOOKUPS);
        counted.push(time_gets(first, |key| db.get(key))?);
        uncounted.push(time_gets(second, |key| db.get_uncounted(key))?);
    }
    Ok([counted, uncounted])
}

fn time_gets(keys: &[Key], get: impl Fn(&Key) -> tamis::Result<Option<Value>>) -> Result<f64> {
    let started = Instant::now();
    for key in keys {
        black_box(get(key)?);
    }
    Ok(started.elapsed().as_nanos() as f64 / keys.len() as f64)
}
