//! Strategies and helpers that the unit tests of several modules share.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::base::cursor::Cursor;
use crate::base::entry::{Entry, LookupResult};

/// An element of a [`Model`].
pub(crate) type OwnedEntry = (Vec<u8>, Option<Vec<u8>>);
/// The reference implementation of a memtable or table. `None` represents a tombstone.
pub(crate) type Model = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// A proptest configuration with a fixed seed, so that every run tests the same cases.
pub(crate) fn seeded_config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Generates keys that are often equal, share long prefixes, or differ only in trailing zeros.
pub(crate) fn edge_case_key() -> impl Strategy<Value = Vec<u8>> {
    let fragments: &[&[u8]] = &[b"\0", b"a", b"\xff", b"\0\0\0\0\0\0\0", b"a/long/prefix"];
    vec(proptest::sample::select(fragments), 0..6).prop_map(|fragments| fragments.concat())
}

pub(crate) fn edge_case_entry() -> impl Strategy<Value = OwnedEntry> {
    (edge_case_key(), proptest::option::of(vec(any::<u8>(), 0..4)))
}

pub(crate) fn to_owned_entry(entry: Entry) -> OwnedEntry {
    (entry.key.to_vec(), (!entry.is_tombstone()).then(|| entry.value.to_vec()))
}

/// Borrows a key and its model value as an entry.
pub(crate) fn to_entry<'a>(key: &'a [u8], value: &'a Option<Vec<u8>>) -> Entry<'a> {
    value.as_ref().map_or(Entry::tombstone(key), |value| Entry::put(key, value))
}

/// The expected result of a lookup, given the result of the same lookup in a [`Model`].
pub(crate) fn to_lookup_result(model_value: Option<&Option<Vec<u8>>>) -> LookupResult<'_> {
    match model_value {
        None => LookupResult::NotFound,
        Some(None) => LookupResult::Deleted,
        Some(Some(value)) => LookupResult::Found(value[..].into()),
    }
}

pub(crate) fn collect_entries(mut cursor: impl Cursor) -> Vec<OwnedEntry> {
    let mut entries = Vec::new();
    while let Some(entry) = cursor.entry() {
        entries.push(to_owned_entry(entry));
        cursor.advance().unwrap();
    }
    entries
}
