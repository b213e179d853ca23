//! Reads from warm stores.

use anyhow::{Result, bail, ensure};
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::cases::StoreState;
use crate::dataset::{Dataset, KeyDistribution};
use crate::engines::{Engine, GetCallback};
use crate::report::Row;
use crate::runner::{CaseRunner, measure_elapsed};
use crate::system;

/// Keys are sampled in chunks of this size, outside the timed section.
pub const CHUNK_KEY_COUNT: usize = 1024;
pub const MULTI_GET_KEY_COUNT: usize = 64;
/// Untimed warm-up before each slice, which refills the CPU caches.
const WARMUP_SECONDS: f64 = 0.03;
const SLICE_SECONDS: f64 = 0.04;
/// Maximum entry count of a timed scan.
const MAX_SCAN_ENTRIES: u64 = 1_000_000;
const WARMUP_GET_COUNT: u64 = 200_000;
const MAX_ATTEMPTS: usize = 4;
/// Disk reads tolerated in a cached measurement, such as first-time code page faults.
const MAX_DISK_READ_BYTES: u64 = 64 << 10;
/// Sorts below every key of every case. LMDB takes no empty key.
const MIN_KEY: &[u8] = &[0];

/// Looks up `keys` sequentially and verifies the results.
pub fn get_checked(
    data: &Dataset,
    store: &dyn Engine,
    keys: &[&[u8]],
    distribution: KeyDistribution,
) -> Result<()> {
    verify_gets(data, keys.len(), distribution, |on_result| store.get_each(keys, on_result))
}

/// Looks up `keys` in batches and verifies the results.
pub fn multi_get_checked(
    data: &Dataset,
    store: &dyn Engine,
    keys: &[&[u8]],
    distribution: KeyDistribution,
) -> Result<()> {
    verify_gets(data, keys.len(), distribution, |on_result| {
        keys.chunks(MULTI_GET_KEY_COUNT).try_for_each(|keys| store.multi_get(keys, on_result))
    })
}

fn verify_gets(
    data: &Dataset,
    count: usize,
    distribution: KeyDistribution,
    read: impl FnOnce(GetCallback) -> Result<()>,
) -> Result<()> {
    let mut correct_count = 0;
    read(&mut |key, found| {
        correct_count +=
            usize::from(found == distribution.is_present().then(|| data.value(key, 0)));
    })?;
    ensure!(correct_count == count, "expected {count} correct results, got {correct_count}");
    Ok(())
}

/// Scans from each of `starts`, verifies key order and values, and returns the entry count.
pub fn scan_checked(
    data: &Dataset,
    store: &dyn Engine,
    starts: &[&[u8]],
    limit: usize,
) -> Result<usize> {
    let (mut entries, mut incorrect_count, mut previous) = (0, 0, Vec::new());
    let mut pending = starts.iter();
    store.scan_each(starts, limit, &mut |position, key, value| {
        let is_in_order = match position {
            0 => pending.next().is_some_and(|&start| start == key || start == MIN_KEY),
            _ => *previous < *key,
        };
        incorrect_count += usize::from(!is_in_order || value != data.value(key, 0));
        entries += 1;
        key.clone_into(&mut previous);
    })?;
    ensure!(
        incorrect_count == 0 && pending.len() == 0,
        "{incorrect_count} scanned entries are incorrect, and {} scans are empty",
        pending.len()
    );
    Ok(entries)
}

pub fn scan_all(data: &Dataset, store: &dyn Engine, limit: u64) -> Result<u64> {
    let entries = scan_checked(data, store, &[MIN_KEY], limit as usize)? as u64;
    let expected = limit.min(data.keys);
    ensure!(entries == expected, "expected {expected} scanned entries, got {entries}");
    Ok(entries)
}

/// Brings every block into the engine's cache. Gets follow the scan, since some caches keep rows.
pub fn warm_up(runner: &CaseRunner, store: &dyn Engine) -> Result<()> {
    let data = &runner.data;
    let keys = if runner.config.keyspace_count.is_some() {
        data.generate_keys(0..data.keys)
    } else {
        scan_all(data, store, u64::MAX)?;
        let key_count = data.keys.min(WARMUP_GET_COUNT) as usize;
        data.sample_keys(KeyDistribution::Present, key_count, &mut create_rng(u64::MAX))
    };
    get_checked(data, store, &keys.to_slices(), KeyDistribution::Present)
}

/// Runs `measure` on a warm store, and retries if pages were evicted from the page cache meanwhile.
fn measure_cached(
    runner: &CaseRunner,
    store: &dyn Engine,
    measure: impl Fn() -> Result<f64>,
) -> Result<f64> {
    for _ in 0..MAX_ATTEMPTS {
        let before = system::read_bytes()?;
        let value = measure()?;
        if system::read_bytes()? - before <= MAX_DISK_READ_BYTES {
            return Ok(value);
        }
        warm_up(runner, store)?;
    }
    bail!("cached reads caused disk I/O in all {MAX_ATTEMPTS} attempts")
}

pub fn create_rng(seed: u64) -> SmallRng {
    SmallRng::seed_from_u64(seed)
}

/// The nanoseconds that `read` takes for each key, over one slice of fresh keys.
fn time_slice(
    runner: &CaseRunner,
    distribution: KeyDistribution,
    seed: u64,
    read: impl Fn(&[&[u8]]) -> Result<()>,
) -> Result<f64> {
    let (data, rng) = (&runner.data, &mut create_rng(seed));
    let mut run_for = |limit: f64| {
        let (mut seconds, mut count) = (0.0, 0);
        while seconds < limit / runner.arguments.shrink as f64 {
            let keys = data.sample_keys(distribution, CHUNK_KEY_COUNT, rng);
            let keys = keys.to_slices();
            seconds += measure_elapsed(|| read(&keys))?.1;
            count += keys.len();
        }
        Ok(seconds * 1e9 / count as f64)
    };
    run_for(WARMUP_SECONDS).and_then(|_| run_for(SLICE_SECONDS))
}

/// Derives a seed per row and round, so that no row hits cache entries left by another.
fn derive_seed(name: &str, round: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), round)
}

fn measure_row(
    runner: &mut CaseRunner,
    name: &str,
    distribution: KeyDistribution,
    read: impl Fn(&Dataset, &dyn Engine, &[&[u8]], KeyDistribution) -> Result<()>,
) -> Result<Row> {
    runner.warm_up()?;
    let data = &runner.data;
    let values = runner.measure_interleaved(runner.arguments.rounds, |_, store, round| {
        measure_cached(runner, store, || {
            time_slice(runner, distribution, derive_seed(name, round), |keys| {
                read(data, store, keys, distribution)
            })
        })
    })?;
    Ok(Row::new(name, values))
}

pub fn measure_get(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    let mut distributions = vec![
        ("absent get, ns", KeyDistribution::Absent),
        ("present get, ns", KeyDistribution::Present),
        ("present get, Zipf, ns", KeyDistribution::Zipf),
    ];
    if runner.case.state == StoreState::Churned {
        distributions.push(("get of a deleted key, ns", KeyDistribution::Deleted));
    }
    distributions
        .into_iter()
        .map(|(name, distribution)| measure_row(runner, name, distribution, get_checked))
        .collect()
}

pub fn measure_contains_key(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    let name = "present key without its value, ns";
    Ok(vec![measure_row(runner, name, KeyDistribution::Present, |_, store, keys, _| {
        for key in keys {
            ensure!(store.contains_key(key)?, "stored key {key:?} was reported absent");
        }
        Ok(())
    })?])
}

pub fn measure_multi_get(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    let read = multi_get_checked;
    Ok(vec![
        measure_row(runner, "64 absent keys at once, ns a key", KeyDistribution::Absent, read)?,
        measure_row(runner, "64 present keys at once, ns a key", KeyDistribution::Present, read)?,
    ])
}

pub fn measure_seek(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    let row = measure_row(
        runner,
        "seek and 10 entries, ns",
        KeyDistribution::Present,
        |data, store, starts, _| {
            // Only a scan that reaches the end of the store is shorter.
            let entries = scan_checked(data, store, starts, 10)?;
            ensure!(
                entries * 100 > starts.len() * 10 * 98,
                "expected 10 entries per scan, got {entries} in {} scans",
                starts.len()
            );
            Ok(())
        },
    )?;
    Ok(vec![row])
}

pub fn measure_scan(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.warm_up()?;
    let values = runner.measure_interleaved(runner.arguments.rounds, |_, store, _| {
        measure_cached(runner, store, || {
            let (entries, seconds) =
                measure_elapsed(|| scan_all(&runner.data, store, MAX_SCAN_ENTRIES))?;
            Ok(seconds * 1e9 / entries as f64)
        })
    })?;
    Ok(vec![Row::new("long scan, ns an entry", values)])
}
