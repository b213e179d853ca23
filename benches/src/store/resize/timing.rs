//! Times halving and doubling the budget, compared with rebuilding the filters.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime};

use serde::Serialize;
use tamis::FilterBudget;

use crate::Result;
use crate::store::{Scale, StoreFixture};
use crate::workload::KeyGenerator;

/// Each reported time is the median of this many rounds.
const ROUND_COUNT: usize = 5;

/// The times of the three ways to change the filters.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ResizeTimings {
    /// `set_filter_budget` to half the bytes.
    pub halve_seconds: f64,
    /// `set_filter_budget` back to the original size.
    pub double_seconds: f64,
    /// `rebuild_filters`.
    pub rebuild_seconds: f64,
    /// Whether every table file kept its name, modification time and checksum.
    pub tables_unchanged: bool,
}

/// Builds a store with the default filters and times each change.
pub fn time_resizing(scale: Scale) -> Result<ResizeTimings> {
    let fixture = StoreFixture::with_entries(
        scale.options(),
        &KeyGenerator::new(1).generate_stored(scale.key_count()),
        &[],
    )?;
    let (tables, bytes) =
        (fingerprint_table_files(fixture.path())?, fixture.stats().filter_budget_bytes);
    let mut times = [[0.0; ROUND_COUNT]; 3];
    for round in 0..ROUND_COUNT {
        let halve = || fixture.set_filter_budget(FilterBudget::Bytes(bytes / 2));
        let double = || fixture.set_filter_budget(FilterBudget::Bytes(bytes));
        let changes: [&dyn Fn() -> _; 3] = [&halve, &double, &|| fixture.rebuild_filters()];
        for (change, times) in changes.into_iter().zip(&mut times) {
            let started = Instant::now();
            change()?;
            times[round] = started.elapsed().as_secs_f64();
        }
    }
    let [halve_seconds, double_seconds, rebuild_seconds] =
        times.map(crate::store::fixture::compute_median);
    let tables_unchanged = fingerprint_table_files(fixture.path())? == tables;
    Ok(ResizeTimings { halve_seconds, double_seconds, rebuild_seconds, tables_unchanged })
}

fn fingerprint_table_files(directory: &Path) -> Result<BTreeMap<PathBuf, (SystemTime, u32)>> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "table") {
            let fingerprint =
                (fs::metadata(&path)?.modified()?, crc32fast::hash(&fs::read(&path)?));
            files.insert(path, fingerprint);
        }
    }
    Ok(files)
}
