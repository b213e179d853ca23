//! An in-memory engine around a `FilterManager`.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use tamis_filters::budget::{
    FilterHandle, FilterManager, FilterRegistration, FilterSource, ResizeReport,
};
use tamis_filters::{FilterBuilder, FilterKind, HashKind, KeyHasher, Models, StoredFilter};

pub const HASHER: KeyHasher = KeyHasher::new(HashKind::Xxh3, 0x5EED);

pub type Key = [u8; 8];

/// Files store the keys whose `suffix` is 0.
pub fn encode_key(number: u32, suffix: u32) -> Key {
    (u64::from(number) << 32 | u64::from(suffix)).to_be_bytes()
}

/// Returns the first `count` absent keys of a sequence that cycles through `numbers`.
pub fn generate_absent_keys(numbers: Range<u32>, count: u32) -> impl Iterator<Item = Key> {
    let len = numbers.len() as u32;
    (0..count).map(move |index| encode_key(numbers.start + index % len, 1 + index))
}

fn to_slices(keys: &[Key]) -> Vec<&[u8]> {
    keys.iter().map(|key| &key[..]).collect()
}

/// The keys of a file with their serialized filter.
#[derive(Clone)]
pub struct DataFile {
    pub numbers: Range<u32>,
    pub blob: Arc<[u8]>,
}

impl DataFile {
    /// `Auto` gives four key ranges, and the learned kinds train a model.
    pub fn new(kind: FilterKind, numbers: Range<u32>) -> Self {
        let keys: Vec<Key> = numbers.clone().map(|number| encode_key(number, 0)).collect();
        let cuts = [1, 2, 3].map(|i| encode_key(numbers.start + i * numbers.len() as u32 / 4, 0));
        // Most of the sample is above the stored keys, so that a model has something to learn.
        let sample_numbers = numbers.start..numbers.end + 8 * numbers.len() as u32 + 1;
        let sample_count = if kind.has_model() { sample_numbers.len() as u32 } else { 0 };
        let sample: Vec<Key> =
            generate_absent_keys(sample_numbers, sample_count).step_by(4).collect();
        let (cuts, sample) = (to_slices(&cuts), to_slices(&sample));
        let builder = FilterBuilder::new(HASHER, kind).ranges(&cuts).absent(&sample);
        Self { numbers, blob: builder.build(&to_slices(&keys)).into() }
    }

    pub fn parse_filter(&self) -> StoredFilter<'_> {
        StoredFilter::parse(&self.blob, &Models::default()).unwrap()
    }

    pub fn contains_key(&self, key: Key) -> bool {
        let value = u64::from_be_bytes(key);
        value as u32 == 0 && self.numbers.contains(&((value >> 32) as u32))
    }
}

/// A filter source that records its calls.
#[derive(Default)]
pub struct MemorySource {
    pub files: BTreeMap<u64, DataFile>,
    pub range_blobs: BTreeMap<u64, Arc<[u8]>>,
    pub failing_ids: BTreeSet<u64>,
    pub read_count: usize,
    pub resized_ids: BTreeSet<u64>,
}

impl FilterSource for MemorySource {
    type Blob = Arc<[u8]>;

    fn read_blob(&mut self, id: u64) -> io::Result<Arc<[u8]>> {
        self.read_count += 1;
        if self.failing_ids.contains(&id) {
            return Err(io::Error::other("injected read error"));
        }
        Ok(Arc::clone(&self.files[&id].blob))
    }

    fn read_range_blob(&mut self, id: u64) -> io::Result<Arc<[u8]>> {
        Ok(Arc::clone(&self.range_blobs[&id]))
    }

    fn on_resized(&mut self, ids: &[u64]) {
        self.resized_ids.extend(ids);
    }
}

pub struct EngineFixture {
    pub manager: FilterManager,
    pub source: MemorySource,
    pub handles: BTreeMap<u64, FilterHandle>,
}

impl EngineFixture {
    pub fn new(budget_bytes: u64) -> Self {
        let manager = FilterManager::new(budget_bytes);
        Self { manager, source: MemorySource::default(), handles: BTreeMap::new() }
    }

    /// One run of `file_count` loaded ribbons, each over 2,000 keys.
    pub fn with_run(file_count: u32, budget_bytes: u64) -> Self {
        let mut engine = Self::new(budget_bytes);
        for id in 0..file_count {
            let file = DataFile::new(FilterKind::Ribbon, id * 2000..(id + 1) * 2000);
            engine.register_file(id.into(), 0, &file, &[]);
        }
        engine.rebalance_filters();
        engine
    }

    pub fn register_file(&mut self, id: u64, run_id: u64, file: &DataFile, predecessors: &[u64]) {
        let stored = file.parse_filter();
        let [first_key, last_key] =
            [file.numbers.start, file.numbers.end.saturating_sub(1)].map(|n| encode_key(n, 0));
        let registration =
            FilterRegistration::new(id, run_id, &stored).key_bounds(&first_key, &last_key);
        let handle = self.manager.register_filter(registration, predecessors.iter().copied());
        // The cost is fixed so that no result depends on the clock.
        self.manager.set_probe_cost(id, Some(1.0));
        self.handles.insert(id, handle);
        self.source.files.insert(id, file.clone());
    }

    pub fn retire_file(&mut self, id: u64) {
        self.manager.retire_filter(id);
        self.handles.remove(&id);
        self.source.files.remove(&id);
    }

    pub fn rebalance_filters(&mut self) -> ResizeReport {
        let report = self.manager.rebalance_filters(&mut self.source).unwrap();
        self.assert_within_budget();
        report
    }

    pub fn load_new_filters(&mut self) -> ResizeReport {
        let report = self.manager.load_new_filters(&mut self.source).unwrap();
        self.assert_within_budget();
        report
    }

    fn assert_within_budget(&self) {
        let (resident, budget) = (self.manager.resident_bytes(), self.manager.budget_bytes());
        assert!(resident <= budget, "resident_bytes {resident} exceeds budget_bytes {budget}");
    }

    pub fn get_resident_bytes(&mut self, id: u64) -> u64 {
        self.manager.collect_stats()[&id].resident_bytes
    }

    /// Checks the result of a lookup, and returns whether it searched the file.
    pub fn lookup_key(&self, id: u64, key: Key) -> bool {
        let (is_stored, mut was_searched) = (self.source.files[&id].contains_key(key), false);
        let Ok(entry) = self.handles[&id].lookup(&key, |_| {
            was_searched = true;
            Ok::<_, Infallible>(is_stored.then_some(()))
        });
        assert_eq!(entry.is_some(), is_stored, "false negative: key {key:?} in file {id}");
        was_searched
    }

    /// Looks up `count` absent keys all over file `id`, and returns the number of wasted probes.
    pub fn lookup_absent_keys(&self, id: u64, count: u32) -> usize {
        let keys = generate_absent_keys(self.source.files[&id].numbers.clone(), count);
        keys.filter(|&key| self.lookup_key(id, key)).count()
    }

    /// Runs `window_count` windows in which all lookups go to file `id`.
    pub fn run_hot_windows(&mut self, id: u64, window_count: usize) {
        for _ in 0..window_count {
            self.lookup_absent_keys(id, 20_000);
            self.rebalance_filters();
        }
    }

    pub fn assert_no_false_negatives(&self) {
        for (&id, file) in &self.source.files {
            file.numbers.clone().for_each(|number| _ = self.lookup_key(id, encode_key(number, 0)));
        }
    }
}
