//! Measures the wasted probes caused by repeated lookups of the same false positives.

use std::collections::BTreeSet;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use tamis::{FilterBudget, Options};

use super::{LookupStats, Scale, StoreFixture};
use crate::workload::{Key, KeyGenerator};
use crate::{Error, Result};

/// Number of distinct false positives to replay.
pub const FALSE_POSITIVES: usize = 100;
/// Number of times that each false positive is replayed.
pub const ROUNDS: usize = 1000;
/// Maximum number of lookups spent on collecting false positives.
const MAX_SEARCH_LOOKUPS: usize = 20_000_000;
/// A trace is small, so its result is the sum over this many stores, each with its own hash seed.
pub const TRACE_STORES: u64 = 20;

/// The same lookups in two stores.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Outcome {
    /// Ribbons under Monkey allocation, with no false positive cache.
    pub monkey: LookupStats,
    /// The default store.
    pub adaptive: LookupStats,
}

/// Finds each store's own false positives, as an attacker who can time lookups would, and replays
/// them.
pub fn replay_false_positives(scale: Scale) -> Result<Outcome> {
    let replay = |options: Options| {
        let mut generator = KeyGenerator::new(1);
        let fixture = StoreFixture::with_entries(
            options.clone(),
            &generator.generate_stored(scale.key_count()),
            &[],
        )?;
        // Search through a read-only handle, so that the measured handle's false positive cache
        // stays empty.
        let read_only_db = tamis::Db::open(fixture.path(), options.read_only(true))?;
        let false_positive_keys = find_false_positives(&read_only_db, &mut generator)?;
        fixture.replay_lookups(false_positive_keys.iter().cycle().take(FALSE_POSITIVES * ROUNDS))
    };
    Ok(Outcome {
        monkey: replay(scale.static_monkey_options())?,
        adaptive: replay(scale.options())?,
    })
}

fn find_false_positives(db: &tamis::Db, generator: &mut KeyGenerator) -> Result<Vec<Key>> {
    let (mut false_positive_keys, mut wasted) = (Vec::new(), 0);
    for key in (0..MAX_SEARCH_LOOKUPS).flat_map(|_| generator.generate_absent(1)) {
        db.get(key)?;
        if std::mem::replace(&mut wasted, db.stats().probes_wasted) < wasted {
            false_positive_keys.push(key);
        }
        if false_positive_keys.len() == FALSE_POSITIVES {
            return Ok(false_positive_keys);
        }
    }
    Err(Error::InvalidSettings(format!(
        "expected {FALSE_POSITIVES} false positives in {MAX_SEARCH_LOOKUPS} lookups, found {}: \
         reduce the filter budget",
        false_positive_keys.len()
    )))
}

/// Replays a trace against stores that hold a random half of its distinct keys.
pub fn replay_trace(trace: &[Vec<u8>], budget: FilterBudget) -> Result<Outcome> {
    let distinct: BTreeSet<_> = trace.iter().collect();
    let replay = |options: Options| {
        let replay_with_seed = |seed| {
            let mut random = SmallRng::seed_from_u64(seed);
            let mut stored_keys: Vec<_> = distinct.iter().filter(|_| random.random()).collect();
            stored_keys.shuffle(&mut random);
            StoreFixture::with_entries(options.clone().filter_budget(budget), &stored_keys, &[])?
                .replay_lookups(trace)
        };
        (0..TRACE_STORES).map(replay_with_seed).sum::<Result<LookupStats>>()
    };
    Ok(Outcome {
        monkey: replay(super::fixture::static_monkey_options())?,
        adaptive: replay(Options::default())?,
    })
}
