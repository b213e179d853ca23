//! Counts of wasted probes, in passes that are not timed.

use anyhow::Result;

use super::reads::{CHUNK_KEY_COUNT, create_rng, get_checked};
use crate::dataset::KeyDistribution;
use crate::engines::{Engine, EngineConfig, EngineKind};
use crate::report::Row;
use crate::runner::CaseRunner;

const CHUNKS_PER_PASS: usize = 2000;

pub fn run(runner: &mut CaseRunner) -> Result<Vec<Row>> {
    runner.reopen(EngineConfig { collects_statistics: true, ..runner.config })?;
    let (data, stores) = (&runner.data, || {
        runner
            .candidates
            .iter()
            .map(|candidate| candidate.kind)
            .zip(runner.stores.iter().map(Box::as_ref))
    });
    let chunks = runner.scale_count(CHUNKS_PER_PASS);
    let count_wasted_probes = |name, distribution, peer| -> Result<Row> {
        let mut values = Vec::new();
        for (kind, store) in stores().filter(|(_, store)| store.wasted_probes().is_some()) {
            let rng = &mut create_rng(0);
            // The first pass lets Tamis adapt. The second, with other keys, is counted.
            let mut run_pass = || -> Result<u64> {
                for _ in 0..chunks {
                    get_checked(
                        data,
                        store,
                        &data.sample_keys(distribution, CHUNK_KEY_COUNT, rng).to_slices(),
                        distribution,
                    )?;
                }
                Ok(store.wasted_probes().unwrap_or_default())
            };
            let (before, after) = (run_pass()?, run_pass()?);
            let gets = chunks * CHUNK_KEY_COUNT;
            values.push((kind, (after - before) as f64 * 1e3 / gets as f64));
        }
        Ok(Row::new(name, values).compare_with(|kind| kind == peer))
    };

    let uniform = count_wasted_probes(
        "wasted probes per 1,000 absent gets",
        KeyDistribution::Absent,
        EngineKind::RocksdbBloom,
    )?;
    let bits = |(kind, store): (_, &dyn Engine)| {
        Some((kind, store.filter_bytes()? as f64 * 8.0 / data.keys as f64))
    };
    let bits = Row::new("filter bits a key", stores().filter_map(bits)).unranked();
    let runs = || stores().filter_map(|(kind, store)| Some((kind, store.run_entries()?)));
    Ok(vec![
        Row::new("sorted runs", runs().map(|(kind, runs)| (kind, runs.len() as f64))),
        bits,
        uniform,
        Row::new(
            "the bound for these runs at 10 bits",
            runs().map(|(k, r)| (k, 1e3 * compute_waste_bound(&r))),
        ),
        count_wasted_probes(
            "wasted probes, 90% in 5% of the range",
            KeyDistribution::AbsentSkewed,
            EngineKind::RocksdbRibbon,
        )?,
    ])
}

/// Lower bound on the probes that hash filters waste per uniform absent key: 2^(H - 10), where H is
/// the entropy of the runs' key fractions.
fn compute_waste_bound(runs: &[u64]) -> f64 {
    let total: u64 = runs.iter().sum();
    let shares = runs.iter().map(|&entries| entries as f64 / total as f64);
    (shares.map(|share| -share * share.log2()).sum::<f64>() - 10.0).exp2()
}
