//! Estimates the cost of a probe from the durations of recent ones.
//!
//! A file whose cost is too low loses filter bytes and gets more probes, which corrects the estimate.
//! One whose cost is too high gets fewer. So the estimate must fall on very little evidence: a
//! sequential probability test ends the cold state after about four fast probes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;

/// About the duration of a wasted probe of a cached file, which is the unit of cost.
pub const CACHED_PROBE_NANOS: f64 = 1000.0;
/// No cached probe takes this long, page fault included, and no disk is faster.
pub(super) const SLOW_PROBE_THRESHOLD: Duration = Duration::from_micros(20);
/// Each slow probe multiplies the earlier counts by this.
const DECAY_FACTOR: f64 = 31.0 / 32.0;
/// The decayed count of slow probes below which they are taken for scheduling noise.
const MIN_SLOW_COUNT: f64 = 3.5;
/// A file becomes cold at this share of slow probes, and stays so down to half of it.
const COLD_SHARE: f64 = 0.125;
/// A streak of fast probes ends the cold state when it is this improbable.
const MIN_STREAK_PROBABILITY: f64 = 1e-4;
/// Stored keys repeat, so their probes hit cached pages of a cold file. In a streak each counts as
/// this fraction of a wasted probe.
const USEFUL_PROBE_WEIGHT: f64 = 1.0 / 16.0;

/// One timed search of a file.
#[derive(Clone, Copy)]
pub(super) struct TimedProbe {
    pub duration: Duration,
    pub is_wasted: bool,
}

impl TimedProbe {
    pub fn is_slow(self) -> bool {
        self.duration >= SLOW_PROBE_THRESHOLD
    }
}

/// The probes since a file was last found to be cached.
#[derive(Default)]
struct ProbeHistory {
    /// Decayed counts up to the last slow probe.
    probe_count: f64,
    slow_count: f64,
    /// The geometric mean of slow probes ignores the few that include a context switch.
    log_nanos_sum: f64,
    /// The fast probes since the last slow one, and the log probability of that streak.
    streak_count: f64,
    streak_log_probability: f64,
    is_cold: bool,
}

impl ProbeHistory {
    fn add_probe(&mut self, probe: TimedProbe) {
        if probe.is_slow() {
            let streak_count = std::mem::take(&mut self.streak_count);
            self.probe_count = self.probe_count * DECAY_FACTOR + streak_count + 1.0;
            self.slow_count = self.slow_count * DECAY_FACTOR + 1.0;
            self.log_nanos_sum =
                self.log_nanos_sum * DECAY_FACTOR + (probe.duration.as_nanos() as f64).ln();
            self.streak_log_probability = 0.0;
        } else {
            let weight = if self.is_cold && !probe.is_wasted { USEFUL_PROBE_WEIGHT } else { 1.0 };
            let slow_probability = self.slow_count / (self.probe_count + 2.0);
            self.streak_log_probability += weight * (-slow_probability).ln_1p();
            self.streak_count += 1.0;
        }
        let slow_share = self.get_slow_share();
        if self.streak_log_probability < MIN_STREAK_PROBABILITY.ln()
            || slow_share < COLD_SHARE / 2.0
        {
            *self = Self::default();
        }
        self.is_cold |= self.slow_count >= MIN_SLOW_COUNT && slow_share >= COLD_SHARE;
    }

    fn get_slow_share(&self) -> f64 {
        self.slow_count / (self.probe_count + self.streak_count)
    }

    /// The mean time that a probe waits for the disk, or 0 unless the file is cold.
    fn estimate_disk_nanos(&self) -> u64 {
        if !self.is_cold {
            return 0;
        }
        (self.get_slow_share() * (self.log_nanos_sum / self.slow_count).exp()) as u64
    }
}

/// Shared by all readers. They write to it only between a slow probe and the end of the streak of
/// fast ones that follows.
#[derive(Default)]
pub(super) struct ProbeCostEstimator {
    has_history: AtomicBool,
    disk_nanos: AtomicU64,
    history: Mutex<ProbeHistory>,
}

impl ProbeCostEstimator {
    /// Whether every probe should be timed.
    #[inline(always)]
    pub fn has_history(&self) -> bool {
        self.has_history.load(Relaxed)
    }

    #[inline]
    pub fn is_cold(&self) -> bool {
        self.disk_nanos.load(Relaxed) > 0
    }

    /// Returns the cost of a probe of this file. `all_cold_files` estimates the probes of all files
    /// that are cold: once those are fast, so are the files with too few probes to show it.
    pub fn estimate_cost(&self, all_cold_files: &Self) -> f64 {
        let disk_nanos = if all_cold_files.is_cold() { self.disk_nanos.load(Relaxed) } else { 0 };
        1.0 + disk_nanos as f64 / CACHED_PROBE_NANOS
    }

    /// Returns whether the probe has changed a cost between cached and cold. Never blocks.
    pub fn record_probe(&self, probe: TimedProbe, all_cold_files: &Self) -> bool {
        let has_changed_all = self.is_cold() && all_cold_files.add_probe(probe);
        let has_changed = self.add_probe(probe);
        if has_changed && !self.is_cold() {
            all_cold_files.update_history(|history| *history = ProbeHistory::default());
        }
        has_changed || has_changed_all
    }

    fn add_probe(&self, probe: TimedProbe) -> bool {
        (probe.is_slow() || self.has_history())
            && self.update_history(|history| history.add_probe(probe))
    }

    /// Returns whether `update` has changed [`Self::is_cold`].
    fn update_history(&self, update: impl FnOnce(&mut ProbeHistory)) -> bool {
        let Some(mut history) = self.history.try_lock() else { return false };
        let was_cold = history.is_cold;
        update(&mut history);
        self.has_history.store(history.slow_count > 0.0, Relaxed);
        self.disk_nanos.store(history.estimate_disk_nanos(), Relaxed);
        history.is_cold != was_cold
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const SLOW: TimedProbe = TimedProbe { duration: Duration::from_micros(40), is_wasted: true };
    const FAST: TimedProbe = TimedProbe { duration: Duration::from_micros(1), is_wasted: true };

    #[derive(Default)]
    struct Estimators {
        files: [ProbeCostEstimator; 2],
        all_cold_files: ProbeCostEstimator,
    }

    impl Estimators {
        /// Returns the number of probes that reported a change.
        fn record_probes(&self, file: usize, probe: TimedProbe, count: usize) -> usize {
            (0..count)
                .filter(|_| self.files[file].record_probe(probe, &self.all_cold_files))
                .count()
        }

        fn get_costs(&self) -> [f64; 2] {
            self.files.each_ref().map(|file| file.estimate_cost(&self.all_cold_files).round())
        }
    }

    #[test]
    fn cost_rises_after_eight_slow_probes_and_falls_after_four_fast_ones() {
        let estimators = Estimators::default();
        assert_eq!(estimators.record_probes(0, SLOW, 8), 2);
        assert_eq!(estimators.get_costs(), [41.0, 1.0]);
        assert_eq!(estimators.record_probes(0, SLOW, 1000), 0);
        assert_eq!(estimators.record_probes(0, FAST, 4), 1);
        assert_eq!(estimators.get_costs(), [1.0, 1.0]);
        assert!(!estimators.files[0].has_history());
    }

    #[test]
    fn file_without_probes_follows_the_other_cold_files() {
        let estimators = Estimators::default();
        estimators.record_probes(0, SLOW, 100);
        estimators.record_probes(1, SLOW, 100);
        assert_eq!(estimators.get_costs(), [41.0, 41.0]);
        estimators.record_probes(0, FAST, 4);
        assert_eq!(estimators.get_costs(), [1.0, 1.0]);
        estimators.record_probes(1, SLOW, 4);
        assert_eq!(estimators.get_costs(), [1.0, 41.0]);
    }

    #[test]
    fn repeated_hits_on_a_stored_key_leave_a_file_cold_for_longer() {
        let (estimators, hit) = (Estimators::default(), TimedProbe { is_wasted: false, ..FAST });
        estimators.record_probes(0, SLOW, 100);
        assert_eq!(estimators.record_probes(0, hit, 40), 0);
        assert_eq!(estimators.record_probes(0, hit, 40), 1);
    }

    #[test]
    fn cost_of_a_partly_cached_file_is_stable_and_ignores_context_switches() {
        let mut random = SmallRng::seed_from_u64(1);
        let descheduled = TimedProbe { duration: Duration::from_millis(10), ..SLOW };
        for (slow_share, expected_costs) in [(0.0, 1.0..1.1), (0.5, 18.0..24.0), (0.9, 33.0..41.0)]
        {
            let (estimators, mut change_count, mut cost_sum) = (Estimators::default(), 0, 0.0);
            for _ in 0..20_000 {
                let probe = if random.random_bool(slow_share) { SLOW } else { FAST };
                let probe = if random.random_bool(0.002) { descheduled } else { probe };
                change_count += estimators.record_probes(0, probe, 1);
                cost_sum += estimators.get_costs()[0];
            }
            let mean_cost = cost_sum / 20_000.0;
            assert!(expected_costs.contains(&mean_cost), "share {slow_share}: cost {mean_cost}");
            assert!(change_count < 40, "share {slow_share}: {change_count} changes");
        }
    }
}
