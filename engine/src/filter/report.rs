//! The part of [`Stats`] that describes tables and filters.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tamis_filters::budget::{FilterSnapshot, FilterStats};

use super::filter_set::FilterSet;
use super::routes::scan_counter;
use crate::base::breakdown::MemoryStats;
use crate::base::options::PrefixLength;
use crate::base::stats::{
    Figures, Forecast, KeyspaceStats, RangeFilterStats, RunStats, Stats, TableStats,
};
use crate::version::table_file::{TableFile, TableRef};
use crate::version::{KeyspaceVersion, Version};

type FilterStatsById = BTreeMap<u64, FilterStats>;

/// A copy of the filters' state, from which the statistics are computed without the lock.
pub(crate) struct FilterReport {
    /// The fields that do not depend on the tables.
    totals: Stats,
    /// [`FilterSet::sum_metadata_bytes`], which includes a part of each index.
    metadata_bytes: u64,
    version: Version,
    filters: FilterSnapshot,
    forecast: Arc<OnceLock<Forecast>>,
}

impl FilterSet {
    /// It only copies, because commits wait for it.
    pub fn prepare_report(&mut self) -> FilterReport {
        let (context, scans) = (self.probe_context(), self.sum_scan_counts());
        let (probes, settings) = (context.probe_counts(), self.version().settings);
        let samples = self.registry.keyspaces.values().map(|state| &state.routes.samples);
        let sample_bytes = samples
            .map(|all| all.absent_keys.heap_bytes() + all.empty_scans.heap_bytes())
            .sum::<usize>() as u64;
        let totals = Stats {
            lookups: context.lookup_count(),
            probes_avoided: probes.avoided,
            probes_wasted: probes.wasted,
            probes_useful: probes.useful,
            probes_remembered: context.cache_hit_count(),
            scan_probes_avoided: scans[scan_counter::AVOIDED],
            scan_probes_wasted: scans[scan_counter::WASTED],
            scan_probes_useful: scans[scan_counter::USEFUL],
            filter_bytes: self.manager.resident_bytes(),
            filter_budget_bytes: self.manager.budget_bytes(),
            remembered_bytes: self.manager.cache_bytes(),
            entries: self.version().entry_count,
            bytes_written: self.files.tables.written_bytes(),
            sample_bytes,
            memory: MemoryStats {
                filter_bytes: self.manager.resident_bytes(),
                sample_bytes,
                block_cache_bytes: self.files.tables.directory.pool.block_cache.heap_bytes(),
                working_bytes: self.tracker.sum_other_bytes(),
                ..MemoryStats::default()
            },
            memory_limit_bytes: self.tracker.limit_bytes(),
            filter_budget: settings.filter_budget,
            filter_kind: settings.filter_kind,
            allocation: settings.allocation,
            compaction: settings.compaction,
            keyed_hash: settings.keyed_hash,
            ..Stats::default()
        };
        FilterReport {
            totals,
            metadata_bytes: self.sum_metadata_bytes(),
            version: self.version().clone(),
            filters: self.manager.take_snapshot(),
            forecast: Arc::clone(self.forecast.get_or_insert_default()),
        }
    }

    pub(super) fn sum_scan_counts(&self) -> [u64; scan_counter::COUNT] {
        let mut sums = self.dropped_scan_counts;
        for keyspace in self.registry.keyspaces.values() {
            let counts = keyspace.routes.scan_counters.sum_counters();
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        sums
    }
}

impl FilterReport {
    /// Returns the statistics of tables and filters, and the version that they describe.
    pub fn into_stats(mut self) -> (Stats, Version) {
        let filters = self.filters.collect_stats();
        let forecast = *self.forecast.get_or_init(|| self.compute_forecast(&filters));
        let mut stats = Stats { forecast, ..self.totals };
        let mut detail_bytes = 0;
        for keyspace in self.version.keyspaces.values() {
            let (keyspace_stats, runs) = describe_keyspace(keyspace, &filters);
            stats.keyspaces.push(keyspace_stats);
            stats.runs.extend(runs);
            for (_, TableRef { file, .. }) in keyspace.tables() {
                let index_bytes = file.index_bytes();
                stats.table_bytes += file.file_bytes();
                stats.index_bytes += index_bytes + file.metadata_bytes();
                detail_bytes +=
                    file.index_sizes().map_or(0, |[top, ..]| index_bytes.saturating_sub(top));
            }
        }
        stats.memory.index_bytes = stats.index_bytes;
        stats.memory.metadata_bytes =
            (self.metadata_bytes + detail_bytes).saturating_sub(stats.index_bytes);
        (stats, self.version)
    }

    fn compute_forecast(&self, filters: &FilterStatsById) -> Forecast {
        let keyspace_count = self.version.keyspaces.values().filter(|k| !k.runs.is_empty()).count();
        let predict_waste = |rates: BTreeMap<u64, f64>| {
            let waste = filters.iter().map(|(id, filter)| {
                filter.weight / filter.probe_cost * rates.get(id).unwrap_or(&filter.predicted_rate)
            });
            1000.0 * waste.fold(0.0, |sum, waste| sum + waste) / keyspace_count.max(1) as f64
        };
        Forecast {
            half_budget: predict_waste(self.filters.forecast_rates(0.5)),
            current: predict_waste(BTreeMap::new()),
            twice_budget: predict_waste(self.filters.forecast_rates(2.0)),
        }
    }
}

fn describe_keyspace(
    keyspace: &KeyspaceVersion,
    filters: &FilterStatsById,
) -> (KeyspaceStats, Vec<RunStats>) {
    let runs = keyspace.runs.iter().map(|run| {
        let tables = run.tables.iter().filter_map(|table| describe_table(&table.file, filters));
        let tables: Vec<TableStats> = tables.collect();
        let figures = Figures::sum(tables.iter().map(|table| &table.figures));
        RunStats { keyspace: keyspace.name.to_string(), level: run.level, figures, tables }
    });
    let runs: Vec<RunStats> = runs.collect();
    let Figures { entries, filter_bytes, prefix_filter_bytes, .. } =
        Figures::sum(runs.iter().map(|run| &run.figures));
    let stats = KeyspaceStats {
        name: keyspace.name.to_string(),
        entries,
        tombstone_count: keyspace.runs.iter().map(|run| run.tombstone_count).sum(),
        run_count: runs.len(),
        disk_bytes: 0,
        reclaimable_bytes: 0,
        pending_compaction_bytes: 0,
        filter_bytes,
        prefix_filter_bytes,
        prefix_length: get_prefix_length(keyspace, &runs),
        compression: keyspace.settings.compression,
        ttl_millis: keyspace.settings.ttl_millis,
    };
    (stats, runs)
}

/// The fixed length, or else that of the largest table whose range filter holds only prefixes.
fn get_prefix_length(keyspace: &KeyspaceVersion, runs: &[RunStats]) -> Option<usize> {
    if let PrefixLength::Fixed(bytes) = keyspace.settings.prefix_length {
        return Some(bytes);
    }
    let tables = runs.iter().flat_map(|run| &run.tables);
    let lengths =
        tables.filter_map(|table| Some((table.entries, table.range_filter?.prefix_length?)));
    lengths.max().map(|(_, bytes)| bytes)
}

fn describe_table(file: &TableFile, filters: &FilterStatsById) -> Option<TableStats> {
    let keys = filters.get(&file.number)?;
    let prefix_filter_bytes = keys.range_filter.map_or(0, |filter| filter.resident_bytes);
    let range_filter = keys.range_filter.map(|filter| RangeFilterStats {
        max_bytes: filter.max_bytes,
        prefix_length: filter.prefix_bytes,
        weight: filter.weight,
        predicted_rate: filter.predicted_rate,
    });
    let figures = Figures {
        entries: file.entry_count(),
        table_bytes: file.file_bytes(),
        filter_bytes: keys.resident_bytes + prefix_filter_bytes,
        model_bytes: keys.model_bytes,
        prefix_filter_bytes,
        weight: keys.weight,
        predicted_rate: keys.predicted_rate,
        probes_avoided: keys.probe_counts.avoided,
        probes_wasted: keys.probe_counts.wasted,
        probes_useful: keys.probe_counts.useful,
        ..Figures::default()
    };
    Some(TableStats {
        number: file.number,
        first_key: file.first_key().to_vec(),
        last_key: file.last_key().to_vec(),
        kind: keys.kind,
        probe_cost: keys.probe_cost,
        range_filter,
        figures: Figures::sum([&figures].into_iter()),
    })
}
