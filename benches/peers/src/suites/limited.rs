//! Stores that are larger than memory: each engine has a memory limit, and so has the page cache.

use anyhow::{Context, Result};
use rand::rngs::SmallRng;

use super::reads::{create_rng, get_checked};
use crate::dataset::KeyDistribution;
use crate::engines::Engine;
use crate::page_cache::PageCacheLimiter;
use crate::report::Row;
use crate::runner::CaseRunner;
use crate::system::{self, PAGE_BYTES};
use crate::tuning::Candidate;

/// The page cache is memory too, so equal total memory needs a small allowance.
pub const SMALL_ALLOWANCE_BYTES: u64 = 8_000_000;
/// Gets between two checks of the allowance.
const GETS_PER_CHECK: usize = 128;
/// A count ends after this many pages or `MAX_COUNTED_GETS`.
const COUNTED_PAGES: usize = 40_000;
const MAX_COUNTED_GETS: usize = 4_000_000;
const MAX_WARMUP_GETS: usize = 500_000;

/// A temporary copy of a loaded store, opened under both limits.
pub struct LimitedStore<'a> {
    runner: &'a CaseRunner<'a>,
    pub engine: Box<dyn Engine>,
    pub limiter: PageCacheLimiter,
    rng: SmallRng,
}

impl<'a> LimitedStore<'a> {
    /// Opens the copy that [`CaseRunner::copy_store`] made.
    pub fn open(
        runner: &'a CaseRunner,
        candidate: Candidate,
        allowance_bytes: u64,
    ) -> Result<Self> {
        let dir = runner.copy_path(candidate);
        let engine = candidate.open(&dir, runner.config)?;
        engine.settle()?;
        let limiter = PageCacheLimiter::new(&dir, allowance_bytes)?;
        Ok(Self { runner, engine, limiter, rng: create_rng(u64::MAX) })
    }

    /// Gets keys until either maximum is reached, and returns the pages read for each get. The
    /// result includes background threads. `max_page_count` does not, so that a burst of theirs
    /// cannot end the count.
    fn count_pages_per_get(
        &mut self,
        distribution: KeyDistribution,
        max_page_count: usize,
        max_get_count: usize,
    ) -> Result<f64> {
        let (runner, read_bytes_before) = (self.runner, system::read_bytes()?);
        let thread_bytes_before = system::thread_read_bytes()?;
        let (mut page_count, mut get_count) = (0, 0);
        while page_count < runner.scale_count(max_page_count)
            && get_count < runner.scale_count(max_get_count)
        {
            let keys = runner.data.sample_keys(distribution, GETS_PER_CHECK, &mut self.rng);
            get_checked(&runner.data, &*self.engine, &keys.to_slices(), distribution)?;
            self.limiter.enforce_allowance()?;
            get_count += GETS_PER_CHECK;
            page_count =
                ((system::thread_read_bytes()? - thread_bytes_before) / PAGE_BYTES) as usize;
        }
        let total_page_count = (system::read_bytes()? - read_bytes_before) / PAGE_BYTES;
        eprintln!(
            "  {get_count} gets read {page_count} pages, {total_page_count} with background work"
        );
        Ok(total_page_count as f64 / get_count as f64)
    }

    /// Reads as many bytes as the memory limit, which fills the engine's caches.
    pub fn warm_up(&mut self, distribution: KeyDistribution) -> Result<()> {
        let limit_bytes = self.runner.config.memory_limit_bytes.context("no memory limit")?;
        let page_count = (limit_bytes / PAGE_BYTES) as usize;
        self.count_pages_per_get(distribution, page_count, MAX_WARMUP_GETS)?;
        self.limiter.enforce_during(|| self.engine.settle()).map(drop)
    }
}

/// Counts the pages that each candidate's copy reads for a get, after `prepare` has changed it.
fn count_device_reads(
    runner: &CaseRunner,
    name: &str,
    distribution: KeyDistribution,
    prepare: impl Fn(Candidate) -> Result<()>,
) -> Result<Row> {
    let mut page_counts = Vec::new();
    for &candidate in &runner.candidates {
        runner.copy_store(candidate)?;
        prepare(candidate)?;
        let mut store = LimitedStore::open(runner, candidate, SMALL_ALLOWANCE_BYTES)?;
        // The first pass fills the caches and lets Tamis adapt. The second is counted.
        let mut run_pass =
            || store.count_pages_per_get(distribution, COUNTED_PAGES, MAX_COUNTED_GETS);
        let page_count = run_pass().and_then(|_| run_pass())?;
        page_counts.push((candidate, 1e3 * page_count));
        drop(store);
        runner.remove_copy(candidate)?;
    }
    Ok(Row::new(name, page_counts))
}

pub fn measure_device_reads(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.close()?;
    let count = |name, distribution| count_device_reads(runner, name, distribution, |_| Ok(()));
    Ok(vec![
        count("pages read by 1,000 absent gets", KeyDistribution::Absent)?,
        count("pages read by 1,000 present gets", KeyDistribution::Present)?,
    ])
}

pub fn measure_compacted_device_reads(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.close()?;
    let name = "pages read by 1,000 absent gets, compacted into one run";
    Ok(vec![count_device_reads(runner, name, KeyDistribution::Absent, |candidate| {
        candidate.open(&runner.copy_path(candidate), runner.config)?.compact()
    })?])
}
