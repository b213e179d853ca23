//! One live memory budget for the filters of another engine's 50 files.
//!
//! The files hold 10,000 keys each, in disjoint key ranges. 99% of the lookups go to a hot range
//! of two files, which moves four times, and 1% go anywhere. One lookup in 50 is of a stored key.
//! The baseline gives every file the same share of the same budget and sees the same lookups.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamis_filters::budget::{FilterHandle, FilterManager, FilterRegistration};
use tamis_filters::{Filter, FilterBuilder, FilterKind, HashKind, KeyHasher, Models, StoredFilter};

const FILE_COUNT: u64 = 50;
const KEYS_PER_FILE: u64 = 10_000;
const KEYS_PER_BLOCK: usize = 100;
const HOT_FILE_COUNT: u64 = 2;
/// The first hot file of each phase.
const HOT_RANGE_STARTS: [u64; 5] = [3, 40, 17, 28, 9];
const READER_COUNT: u64 = 2;
const LOOKUPS_PER_PHASE: u64 = 500_000;
const LOOKUPS_PER_BATCH: u64 = 250;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

// ---- Begin glue ----
fn register_files(manager: &mut FilterManager, files: &[DataFile]) -> Result<Vec<FilterHandle>> {
    let mut handles = Vec::new();
    for (id, file) in (0..).zip(files) {
        let blob = fs::read(&file.filter_path)?;
        let stored = StoredFilter::parse(&blob, &Models::default())?;
        // The files are disjoint, so they form one run. They replace no other files.
        handles.push(manager.register_filter(FilterRegistration::new(id, 0, &stored), []));
    }
    rebalance_filters(manager, files)?;
    Ok(handles)
}

fn rebalance_filters(manager: &mut FilterManager, files: &[DataFile]) -> Result<()> {
    let report = manager.rebalance_filters(&mut |id| fs::read(&files[id as usize].filter_path))?;
    report.failures.into_iter().next().map_or(Ok(()), |(_, error)| Err(error.into()))
}

fn run_maintenance(manager: &mut FilterManager, files: &[DataFile]) -> Result<()> {
    if manager.trigger().is_due() { rebalance_filters(manager, files) } else { Ok(()) }
}

fn lookup_key(handle: &FilterHandle, file: &DataFile, key: &[u8]) -> io::Result<Option<usize>> {
    handle.lookup(key, |key| file.search(key))
}
// ---- End glue ----

/// The other engine's file: sorted 8-byte keys, with its filter in a second file.
struct DataFile {
    data: Mutex<File>,
    /// The first key of each block.
    fences: Vec<[u8; 8]>,
    filter_path: PathBuf,
}

impl DataFile {
    /// Writes the keys and the filter of key range `id`.
    fn create(directory: &Path, id: u64) -> io::Result<Self> {
        let numbers = id * KEYS_PER_FILE..(id + 1) * KEYS_PER_FILE;
        let keys: Vec<[u8; 8]> = numbers.map(|number| encode_key(number, 0)).collect();
        let data_path = directory.join(format!("{id}.data"));
        fs::write(&data_path, keys.as_flattened())?;

        let builder = FilterBuilder::new(KeyHasher::new(HashKind::Xxh3, 7), FilterKind::Auto);
        let filter_path = data_path.with_extension("filter");
        fs::write(&filter_path, builder.build(&keys.iter().map(|k| &k[..]).collect::<Vec<_>>()))?;
        let fences = keys.into_iter().step_by(KEYS_PER_BLOCK).collect();
        Ok(Self { data: Mutex::new(File::open(data_path)?), fences, filter_path })
    }

    /// Reads one block, and returns the index of `key` in it.
    fn search(&self, key: &[u8]) -> io::Result<Option<usize>> {
        let block_index = self.fences.partition_point(|fence| fence[..] <= *key).saturating_sub(1);
        let mut block = [[0; 8]; KEYS_PER_BLOCK];
        let mut data = self.data.lock();
        data.seek(SeekFrom::Start((block_index * size_of_val(&block)) as u64))?;
        data.read_exact(block.as_flattened_mut())?;
        Ok(block.binary_search_by(|stored| stored[..].cmp(key)).ok())
    }
}

/// Stored keys have a `suffix` of 0.
fn encode_key(number: u64, suffix: u32) -> [u8; 8] {
    (number << 32 | u64::from(suffix)).to_be_bytes()
}

/// What the readers share.
struct Engine<'a> {
    files: &'a [DataFile],
    handles: Vec<FilterHandle>,
    static_filters: Vec<Filter>,
}

impl Engine<'_> {
    /// Returns the number of probes that the static filters would have wasted.
    fn run_reader(&self, hot_start: u64, seed: u64, must_wait: impl Fn() -> bool) -> Result<u64> {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut static_wasted_count = 0;
        for lookup_index in 0..LOOKUPS_PER_PHASE / READER_COUNT {
            // The manager never blocks a lookup. This wait bounds the lag of the maintenance
            // thread, so that the result does not depend on the load of the machine.
            while lookup_index.is_multiple_of(LOOKUPS_PER_BATCH) && must_wait() {
                thread::sleep(Duration::from_micros(100));
            }
            let is_hot = random.random_ratio(99, 100);
            let ids = if is_hot { hot_start..hot_start + HOT_FILE_COUNT } else { 0..FILE_COUNT };
            let number = random.random_range(ids.start * KEYS_PER_FILE..ids.end * KEYS_PER_FILE);
            let is_stored = random.random_ratio(1, 50);
            let key = encode_key(number, if is_stored { 0 } else { random.random_range(1..=!0) });

            let index = (number / KEYS_PER_FILE) as usize;
            let entry = lookup_key(&self.handles[index], &self.files[index], &key)?;
            assert_eq!(entry.is_some(), is_stored, "wrong result for key {key:?}");
            let passes = self.static_filters[index].may_contain(&key);
            static_wasted_count += u64::from(passes && !is_stored);
        }
        Ok(static_wasted_count)
    }

    /// Runs the readers, with the calling thread as the maintenance thread.
    fn run_phase(&self, manager: &mut FilterManager, hot_start: u64) -> Result<u64> {
        let (trigger, has_failed) = (manager.trigger().clone(), AtomicBool::new(false));
        let must_wait = || trigger.is_due() && !has_failed.load(Relaxed);
        thread::scope(|scope| {
            let seeds = hot_start * READER_COUNT..(hot_start + 1) * READER_COUNT;
            let readers: Vec<_> = seeds
                .map(|seed| scope.spawn(move || self.run_reader(hot_start, seed, must_wait)))
                .collect();
            while !readers.iter().all(|reader| reader.is_finished()) {
                run_maintenance(manager, self.files)
                    .and_then(|()| check_budget(manager))
                    .inspect_err(|_| has_failed.store(true, Relaxed))?;
                thread::sleep(Duration::from_micros(200));
            }
            readers.into_iter().map(|reader| reader.join().map_err(|_| "a reader panicked")?).sum()
        })
    }
}

fn check_budget(manager: &FilterManager) -> Result<()> {
    let (resident_bytes, budget_bytes) = (manager.resident_bytes(), manager.budget_bytes());
    if resident_bytes > budget_bytes {
        return Err(format!("{resident_bytes} bytes exceed the budget of {budget_bytes}").into());
    }
    Ok(())
}

fn load_static_filter(file: &DataFile, bytes: u64) -> Result<Filter> {
    let blob = fs::read(&file.filter_path)?;
    let stored = StoredFilter::parse(&blob, &Models::default())?;
    Ok(stored.load(&stored.layout().sized(bytes))?)
}

/// Returns how many files had no bytes before they became hot, and got some then.
fn compare_with_static_split(files: &[DataFile], budget_bytes: u64) -> Result<usize> {
    let mut manager = FilterManager::new(budget_bytes);
    let handles = register_files(&mut manager, files)?;
    let static_filters = files.iter().map(|f| load_static_filter(f, budget_bytes / FILE_COUNT));
    let engine = Engine { files, handles, static_filters: static_filters.collect::<Result<_>>()? };

    let bits_per_key = (8 * budget_bytes) as f64 / (FILE_COUNT * KEYS_PER_FILE) as f64;
    println!("budget: {budget_bytes} bytes, {bits_per_key} bits per key");
    let (mut static_wasted_count, mut recovered_count) = (0, 0);
    for hot_start in HOT_RANGE_STARTS {
        let bytes_before = manager.collect_stats()[&hot_start].resident_bytes;
        static_wasted_count += engine.run_phase(&mut manager, hot_start)?;
        let bytes_after = manager.collect_stats()[&hot_start].resident_bytes;
        println!("  file {hot_start:2} becomes hot: {bytes_before:5} -> {bytes_after:5} bytes");
        recovered_count += usize::from(bytes_before == 0 && bytes_after > 0);
    }
    let wasted_count = manager.probe_counts().wasted;
    let ratio = static_wasted_count as f64 / wasted_count as f64;
    println!(
        "  wasted probes: {static_wasted_count} static, {wasted_count} live: {ratio:.1}x fewer"
    );
    assert!(ratio >= 10.0, "expected at least 10x fewer wasted probes, got {ratio:.1}x");
    Ok(recovered_count)
}

fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let files = (0..FILE_COUNT).map(|id| DataFile::create(directory.path(), id));
    let files = files.collect::<io::Result<Vec<_>>>()?;
    compare_with_static_split(&files, 500_000)?;
    // This budget is so small that cold files are sized to nothing.
    let recovered_count = compare_with_static_split(&files, 40_000)?;
    assert!(recovered_count > 0, "expected a file with 0 bytes to get bytes back");
    Ok(())
}
