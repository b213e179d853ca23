//! Measurements on freshly opened stores.

use std::collections::BTreeMap;

use anyhow::Result;

use super::reads::{create_rng, get_checked, scan_all};
use crate::dataset::KeyDistribution;
use crate::engines::{EngineConfig, EngineKind};
use crate::report::Row;
use crate::runner::{CaseRunner, compute_median, measure_elapsed};
use crate::system;

/// Gets per round, few enough that nearly every page is read for the first time.
const COLD_GETS: usize = 400;
/// Large enough to include some false positives.
const FILTERED_COLD_GETS: usize = 20_000;
const COLD_SCAN_ENTRIES: u64 = 500_000;

pub fn measure_open(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.close()?;
    let (data, mut times, mut heap) = (&runner.data, Vec::new(), Vec::new());
    for &candidate in &runner.candidates {
        let open = || candidate.open(&runner.store_path(candidate), runner.config);
        let seconds = (0..3).map(|_| Ok(measure_elapsed(open)?.1)).collect::<Result<_>>()?;
        times.push((candidate, compute_median(seconds) * 1e3));

        // The other engines' heap is mostly block cache, whose size is a setting.
        if candidate.kind == EngineKind::Tamis {
            let before = system::heap_bytes();
            let store = open()?;
            for distribution in [KeyDistribution::Absent, KeyDistribution::Present] {
                get_checked(
                    data,
                    &*store,
                    &data
                        .sample_keys(distribution, runner.scale_count(500_000), &mut create_rng(0))
                        .to_slices(),
                    distribution,
                )?;
            }
            store.settle()?;
            let filters = store.filter_bytes().unwrap_or_default() as f64;
            heap.push((candidate, (system::heap_bytes() - before - filters) / data.keys as f64));
        }
    }
    Ok(vec![Row::new("open, ms", times), Row::new("heap beyond filters, bytes a key", heap)])
}

pub fn measure_cold_reads(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let rounds = runner.arguments.rounds;
    for (name, distribution) in
        [("absent", KeyDistribution::Absent), ("present", KeyDistribution::Present)]
    {
        reopen_cold(runner, EngineConfig { disables_read_ahead: true, ..runner.config })?;
        let mut pages = BTreeMap::new();
        let times = runner.measure_interleaved(rounds, |candidate, store, round| {
            let is_filtered = !distribution.is_present() && !candidate.kind.is_b_tree();
            let count =
                runner.scale_count(if is_filtered { FILTERED_COLD_GETS } else { COLD_GETS });
            let keys = runner.data.sample_keys(distribution, count, &mut create_rng(round));
            let before = system::read_bytes()?;
            let ((), seconds) = measure_elapsed(|| {
                get_checked(&runner.data, store, &keys.to_slices(), distribution)
            })?;
            let read_pages = (system::read_bytes()? - before) as f64 / system::PAGE_BYTES as f64;
            pages.entry(candidate.to_string()).or_insert((candidate, 0.0)).1 +=
                read_pages / (count as f64 * rounds as f64);
            Ok(seconds * 1e6 / count as f64)
        })?;
        rows.push(Row::new(&format!("cold {name} get, µs"), times));
        if distribution.is_present() {
            rows.push(Row::new("cold present get, pages read", pages.into_values()));
        }
    }
    reopen_cold(runner, runner.config)?;
    let times = runner.measure_interleaved(1, |_, store, _| {
        let (entries, seconds) =
            measure_elapsed(|| scan_all(&runner.data, store, COLD_SCAN_ENTRIES))?;
        Ok(seconds * 1e9 / entries as f64)
    })?;
    rows.push(Row::new("cold scan, ns an entry", times));
    Ok(rows)
}

pub fn measure_compaction(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    let (keys, mut rounds) = (runner.data.keys, Vec::new());
    for _ in 0..runner.arguments.rounds.min(3) {
        runner.reopen(runner.config)?;
        for store in &runner.stores {
            runner.write(&**store, 0..keys / 10, Some(0))?;
            store.flush().and_then(|()| store.settle())?;
        }
        reopen_cold(runner, runner.config)?;
        rounds.push(runner.measure_interleaved(1, |_, store, _| {
            let ((), seconds) = measure_elapsed(|| store.compact())?;
            scan_all(&runner.data, store, u64::MAX)?;
            Ok(seconds * 1e9 / keys as f64)
        })?);
    }
    let median_for_engine = |(engine, &candidate): (usize, _)| {
        (candidate, compute_median(rounds.iter().map(|r| r[engine].1).collect()))
    };
    Ok(vec![Row::new(
        "cold compaction, ns a key",
        runner.candidates.iter().enumerate().map(median_for_engine),
    )])
}

/// Reopening clears the engines' block caches and unmaps their pages, which eviction would skip.
fn reopen_cold(runner: &mut CaseRunner, config: EngineConfig) -> Result<()> {
    runner.close_and_evict()?;
    runner.reopen(config)?;
    runner.evict_stores()
}
