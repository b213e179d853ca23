//! Compares the default store with static Monkey while a hot key range appears, moves and
//! disappears.

use std::ops::Range;

use serde::Serialize;

use super::{LookupStats, Scale, StoreFixture};
use crate::Result;
use crate::workload::{FULL_KEY_RANGE, KeyGenerator};

/// The lookups in one point of a curve.
const WINDOW_LOOKUPS: usize = 100_000;
/// The windows of a phase in which the store may still be adapting.
const WARMUP_WINDOWS: usize = 5;
const PHASE_WINDOWS: usize = 30;
const HOT_SHARE: f64 = 0.9;
const PHASES: [(&str, Range<f64>); 4] = [
    ("uniform", FULL_KEY_RANGE),
    ("90% in 5% of the range", 0.60..0.65),
    ("the hot range moves", 0.12..0.17),
    ("uniform again", FULL_KEY_RANGE),
];

/// Results of the experiment.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    /// Ribbons under Monkey allocation.
    pub monkey: StoreResult,
    /// A store with default options.
    pub adaptive: StoreResult,
}

/// Results for one store over all phases.
#[derive(Clone, Debug, Serialize)]
pub struct StoreResult {
    /// Run count.
    pub runs: usize,
    /// Resident filter bytes after the last phase.
    pub filter_bytes: u64,
    /// One result per phase, in execution order.
    pub phases: Vec<Phase>,
}

/// One workload of absent keys.
#[derive(Clone, Debug, Serialize)]
pub struct Phase {
    /// Display name of the key distribution.
    pub name: &'static str,
    /// Totals over the phase.
    #[serde(rename = "whole")]
    pub total: LookupStats,
    /// Totals after the first sixth of the phase.
    pub adapted: LookupStats,
    /// Totals for each equal-sized window of the phase.
    pub windows: Vec<LookupStats>,
}

/// Builds both stores and replays the same lookups against them.
pub fn run(scale: Scale) -> Result<Outcome> {
    let window_lookups = scale.scale_lookup_count(WINDOW_LOOKUPS);
    let run_phases = |options| -> Result<StoreResult> {
        let mut generator = KeyGenerator::new(1);
        let fixture = StoreFixture::with_entries(
            options,
            &generator.generate_stored(scale.key_count()),
            &[],
        )?;
        let run_phase = |(name, hot): (_, Range<f64>)| {
            let absent =
                generator.generate_absent_skewed(PHASE_WINDOWS * window_lookups, hot, HOT_SHARE);
            let windows = absent.chunks(window_lookups).map(|keys| fixture.replay_lookups(keys));
            let windows = windows.collect::<Result<Vec<_>>>()?;
            let sum_windows_from =
                |first_window: usize| windows[first_window..].iter().copied().sum();
            Ok(Phase {
                name,
                total: sum_windows_from(0),
                adapted: sum_windows_from(WARMUP_WINDOWS),
                windows,
            })
        };
        let phases = PHASES.into_iter().map(run_phase).collect::<Result<_>>()?;
        let stats = fixture.stats();
        Ok(StoreResult { runs: stats.runs.len(), filter_bytes: stats.filter_bytes, phases })
    };
    Ok(Outcome {
        monkey: run_phases(scale.static_monkey_options())?,
        adaptive: run_phases(scale.options())?,
    })
}
