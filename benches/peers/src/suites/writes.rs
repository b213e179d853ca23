//! Loads into empty stores.

use std::time::Instant;

use anyhow::Result;

use super::reads::{CHUNK_KEY_COUNT, create_rng, get_checked};
use crate::dataset::KeyDistribution;
use crate::engines::EngineKind;
use crate::report::Row;
use crate::runner::CaseRunner;
use crate::system;
use crate::tuning::Candidate;

/// Loads a new store. Returns the nanoseconds per write until the last write returns, until the
/// store has settled and until it has settled for reads; the megabytes written at the last two
/// points; and the megabytes on disk.
fn measure_load(runner: &CaseRunner, candidate: Candidate) -> Result<[f64; 6]> {
    runner.remove_store(candidate)?;
    system::sync(&runner.dir)?;
    let bytes_before = system::written_bytes()?;
    let count_megabytes = || anyhow::Ok((system::written_bytes()? - bytes_before) as f64 / 1e6);
    let open = || candidate.open(&runner.store_path(candidate), runner.config);
    let store = open()?;
    let start = Instant::now();
    let write_count = runner.load(&*store)?;
    let get_nanos_per_write = || start.elapsed().as_secs_f64() * 1e9 / write_count as f64;
    let returned = get_nanos_per_write();
    store.flush().and_then(|()| store.settle())?;
    let (settled, written) = (get_nanos_per_write(), count_megabytes()?);
    store.settle_for_reads()?;
    let (settled_for_reads, written_for_reads) = (get_nanos_per_write(), count_megabytes()?);
    let keys =
        runner.data.sample_keys(KeyDistribution::Present, CHUNK_KEY_COUNT, &mut create_rng(0));
    get_checked(&runner.data, &*store, &keys.to_slices(), KeyDistribution::Present)?;
    drop(store);
    // Some engines delete obsolete files only when they are next opened.
    drop(open()?);
    runner.mark_loaded(candidate)?;
    let disk = system::disk_bytes(&runner.store_path(candidate))? as f64 / 1e6;
    Ok([returned, settled, settled_for_reads, written, written_for_reads, disk])
}

pub fn measure_batched_load(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    let [returned, settled, settled_for_reads, written, written_for_reads, disk] =
        runner.measure_long_rounds(&[1], |candidate| measure_load(runner, candidate))?;
    let create_time_row =
        |name, values| Row::new(name, values).compare_with(EngineKind::has_crash_recovery);
    let create_size_row = |name, values| {
        Row::new(name, values).compare_with(|kind| kind.has_crash_recovery() && !kind.is_b_tree())
    };
    Ok(vec![
        create_time_row("batched load, ns a write", returned),
        create_time_row("batched load until settled, ns a write", settled),
        create_time_row("batched load until settled for reads, ns a write", settled_for_reads),
        create_size_row("written, MB", written),
        create_size_row("written until settled for reads, MB", written_for_reads),
        create_size_row("on disk, MB", disk),
    ])
}
