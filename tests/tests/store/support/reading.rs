//! Compares a store's read results with a reference map.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Bound, RangeBounds};

use rand::prelude::*;
use tamis::{Db, Result, Value};

use super::script::{random_absent_key, random_key};
use super::{Entries, StoreContents};

pub type Bounds = (Bound<Vec<u8>>, Bound<Vec<u8>>);
pub type ExpectedEntries = VecDeque<(Vec<u8>, Vec<u8>)>;

/// Returns a stored key, its successor, one of its prefixes, or a random key.
pub fn random_lookup_key(rng: &mut StdRng, entries: &Entries) -> Vec<u8> {
    let key = if rng.random_ratio(1, 5) { random_absent_key(rng) } else { random_key(rng) };
    let stored = entries.range(key.clone()..).next().map_or(&key, |(stored, _)| stored);
    match rng.random_range(0..6) {
        0 => stored[..rng.random_range(0..=stored.len())].to_vec(),
        1 => [stored, &[0][..]].concat(),
        2 | 3 => stored.clone(),
        _ => key,
    }
}

/// Returns bounds of any type and width. The start may exceed the end.
pub fn random_bounds(rng: &mut StdRng, entries: &Entries) -> Bounds {
    let start = random_lookup_key(rng, entries);
    let mut end = start.clone();
    match (rng.random_range(0..4), end.last_mut()) {
        (0, _) => {}
        (1, Some(last)) => *last = last.saturating_add(rng.random_range(1..3)),
        _ => end = random_lookup_key(rng, entries),
    }
    let mut bound = |key| match rng.random_range(0..7) {
        0 => Bound::Unbounded,
        1..4 => Bound::Included(key),
        _ => Bound::Excluded(key),
    };
    (bound(start), bound(end))
}

pub fn select_range(entries: &Entries, bounds: &Bounds) -> ExpectedEntries {
    select_entries(entries, |key| bounds.contains(key))
}

pub fn select_entries(entries: &Entries, predicate: impl Fn(&Vec<u8>) -> bool) -> ExpectedEntries {
    entries.iter().filter(|(key, _)| predicate(key)).map(|(k, v)| (k.clone(), v.clone())).collect()
}

/// Asserts that `scan` yields `expected`, iterating forward, backward or from both ends.
pub fn check_scan(
    mut scan: impl DoubleEndedIterator<Item = Result<(Value, Value)>>,
    mut expected: ExpectedEntries,
    rng: &mut StdRng,
) {
    let forward_probability = *[0.0, 0.5, 1.0].choose(rng).unwrap();
    while !expected.is_empty() {
        let (found, expected_entry) = match rng.random_bool(forward_probability) {
            true => (scan.next(), expected.pop_front()),
            false => (scan.next_back(), expected.pop_back()),
        };
        assert_eq!(found.map(|entry| to_owned_entry(entry.unwrap())), expected_entry);
    }
    assert!(scan.next().is_none() && scan.next_back().is_none(), "the scan returned extra entries");
}

pub fn to_owned_entry((key, value): (Value, Value)) -> (Vec<u8>, Vec<u8>) {
    (key.into(), value.into())
}

/// Returns the sorted union of the keys in `states`.
pub fn collect_keys(states: &[StoreContents]) -> Vec<Vec<u8>> {
    let keys = states.iter().flat_map(StoreContents::values).flat_map(Entries::keys);
    keys.collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

/// Scans every keyspace. Asserts that gets and prefix scans of `keys`, which query the filters,
/// agree with the result.
pub fn read_contents(db: &Db, keys: &[Vec<u8>]) -> StoreContents {
    let read = |name: String| {
        let keyspace = db.keyspace(&name).unwrap();
        let entries: Entries =
            keyspace.iter().map(|entry| to_owned_entry(entry.unwrap())).collect();
        for key in keys {
            let found = keyspace.get(key).unwrap();
            assert_eq!(found.as_deref(), entries.get(key).map(|v| &**v), "{}", key.escape_ascii());
        }
        for key in keys.iter().step_by(4) {
            let found = keyspace.prefix(key).next().map(|entry| entry.unwrap().0.to_vec());
            let first = entries.range(key.clone()..).next().map(|(first, _)| first);
            assert_eq!(found.as_ref(), first.filter(|first| first.starts_with(key)));
        }
        (name, entries)
    };
    db.keyspaces().into_iter().map(read).collect()
}
