//! Scans for absent tenants in keys made of a tenant and a time, with and without prefix filters.

use std::time::Instant;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use tamis::{PrefixLength, Stats};

use super::{Scale, StoreFixture};
use crate::Result;

const TENANT_BYTES: usize = 8;
/// The mean number of entries of a tenant.
pub const TENANT_KEYS: usize = 100;
/// Number of scans per store.
const SCAN_COUNT: usize = 1_000_000;
const VALUE: &[u8] = &[7; 32];

/// Results for one store.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The configured prefix length.
    pub setting: PrefixLength,
    /// The length in use at the end.
    pub prefix_length: Option<usize>,
    /// Run count.
    pub runs: usize,
    /// Final size of the prefix filters, in bits per stored key.
    pub prefix_bits_per_key: f64,
    /// The first quarter of the scans, in which a length may still be chosen.
    #[serde(rename = "early")]
    pub warmup: ScanStats,
    /// The remaining scans.
    #[serde(rename = "late")]
    pub steady_state: ScanStats,
}

/// Probe counts and latency of a sequence of scans.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ScanStats {
    /// Number of scans.
    pub scans: u64,
    /// Number of tables searched.
    pub tables_searched: u64,
    /// Number of entries returned, expected to be 0.
    pub entries_found: u64,
    /// Mean time per scan.
    pub nanoseconds: f64,
}

/// Runs the same scans with `PrefixLength::Off`, `Fixed` and `Auto`.
pub fn run(scale: Scale) -> Result<Vec<Row>> {
    let mut random = SmallRng::seed_from_u64(1);
    // Stored tenants are even and absent ones odd.
    let tenants: Vec<u64> =
        (0..scale.key_count() / TENANT_KEYS).map(|_| random.random::<u64>() & !1).collect();
    let key = |time: u64| {
        let tenant = tenants[random.random_range(0..tenants.len())];
        (u128::from(tenant) << 64 | u128::from(time)).to_be_bytes()
    };
    let keys: Vec<_> = (0..scale.key_count() as u64).rev().map(key).collect();
    let absent: Vec<_> = (0..scale.scale_lookup_count(SCAN_COUNT))
        .map(|_| (random.random::<u64>() | 1).to_be_bytes())
        .collect();

    let measure_row = |setting| {
        let fixture =
            StoreFixture::with_entries(scale.options().prefix_length(setting), &keys, VALUE)?;
        let (warmup, steady_state) = absent.split_at(absent.len() / 4);
        let (warmup, steady_state, stats) = (
            scan_tenants(&fixture, warmup)?,
            scan_tenants(&fixture, steady_state)?,
            fixture.stats(),
        );
        let keyspace = &stats.keyspaces[0];
        Ok(Row {
            setting,
            prefix_length: keyspace.prefix_length,
            runs: stats.runs.len(),
            prefix_bits_per_key: 8.0 * keyspace.prefix_filter_bytes as f64 / keys.len() as f64,
            warmup,
            steady_state,
        })
    };
    let settings = [PrefixLength::Off, PrefixLength::Fixed(TENANT_BYTES), PrefixLength::Auto];
    settings.into_iter().map(measure_row).collect()
}

fn scan_tenants(fixture: &StoreFixture, tenants: &[[u8; TENANT_BYTES]]) -> Result<ScanStats> {
    let count_scan_probes = |stats: Stats| stats.scan_probes_wasted + stats.scan_probes_useful;
    let (before, started, mut entries_found) =
        (count_scan_probes(fixture.stats()), Instant::now(), 0);
    for entry in tenants.iter().flat_map(|tenant| fixture.prefix(tenant)) {
        entries_found += entry.map(|_| 1)?;
    }
    let nanoseconds = started.elapsed().as_nanos() as f64 / tenants.len() as f64;
    let tables_searched = count_scan_probes(fixture.stats()) - before;
    Ok(ScanStats { scans: tenants.len() as u64, tables_searched, entries_found, nanoseconds })
}
