//! The CPU time of gets on cached tables, background threads included, against static ribbons.

use serde::Serialize;

use super::scaling::measure_cpu_time;
use super::{LookupStats, Scale, StoreFixture};
use crate::Result;
use crate::workload::{Key, KeyGenerator};

/// The stores take turns after each slice, which spreads machine noise over both.
const SLICE_LOOKUPS: usize = 250_000;
const SLICE_COUNT: usize = 32;
/// The moving and the alternating workload change after this many slices.
const PHASE_SLICES: usize = 4;
const HOT_SHARE: f64 = 0.9;
/// Stored keys end in this many lowercase letters, which a model can learn.
const LETTER_COUNT: usize = 4;

/// Where the absent keys come from.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// Keys like the stored ones, from the whole range.
    Uniform,
    /// 90% of them from 5% of the range.
    Skewed,
    /// The same, with a hot range that moves in each phase.
    Moving,
    /// Phases of keys that a model can tell from stored ones, and of keys that it cannot.
    Alternating,
}

/// One workload on both stores.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The absent keys.
    pub workload: Workload,
    /// Ribbons under Monkey allocation.
    pub monkey: StoreResult,
    /// A store with default options.
    pub adaptive: StoreResult,
}

/// One workload on one store.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct StoreResult {
    /// The CPU time of all threads for each get, over the whole run.
    pub cpu_nanos: f64,
    /// The same over the second half of the run.
    pub adapted_cpu_nanos: f64,
    /// Probe counts and elapsed time.
    pub probes: LookupStats,
}

/// Builds two stores for each workload, and replays the same absent keys against both.
pub fn run(scale: Scale) -> Result<Vec<Row>> {
    use Workload::{Alternating, Moving, Skewed, Uniform};
    [Uniform, Skewed, Moving, Alternating].into_iter().map(|w| run_workload(scale, w)).collect()
}

fn run_workload(scale: Scale, workload: Workload) -> Result<Row> {
    let mut generator = KeyGenerator::new(1);
    let stored = end_with_letters(generator.generate_stored(scale.key_count()));
    let fixtures = [scale.static_monkey_options(), scale.options()]
        .map(|options| StoreFixture::with_entries(options, &stored, &[7; 32]));
    let fixtures = fixtures.into_iter().collect::<Result<Vec<_>>>()?;
    let slice_len = scale.scale_lookup_count(SLICE_LOOKUPS);
    let mut results = [StoreResult::default(); 2];
    for slice in 0..SLICE_COUNT {
        let keys = generate_slice(&mut generator, workload, slice / PHASE_SLICES, slice_len);
        for (fixture, result) in fixtures.iter().zip(&mut results) {
            // Settling ends the background work, so that none is charged to the other store.
            let cpu_time = measure_cpu_time(|| {
                result.probes = [result.probes, fixture.replay_lookups(&keys)?].into_iter().sum();
                Ok(fixture.settle()?)
            })?;
            let nanos = cpu_time.as_nanos() as f64 / (SLICE_COUNT * slice_len) as f64;
            result.cpu_nanos += nanos;
            result.adapted_cpu_nanos += if slice < SLICE_COUNT / 2 { 0.0 } else { 2.0 * nanos };
        }
    }
    Ok(Row { workload, monkey: results[0], adaptive: results[1] })
}

fn generate_slice(
    generator: &mut KeyGenerator,
    workload: Workload,
    phase: usize,
    count: usize,
) -> Vec<Key> {
    let mut generate_skewed =
        |start: f64| generator.generate_absent_skewed(count, start..start + 0.05, HOT_SHARE);
    match workload {
        Workload::Skewed => end_with_letters(generate_skewed(0.6)),
        Workload::Moving => end_with_letters(generate_skewed(phase as f64 * 0.37 % 0.95)),
        Workload::Alternating if phase.is_multiple_of(2) => generator.generate_absent(count),
        _ => end_with_letters(generator.generate_absent(count)),
    }
}

fn end_with_letters(mut keys: Vec<Key>) -> Vec<Key> {
    for byte in keys.iter_mut().flat_map(|key| key.iter_mut().rev().take(LETTER_COUNT)) {
        *byte = b'a' + *byte % 26;
    }
    keys
}
