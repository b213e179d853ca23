//! Measures automatic model training on absent lookups, and recovery after their distribution
//! drifts.

use std::time::{Duration, Instant};

use serde::Serialize;
use tamis::hooks::TableInfo;
use tamis::{FilterBudget, Options};

use super::fixture::static_monkey_options;
use super::{LookupStats, StoreFixture, WordLists};
use crate::{Error, Result};

/// One in this many stored words is held out and queried as a lookalike.
const HOLDOUT_DIVISOR: usize = 5;
const WINDOW_COUNT: usize = 16;
/// The tables are cached, where no model pays. The store is told that a probe costs as much as on a disk.
const PROBE_COST: f64 = 100.0;
/// Lookups between two checks of the rate limit.
const BURST_LOOKUPS: usize = 256;

/// Parameters of the experiment.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Settings {
    /// The filter budget of both stores.
    pub budget: FilterBudget,
    /// Each word is used under this many one-letter prefixes, up to 26. With 1 it has none.
    pub copies: u8,
    /// Rate limit for lookups. Without it the word list ends before training completes.
    pub lookups_per_second: u64,
}

/// Results of the experiment.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// Number of stored keys.
    pub keys: u64,
    /// Ribbons under Monkey allocation.
    pub plain: StoreResult,
    /// A store with default options, and the probe cost of a disk.
    pub adaptive: StoreResult,
}

/// Results for one store over all phases.
#[derive(Clone, Debug, Serialize)]
pub struct StoreResult {
    /// The absent words, then the lookalikes.
    pub phases: Vec<Phase>,
    /// Lookups of stored keys: one per absent lookup, and all stored keys after each phase.
    pub stored_lookups: u64,
    /// Stored keys that were not found.
    pub false_negatives: u64,
}

/// One workload of absent keys, in which no word recurs.
#[derive(Clone, Debug, Serialize)]
pub struct Phase {
    /// Display name of the workload.
    pub name: &'static str,
    /// Totals over the phase.
    #[serde(rename = "whole")]
    pub total: LookupStats,
    /// Totals over the second half of the phase.
    pub adapted: LookupStats,
    /// Totals for each equal-sized window of the phase.
    pub windows: Vec<LookupStats>,
    /// Resident filter bytes at the end of the phase.
    pub filter_bytes: u64,
    /// The part of `filter_bytes` used by models.
    pub model_bytes: u64,
}

/// Builds both stores with four runs and replays the same lookups against them.
///
/// # Errors
/// If a setting is out of its range, or a store fails.
pub fn run(
    words: &WordLists,
    Settings { budget, copies, lookups_per_second }: Settings,
) -> Result<Outcome> {
    if !(1..=26).contains(&copies) {
        return Err(Error::InvalidSettings(format!("copies must be from 1 to 26, got {copies}")));
    }
    if lookups_per_second == 0 {
        return Err(Error::InvalidSettings("lookups_per_second must be at least 1, got 0".into()));
    }
    let (held_out, stored) = words.stored.split_at(words.stored.len() / HOLDOUT_DIVISOR);
    let [stored, absent, lookalikes] =
        [stored, &words.absent, held_out].map(|words| add_prefixes(words, copies));
    let run_phases = |options: Options, lookups_per_second| -> Result<StoreResult> {
        let fixture = StoreFixture::with_entries(options.filter_budget(budget), &stored, &[])?;
        let mut driver = LookupDriver {
            fixture,
            stored: &stored,
            lookups_per_second,
            stored_lookup_count: 0,
            false_negative_count: 0,
        };
        let phases = vec![
            driver.run_phase("absent words", &absent)?,
            driver.run_phase("lookalikes", &lookalikes)?,
        ];
        Ok(StoreResult {
            phases,
            stored_lookups: driver.stored_lookup_count as u64,
            false_negatives: driver.false_negative_count,
        })
    };
    Ok(Outcome {
        keys: stored.len() as u64,
        plain: run_phases(static_monkey_options(), u64::MAX)?,
        adaptive: run_phases(
            Options::default().probe_cost(|_: &TableInfo| Ok(PROBE_COST)),
            lookups_per_second,
        )?,
    })
}

/// The copies of a word follow each other, so that no later lookup is of a word already seen.
fn add_prefixes(words: &[&[u8]], copies: u8) -> Vec<Vec<u8>> {
    let key = |word: &[u8], letter| match copies {
        1 => word.to_vec(),
        _ => [&[letter, b'/'], word].concat(),
    };
    words.iter().flat_map(|word| (b'a'..b'a' + copies).map(|letter| key(word, letter))).collect()
}

struct LookupDriver<'a> {
    fixture: StoreFixture,
    stored: &'a [Vec<u8>],
    lookups_per_second: u64,
    stored_lookup_count: usize,
    false_negative_count: u64,
}

impl LookupDriver<'_> {
    fn run_phase(&mut self, name: &'static str, absent: &[Vec<u8>]) -> Result<Phase> {
        let windows =
            absent.chunks(absent.len().div_ceil(WINDOW_COUNT)).map(|keys| self.run_window(keys));
        let windows = windows.collect::<Result<Vec<_>>>()?;
        let stats = self.fixture.stats();
        self.verify_stored_keys(self.stored.len())?;
        Ok(Phase {
            name,
            total: windows.iter().copied().sum(),
            adapted: windows[WINDOW_COUNT / 2..].iter().copied().sum(),
            windows,
            filter_bytes: stats.filter_bytes,
            model_bytes: stats.runs.iter().map(|run| run.model_bytes).sum(),
        })
    }

    fn run_window(&mut self, absent: &[Vec<u8>]) -> Result<LookupStats> {
        let run_burst = |keys: &[Vec<u8>]| {
            let duration =
                Duration::from_secs_f64(keys.len() as f64 / self.lookups_per_second as f64);
            let deadline = Instant::now() + duration;
            let probes = self.fixture.replay_lookups(keys)?;
            self.verify_stored_keys(keys.len())?;
            std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
            Ok(probes)
        };
        absent.chunks(BURST_LOOKUPS).map(run_burst).sum()
    }

    /// These lookups probe the same filters but are uncounted, so they do not affect allocation.
    fn verify_stored_keys(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            let key = &self.stored[self.stored_lookup_count % self.stored.len()];
            self.false_negative_count += u64::from(self.fixture.get_uncounted(key)?.is_none());
            self.stored_lookup_count += 1;
        }
        Ok(())
    }
}
