//! Scans that make a store build range filters, and the statistics that show them.

use std::ops::Bound;

use rand::prelude::*;
use tamis::hooks::TableInfo;
use tamis::{Db, Keyspace, Options, TableStats};

use super::Entries;
use super::reading::to_owned_entry;

/// Fixes the cost of every probe, so that no decision depends on measured time. At a `cost` of 1,000, a few
/// wasted probes pay for a range filter.
pub fn with_probe_cost(options: Options, cost: f64) -> Options {
    options.probe_cost(move |_: &TableInfo| Ok(cost))
}

pub fn list_tables(db: &Db) -> Vec<TableStats> {
    db.stats().runs.into_iter().flat_map(|run| run.tables).collect()
}

pub fn count_range_filters(db: &Db) -> usize {
    list_tables(db).iter().filter(|table| table.range_filter.is_some()).count()
}

/// Makes `count` scans that start just after a key of `entries`, and checks their first entries. With
/// `is_seek` they are unbounded, and otherwise end before the next key can.
pub fn scan_beside_keys(
    keyspace: &Keyspace,
    entries: &Entries,
    count: usize,
    is_seek: bool,
    rng: &mut StdRng,
) {
    let keys: Vec<&Vec<u8>> = entries.keys().collect();
    for key in keys.choose_iter(rng).into_iter().flatten().take(count) {
        let [start, end] = [1, 2].map(|byte| [key, &[byte][..]].concat());
        let bounds =
            (Bound::Included(start), if is_seek { Bound::Unbounded } else { Bound::Excluded(end) });
        let expected =
            entries.range(bounds.clone()).next().map(|(key, value)| (key.clone(), value.clone()));
        assert_eq!(
            keyspace.range(bounds).next().map(|entry| to_owned_entry(entry.unwrap())),
            expected
        );
    }
}
