//! Chooses the prefix length of a keyspace's filters for scans from a sample of empty scans.

use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use tamis_filters::key::common_prefix_bytes;

use super::filter_set::FilterSet;
use super::routes::scan_counter;
use super::trainer::sort_and_deduplicate;
use crate::base::cursor::{Cursor, Direction};
use crate::base::error::Result;
use crate::base::options::PrefixLength;
use crate::table::TableCursor;
use crate::version::KeyspaceVersion;
use crate::version::table_file::TableFile;

/// Fewer distinct empty scans than this say too little about the next ones.
const MIN_DISTINCT_SCANS: usize = 16;

/// The prefix lengths at which a filter would have avoided one probe of one scan. It is empty if the
/// table has keys with the scan's whole prefix.
type EffectiveLengths = RangeInclusive<usize>;

/// Returns the shortest length that avoids the most probes, since shorter prefixes are fewer. It
/// must avoid a quarter of all probes, or half of those that `current` still wastes.
fn select_length(probes: &[EffectiveLengths], current: Option<usize>) -> Option<usize> {
    let count_avoided =
        |length: usize| probes.iter().filter(|probe| probe.contains(&length)).count();
    let mut lengths: Vec<usize> = probes.iter().map(|probe| *probe.start()).collect();
    lengths.sort_unstable();
    lengths.dedup();
    let best = lengths.into_iter().rev().max_by_key(|&length| count_avoided(length))?;
    let wasted_count = probes.len() - current.map_or(0, count_avoided);
    let gain = wasted_count.saturating_sub(probes.len() - count_avoided(best));
    let min_gain =
        if current.is_some() { wasted_count.div_ceil(2) } else { probes.len().div_ceil(4) };
    (gain >= min_gain.max(1)).then_some(best)
}

fn find_effective_lengths(table: &TableFile, prefix: &[u8]) -> Result<EffectiveLengths> {
    let mut shared_bytes = 0;
    for direction in [Direction::Forward, Direction::Backward] {
        let cursor = TableCursor::new(table.reader(), Bound::Included(prefix), direction)?;
        let neighbor_bytes =
            cursor.entry().map_or(0, |entry| common_prefix_bytes(entry.key, prefix));
        shared_bytes = shared_bytes.max(neighbor_bytes);
    }
    Ok(shared_bytes + 1..=prefix.len())
}

/// Returns a better prefix length for the empty scans with these `prefixes`, if there is one.
pub(super) fn choose_prefix_length(
    keyspace: &KeyspaceVersion,
    prefixes: &[Vec<u8>],
) -> Option<usize> {
    let probes = prefixes.iter().flat_map(|prefix| {
        let tables = keyspace.runs.iter().filter_map(|run| run.find_table(prefix));
        // A corrupt block is reported to those who read it. Here it is only one probe less.
        tables.filter_map(|table| find_effective_lengths(&table.file, prefix).ok())
    });
    select_length(&probes.collect::<Vec<_>>(), keyspace.settings.chosen_prefix_bytes)
}

impl FilterSet {
    /// Returns a keyspace whose scans have wasted enough probes to choose its prefix length, with the
    /// distinct prefixes of its empty scans.
    pub(super) fn take_empty_scans(&mut self) -> Option<(Arc<KeyspaceVersion>, Vec<Vec<u8>>)> {
        self.registry.keyspaces.iter_mut().find_map(|(&id, state)| {
            let (schedule, sample) = (&mut state.schedule, &state.routes.samples.empty_scans);
            let keyspace = self.registry.version.keyspaces.get(id)?;
            if keyspace.settings.prefix_length != PrefixLength::Auto
                || sample.len() < MIN_DISTINCT_SCANS
            {
                return None;
            }
            let wasted = state.routes.scan_counters.sum_counters()[scan_counter::WASTED];
            schedule.prefix_backoff.wasted_probe_count += wasted
                .saturating_sub(std::mem::replace(&mut schedule.collected_scan_waste, wasted));
            let prefixes = schedule
                .prefix_backoff
                .is_due()
                .then(|| sort_and_deduplicate(sample.copy_keys()))?;
            sample.clear();
            schedule.prefix_backoff.record_attempt(keyspace.entry_count());
            (prefixes.len() >= MIN_DISTINCT_SCANS).then(|| (Arc::clone(keyspace), prefixes))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shortest_length_that_avoids_the_most_probes_is_chosen() {
        assert_eq!(select_length(&[3..=8, 5..=8, 6..=12, 10..=12], None), Some(6));
    }

    #[test]
    fn scans_that_no_prefix_rules_out_get_no_filter() {
        let present = EffectiveLengths::new(9, 8);
        let probes: Vec<_> = std::iter::repeat_n(present, 9).chain(Some(2..=8)).collect();
        assert_eq!(select_length(&probes, None), None);
    }

    #[test]
    fn an_effective_length_is_kept() {
        assert_eq!(select_length(&[3..=8, 5..=8], Some(8)), None);
        assert_eq!(select_length(&[3..=8, 5..=8, 5..=8], Some(4)), Some(5));
    }
}
