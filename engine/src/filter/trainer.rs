//! Trains one model for many tables of a keyspace.
//!
//! A model of the whole keyspace still fits after compactions have moved the bounds of the tables,
//! and a bounded sample is enough for any number of them.

use std::collections::HashMap;
use std::sync::Arc;

use tamis_filters::{FilterBuilder, FilterKind, KeyHasher, MIN_ABSENT_SAMPLE, Trained};

use super::routes::{Candidates, OlderCandidates, Routes};
use crate::base::entry::LookupResult;
use crate::version::table_file::TableFile;

/// The stored keys to train on: this many for each sampled absent key, within the next two bounds.
const EXAMPLES_PER_ABSENT_KEY: usize = 4;
const MIN_EXAMPLES: usize = 32_768;
pub(super) const MAX_EXAMPLES: usize = 140_000;
/// Long keys give fewer examples.
const MAX_EXAMPLE_BYTES: usize = 16 << 20;
/// The keys of each class in the screening run, which is all that unlearnable keys cost.
const SCREENING_KEYS: usize = 8192;
/// With fewer absent keys of its own, a table uses the cuts that suit the whole keyspace.
pub(super) const MIN_TABLE_SAMPLE: usize = 500;
/// A table is cold if its share of the sample is this many times below its share of the keys.
const COLD_FACTOR: u128 = 4;

/// Stored keys in one buffer of bounded size.
#[derive(Default)]
pub(super) struct ExampleKeys {
    bytes: Vec<u8>,
    lengths: Vec<u16>,
}

impl ExampleKeys {
    /// Samples about `count` keys from `tables`, from each in proportion to its size.
    pub fn sample(tables: &[Arc<TableFile>], count: usize) -> Self {
        let bound_lengths = tables.iter().flat_map(|table| table.range_starts().map(<[u8]>::len));
        let key_bytes = bound_lengths.clone().sum::<usize>() / bound_lengths.count().max(1);
        let count = count.min(MAX_EXAMPLE_BYTES / key_bytes.max(1));
        let share =
            count as f64 / tables.iter().map(|table| table.entry_count()).sum::<u64>() as f64;
        let mut examples = Self::default();
        for table in tables {
            // Corruption is reported to whatever needs that table's keys. Training does without.
            _ = table.sample_keys((share * table.entry_count() as f64).ceil() as usize, |key| {
                if examples.bytes.len() < 2 * MAX_EXAMPLE_BYTES {
                    examples.bytes.extend_from_slice(key);
                    examples.lengths.push(key.len() as u16);
                }
            });
        }
        examples
    }

    pub fn to_slices(&self) -> Vec<&[u8]> {
        let mut rest = &*self.bytes;
        self.lengths.iter().map(|&len| rest.split_off(..len.into()).unwrap_or_default()).collect()
    }
}

pub(super) fn sort_and_deduplicate(mut keys: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// Returns the keys of the sorted `sample` that are in the key range of `table`.
pub(super) fn select_keys_in<'a>(sample: &'a [Vec<u8>], table: &TableFile) -> Vec<&'a [u8]> {
    let start = sample.partition_point(|key| **key < *table.first_key());
    let end = sample.partition_point(|key| **key <= *table.last_key());
    sample[start..end].iter().map(Vec::as_slice).collect()
}

/// A keyspace's absent keys and the models that have been trained on them.
pub(super) struct ModelTrainer {
    hasher: KeyHasher,
    /// Sorted, distinct and in no table.
    absent_keys: Vec<Vec<u8>>,
    examples: Option<ExampleKeys>,
    is_learnable: Option<bool>,
    /// By the kind of filter and the logarithm of the table's size, which decides the model's.
    trained: HashMap<(FilterKind, u32), Option<Trained>>,
}

impl ModelTrainer {
    /// Drops the keys of `sample` that have since been stored in a table of `routes` or in `new_table`.
    pub fn new(
        hasher: KeyHasher,
        sample: Vec<Vec<u8>>,
        routes: Option<&Routes>,
        new_table: Option<&TableFile>,
    ) -> Self {
        let mut absent_keys = sort_and_deduplicate(sample);
        absent_keys.retain(|key| {
            let mut older = OlderCandidates::new();
            let current = routes.map(|routes| routes.find_candidates(key, &mut older));
            let candidates = Candidates { current: current.unwrap_or_default(), older: &older };
            let tables = candidates.filter(|c| c.cell.may_contain(key)).map(|c| &*c.table);
            let mut results =
                new_table.map(|file| file.get(key)).into_iter().chain(tables.map(|t| t.get(key)));
            let newest = results.find(|result| !matches!(result, Ok(LookupResult::NotFound)));
            matches!(newest, None | Some(Ok(LookupResult::Deleted)))
        });
        Self { hasher, absent_keys, examples: None, is_learnable: None, trained: HashMap::new() }
    }

    pub fn sample_len(&self) -> usize {
        self.absent_keys.len()
    }

    pub fn select_absent_keys(&self, table: &TableFile) -> Vec<&[u8]> {
        select_keys_in(&self.absent_keys, table)
    }

    /// Returns the keyspace's model for tables of about the size of `table`, whose filters get about
    /// `bytes`. `tables` are all of the keyspace's. With `screen`, a small trial must win first.
    pub fn train_model(
        &mut self,
        tables: &[Arc<TableFile>],
        table: &TableFile,
        kind: FilterKind,
        bytes: u64,
        screen: bool,
    ) -> Option<Trained> {
        let entry_count = tables.iter().map(|table| table.entry_count()).sum();
        if self.sample_len() < MIN_ABSENT_SAMPLE
            || self.is_cold(table, entry_count)
            || screen && !self.is_learnable(tables, entry_count)
        {
            return None;
        }
        let train = || {
            let count = (EXAMPLES_PER_ABSENT_KEY * self.absent_keys.len())
                .clamp(MIN_EXAMPLES, MAX_EXAMPLES);
            let examples = self.examples.get_or_insert_with(|| ExampleKeys::sample(tables, count));
            let absent: Vec<_> = self.absent_keys.iter().map(Vec::as_slice).collect();
            let builder = FilterBuilder::new(self.hasher, kind).bytes(bytes).absent(&absent);
            builder.train(&examples.to_slices(), table.entry_count() as usize)
        };
        self.trained.entry((kind, table.entry_count().max(1).ilog2())).or_insert_with(train).clone()
    }

    /// Whether the table has few sampled keys because lookups go elsewhere, so that the rest of the
    /// sample says nothing about it.
    fn is_cold(&self, table: &TableFile, keyspace_entry_count: u64) -> bool {
        let table_sample_len = self.select_absent_keys(table).len();
        table_sample_len < MIN_TABLE_SAMPLE
            && COLD_FACTOR * table_sample_len as u128 * u128::from(keyspace_entry_count)
                < self.sample_len() as u128 * u128::from(table.entry_count())
    }

    /// Whether a model for the whole keyspace wins on a small part of the keys and the sample.
    fn is_learnable(&mut self, tables: &[Arc<TableFile>], entry_count: u64) -> bool {
        *self.is_learnable.get_or_insert_with(|| {
            let stride = self.absent_keys.len() / SCREENING_KEYS + 1;
            let absent: Vec<_> =
                self.absent_keys.iter().step_by(stride).map(Vec::as_slice).collect();
            let builder = FilterBuilder::new(self.hasher, FilterKind::Auto).absent(&absent);
            let examples = ExampleKeys::sample(tables, SCREENING_KEYS);
            builder.train(&examples.to_slices(), entry_count as usize).is_some()
        })
    }
}
