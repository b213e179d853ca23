//! Two equal keyspaces under one budget, of which only one receives absent lookups.

use serde::Serialize;
use tamis::{FilterBudget, Keyspace, KeyspaceOptions};

use super::{LookupStats, Scale, StoreFixture, ingest_runs};
use crate::Result;
use crate::workload::KeyGenerator;

const ROUND_COUNT: usize = 200;
/// The lookups of each keyspace in one round.
const ROUND_LOOKUPS: usize = 10_000;
/// The rounds in which the store may still be adapting.
const WARMUP_ROUNDS: usize = 50;

/// The same lookups under two ways to divide the budget.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Outcome {
    /// Each keyspace in a store of its own, with ribbons under Monkey allocation.
    pub even: SplitResult,
    /// Both in one default store.
    pub adaptive: SplitResult,
}

/// Results for one division of the budget.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SplitResult {
    /// The keyspace that receives absent lookups.
    pub absent: KeyspaceResult,
    /// The keyspace that receives only lookups of stored keys.
    pub present: KeyspaceResult,
}

/// Results for one keyspace.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct KeyspaceResult {
    /// Filter bits per key after the last round.
    pub bits_per_key: f64,
    /// Totals over all rounds.
    #[serde(rename = "whole")]
    pub total: LookupStats,
    /// Totals after the first quarter of the rounds.
    pub adapted: LookupStats,
}

/// Runs the experiment. `present_share` is the ratio of the second keyspace's lookups to the
/// first's.
pub fn run(scale: Scale, present_share: f64) -> Result<Outcome> {
    let half_budget = FilterBudget::Bytes(scale.budget().bytes(scale.key_count() as u64) / 2);
    let create_dedicated_store =
        || StoreFixture::empty(scale.static_monkey_options().filter_budget(half_budget));
    let (first, second, shared) = (
        create_dedicated_store()?,
        create_dedicated_store()?,
        StoreFixture::empty(scale.options())?,
    );
    let other = shared.create_keyspace("other", KeyspaceOptions::default())?;
    Ok(Outcome {
        even: measure_split(scale, present_share, [(&first, &first), (&second, &second)])?,
        adaptive: measure_split(scale, present_share, [(&shared, &shared), (&shared, &other)])?,
    })
}

fn measure_split(
    scale: Scale,
    present_share: f64,
    keyspaces: [(&StoreFixture, &Keyspace); 2],
) -> Result<SplitResult> {
    let (mut generator, round) = (KeyGenerator::new(1), scale.scale_lookup_count(ROUND_LOOKUPS));
    let stored = generator.generate_stored(scale.key_count() / 2);
    for (fixture, keyspace) in keyspaces {
        ingest_runs(keyspace, &stored, &[])?;
        fixture.settle()?;
    }
    let replay =
        |index: usize, keys| keyspaces[index].0.replay_lookups_in(keyspaces[index].1, keys);
    let mut rounds = Vec::new();
    for _ in 0..ROUND_COUNT {
        let mut present = generator.generate_absent((present_share * round as f64) as usize);
        generator.mix_in_stored_keys(&mut present, &stored, 1.0);
        rounds.push([replay(0, generator.generate_absent(round))?, replay(1, present)?]);
    }
    let summarize = |index: usize| {
        let (fixture, keyspace) = keyspaces[index];
        let runs = fixture.stats().runs.into_iter().filter(|run| run.keyspace == keyspace.name());
        let bits = 8.0 * runs.map(|run| run.filter_bytes).sum::<u64>() as f64;
        let sum_rounds_from =
            |first_round: usize| rounds[first_round..].iter().map(|round| round[index]).sum();
        KeyspaceResult {
            bits_per_key: bits / stored.len() as f64,
            total: sum_rounds_from(0),
            adapted: sum_rounds_from(WARMUP_ROUNDS),
        }
    };
    Ok(SplitResult { absent: summarize(0), present: summarize(1) })
}
