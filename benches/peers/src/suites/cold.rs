//! Latencies on copies of the stores, with none of their files in the page cache.

use std::fs::File;
use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rustix::fs::{Advice, fadvise};

use super::reads::{MULTI_GET_KEY_COUNT, create_rng, get_checked, multi_get_checked};
use crate::dataset::KeyDistribution::Present;
use crate::engines::EngineKind;
use crate::page_cache::PageCacheLimiter;
use crate::report::Row;
use crate::runner::{CaseRunner, compute_median, measure_elapsed};
use crate::system::{self, PAGE_BYTES};

/// Keys in a round, after which the files are evicted. They touch about 5 MB.
const ROUND_KEY_COUNT: usize = 20 * MULTI_GET_KEY_COUNT;
/// Untimed gets that make every table load its index.
const WARMUP_KEY_COUNT: usize = 4000;

pub fn measure_multi_get(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.close()?;
    for &candidate in &runner.candidates {
        runner.copy_store(candidate)?;
        let store = candidate.open(&runner.copy_path(candidate), runner.config)?;
        let key_count = runner.scale_count(WARMUP_KEY_COUNT);
        let keys = runner.data.sample_keys(Present, key_count, &mut create_rng(u64::MAX));
        multi_get_checked(&runner.data, &*store, &keys.to_slices(), Present)?;
        store.settle()?;
        runner.stores.push(store);
    }
    let mut page_read_times = Vec::new();
    let times =
        runner.measure_interleaved(runner.arguments.rounds, |candidate, store, round| {
            let (dir, rng) = (runner.copy_path(candidate), &mut create_rng(round));
            let mut limiter = PageCacheLimiter::new(&dir, 0)?;
            if candidate.kind == EngineKind::Tamis {
                page_read_times.push(time_overlapped_page_reads(&dir, rng)?);
                limiter.evict()?;
            }
            let keys = runner.data.sample_keys(Present, ROUND_KEY_COUNT, rng);
            let keys = keys.to_slices();
            let read = || multi_get_checked(&runner.data, store, &keys, Present);
            Ok(measure_elapsed(read)?.1 * 1e6 / keys.len() as f64)
        })?;
    runner.stores.clear();
    runner.candidates.iter().try_for_each(|&candidate| runner.remove_copy(candidate))?;
    let page_read_time =
        (!page_read_times.is_empty()).then(|| (EngineKind::Tamis, compute_median(page_read_times)));
    Ok(vec![
        Row::new("64 cold keys at once, µs a key", times),
        Row::new("64 overlapped page reads with no store, µs a page", page_read_time),
    ])
}

/// Announces 64 random pages of Tamis's tables with `posix_fadvise`, then reads them. Returns the
/// microseconds for each page.
fn time_overlapped_page_reads(dir: &Path, rng: &mut SmallRng) -> Result<f64> {
    let mut tables = Vec::new();
    for path in system::list_files(dir)? {
        if path.extension().is_some_and(|extension| extension == "table") {
            let file = File::open(path)?;
            fadvise(&file, 0, None, Advice::Random)?;
            tables.push((file.metadata()?.len() / PAGE_BYTES, file));
        }
    }
    let mut pages = Vec::new();
    for _ in 0..ROUND_KEY_COUNT {
        let (page_count, file) = tables.choose_weighted(rng, |table| table.0)?;
        pages.push((file, rng.random_range(0..*page_count) * PAGE_BYTES));
    }
    let mut buffer = [0; PAGE_BYTES as usize];
    let ((), seconds) = measure_elapsed(|| {
        for batch in pages.chunks(MULTI_GET_KEY_COUNT) {
            for &(file, offset) in batch {
                fadvise(file, offset, NonZero::new(PAGE_BYTES), Advice::WillNeed)?;
            }
            batch.iter().try_for_each(|(file, offset)| file.read_exact_at(&mut buffer, *offset))?;
        }
        Ok(())
    })?;
    Ok(seconds * 1e6 / pages.len() as f64)
}

/// Times opening and one get of an ingested key, from the disk and then from the page cache.
pub fn measure_first_get(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.close()?;
    runner.candidates.iter().try_for_each(|&candidate| runner.copy_store(candidate))?;
    let mut samples = vec![[Vec::new(), Vec::new()]; runner.candidates.len()];
    for round in 0..runner.arguments.rounds {
        let keys = runner.data.generate_keys([round]);
        for (&candidate, samples) in runner.candidates.iter().zip(&mut samples) {
            let dir = runner.copy_path(candidate);
            let open_and_get = || {
                let store = candidate.open(&dir, runner.config)?;
                get_checked(&runner.data, &*store, &keys.to_slices(), Present)?;
                Ok(store)
            };
            system::evict(&dir)?;
            let (store, cold_seconds) = measure_elapsed(open_and_get)?;
            store.settle()?;
            drop(store);
            samples[0].push(cold_seconds * 1e3);
            samples[1].push(measure_elapsed(open_and_get)?.1 * 1e3);
        }
    }
    runner.candidates.iter().try_for_each(|&candidate| runner.remove_copy(candidate))?;
    let create_row = |name, index: usize| {
        let medians = samples.iter().map(|samples| compute_median(samples[index].clone()));
        Row::new(name, runner.candidates.iter().copied().zip(medians))
    };
    Ok(vec![
        create_row("opening to first get, cold, ms", 0),
        create_row("opening to first get, cached, ms", 1),
    ])
}
