//! Loads, compacts and reads a store under a memory limit, and measures what the process holds.

use std::io;
use std::time::Instant;

use serde::Serialize;
use tamis::{Batch, Options, ReadMode};

use super::StoreFixture;
use super::page_cache::evict_unmapped_pages;
use super::scaling::poll_maximum;
use crate::workload::Key;
use crate::{Error, Result};

const VALUE: &[u8] = &[7; 100];
const BATCH_KEYS: u64 = 500;
const PAGE_BYTES: f64 = 4096.0;
/// Present gets touch one page in this many, so that few find a page that an earlier one has read.
const PAGES_PER_PRESENT_GET: u64 = 50;
const KEYS_PER_PAGE: u64 = 34;
const ABSENT_GETS_PER_PRESENT_GET: u64 = 50;

/// What to run.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The number of random 16-byte keys, each with a 100-byte value.
    pub key_count: u64,
    /// The store's `memory_limit_bytes`.
    pub limit_bytes: u64,
    /// The store's read mode.
    pub read_mode: ReadMode,
}

/// The measurements of one phase. Memory is the growth since before the store was opened.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Phase {
    /// What the store was doing.
    pub name: &'static str,
    /// The elapsed time.
    pub seconds: f64,
    /// The most live heap, sampled every millisecond.
    pub peak_heap_bytes: u64,
    /// The most resident memory that is not a page of a file, sampled likewise.
    pub peak_resident_bytes: u64,
    /// `Stats::memory_bytes` at the end.
    pub reported_bytes: u64,
    /// The number of tables at the end.
    pub table_count: usize,
    /// For a phase of gets, the pages read from the device for each, starting with none cached.
    pub pages_per_get: Option<f64>,
}

/// A bijection, so that distinct indexes give distinct keys in random order without a list of them.
fn generate_key(index: u64) -> Key {
    let mixed = u128::from(index).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    (mixed ^ mixed >> 64).wrapping_mul(0xda94_2042_e4dd_58b5_d6e8_feb8_6659_fd93).to_be_bytes()
}

/// Runs the phases in order. `heap_bytes` returns the process's live heap size.
///
/// # Errors
/// If the limit is too small, the system is not Linux, or a get gives a wrong answer.
pub fn measure_phases(settings: Settings, heap_bytes: fn() -> usize) -> Result<Vec<Phase>> {
    let Settings { key_count, limit_bytes, read_mode } = settings;
    let (heap_before, resident_before) = (heap_bytes() as u64, read_resident_bytes()?);
    let db = StoreFixture::empty(
        Options::default().memory_limit_bytes(limit_bytes).read_mode(read_mode),
    )?;
    let run_phase = |name, get_count: Option<u64>, workload: &dyn Fn() -> Result<()>| {
        get_count.map(|_| evict_unmapped_pages(db.path())).transpose()?;
        let (start_time, read_before, mut peak_heap) = (Instant::now(), read_device_bytes()?, 0);
        let poll = || {
            peak_heap = peak_heap.max(heap_bytes() as u64);
            Ok(read_resident_bytes()?)
        };
        let peak_resident = poll_maximum(poll, workload)?;
        let page_count = (read_device_bytes()? - read_before) as f64 / PAGE_BYTES;
        let (seconds, stats) = (start_time.elapsed().as_secs_f64(), db.stats());
        Ok(Phase {
            name,
            seconds,
            peak_heap_bytes: peak_heap.saturating_sub(heap_before),
            peak_resident_bytes: peak_resident.saturating_sub(resident_before),
            pages_per_get: get_count.map(|count| page_count / count as f64),
            reported_bytes: stats.memory_bytes,
            table_count: stats.runs.iter().map(|run| run.tables.len()).sum(),
        })
    };
    let load = || {
        for start in (0..key_count).step_by(BATCH_KEYS as usize) {
            let mut batch = Batch::new();
            (start..key_count.min(start + BATCH_KEYS))
                .for_each(|index| batch.put(generate_key(index), VALUE));
            db.write(batch)?;
        }
        Ok(())
    };
    let get_keys = |indexes: &mut dyn Iterator<Item = u64>| {
        for index in indexes {
            if db.get(generate_key(index))?.is_some() != (index < key_count) {
                return Err(Error::from(io::Error::other(format!("wrong answer for key {index}"))));
            }
        }
        Ok(())
    };
    let stride = PAGES_PER_PRESENT_GET * KEYS_PER_PAGE;
    let present_count = key_count.div_ceil(stride);
    let absent_count = present_count * ABSENT_GETS_PER_PRESENT_GET;
    let get_present = || get_keys(&mut (0..key_count).step_by(stride as usize));
    let get_absent = || get_keys(&mut (key_count..key_count + absent_count));
    [
        run_phase("load", None, &load),
        run_phase("compact", None, &|| Ok(db.compact().and_then(|()| db.settle())?)),
        run_phase("present gets", Some(present_count), &get_present),
        run_phase("absent gets", Some(absent_count), &get_absent),
    ]
    .into_iter()
    .collect()
}

fn read_resident_bytes() -> io::Result<u64> {
    Ok(read_process_field("/proc/self/status", "RssAnon:")? << 10)
}

fn read_device_bytes() -> io::Result<u64> {
    read_process_field("/proc/self/io", "read_bytes:")
}

fn read_process_field(path: &str, name: &str) -> io::Result<u64> {
    let text = std::fs::read_to_string(path)?;
    let field = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    field.unwrap_or_default().parse().map_err(io::Error::other)
}
