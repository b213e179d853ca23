//! The writer's report in the lock file, from which other processes learn of its stalls and snapshots.
//!
//! It is written when a condition that the diagnosis names has changed, and periodically during
//! writes. It is never synced, and a failure to write it is ignored.

use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use super::Store;
use crate::base::diagnosis::MIN_BITS_PER_KEY;
use crate::base::writer_stats::{StallCause, WriterStats, to_micros};
use crate::fs::file_name::FileName;

/// While writes continue, the counters in the report are renewed after this long.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const DELAY_REPORT_INTERVAL: Duration = Duration::from_millis(250);
const MAX_REPORT_BYTES: usize = 64 << 10;
/// A read that overlaps a write of the report fails its checksum.
const READ_ATTEMPTS: usize = 3;

/// The part of [`WriterStats`] whose changes are reported at once.
#[derive(Default, PartialEq)]
struct Conditions {
    stall_count: u64,
    stall_cause: Option<StallCause>,
    retained_bytes: u64,
    is_halted: bool,
    is_disk_full: bool,
    /// Rounded, so that rebalancing in a store that only reads causes no writes.
    insufficient_bits_per_key: Option<u8>,
}

impl From<&WriterStats> for Conditions {
    fn from(stats: &WriterStats) -> Self {
        let bits = stats.limited_bits_per_key.filter(|&bits| bits < MIN_BITS_PER_KEY);
        Self {
            stall_count: stats.stalls.count,
            stall_cause: stats.stalls.current_cause,
            retained_bytes: stats.retained_bytes,
            is_halted: stats.halt_cause.is_some(),
            is_disk_full: stats.is_disk_full,
            insufficient_bits_per_key: bits.map(|bits| bits as u8),
        }
    }
}

#[derive(Default)]
struct ReportState {
    conditions: Conditions,
    /// The uptime at the last report.
    uptime_micros: u64,
    /// The store's written bytes at the last check.
    written_bytes: u64,
    has_checked: bool,
    is_closed: bool,
}

/// Only locks that are held briefly are taken while it is held.
#[derive(Default)]
pub(super) struct WriterReporter(Mutex<ReportState>);

impl Store {
    /// Runs `wait`, in which a write waits for background work, and counts its time.
    #[cold]
    pub(super) fn run_stalled<T>(&self, cause: StallCause, wait: impl FnOnce() -> T) -> T {
        self.activity.add_stalled_threads(cause, 1);
        self.update_writer_report();
        let result = wait();
        self.activity.add_stalled_threads(cause, -1);
        self.update_writer_report();
        result
    }

    /// [`Self::run_stalled`] for a short `sleep`, of which there can be thousands in a second.
    pub(super) fn run_delayed(&self, cause: StallCause, sleep: impl FnOnce()) {
        self.activity.add_stalled_threads(cause, 1);
        sleep();
        self.activity.add_stalled_threads(cause, -1);
        let state = self.reporter.0.lock();
        let age_micros = self.activity.get_stalls().1 - state.uptime_micros;
        // A report that was written during the sleep says that writes are stalled.
        if state.conditions.stall_cause.is_some() || age_micros >= to_micros(DELAY_REPORT_INTERVAL)
        {
            drop(state);
            self.update_writer_report();
        }
    }

    /// The statistics of this process. `retained_bytes` can include blob files that are still live.
    pub(super) fn collect_writer_stats(&self) -> WriterStats {
        let (stalls, uptime_micros) = self.activity.get_stalls();
        let (retained_bytes, retained_time) = self.tables.deleter.sum_retired_tables();
        WriterStats {
            process_id: std::process::id(),
            is_running: true,
            report_age_micros: 0,
            uptime_micros,
            stalls,
            sync_count: self.activity.sync_count(),
            conflict_count: self.activity.conflict_count(),
            snapshot_count: self.reader.count_snapshots(),
            retained_bytes,
            retained_micros: retained_time.as_ref().map(Instant::elapsed).map_or(0, to_micros),
            halt_cause: self.get_halt_cause().map(ToString::to_string),
            is_disk_full: self.is_disk_full(),
            memory_limit_bytes: self.filters.tracker.limit_bytes(),
            limited_bits_per_key: self.filters.tracker.get_limited_bits_per_key(),
        }
    }

    /// Writes the report if it is outdated. The first call removes that of an earlier writer.
    pub(super) fn update_writer_report(&self) {
        if self.options.read_only {
            return;
        }
        let state = &mut *self.reporter.0.lock();
        if state.is_closed {
            return;
        }
        let (stats, written_bytes) = (self.collect_writer_stats(), self.tables.written_bytes());
        let is_writing = std::mem::replace(&mut state.written_bytes, written_bytes) < written_bytes;
        let is_due = stats.uptime_micros - state.uptime_micros >= to_micros(REPORT_INTERVAL);
        let conditions = Conditions::from(&stats);
        if conditions != state.conditions || is_writing && is_due {
            (state.conditions, state.uptime_micros) = (conditions, stats.uptime_micros);
            self.write_report(Some(&stats));
        } else if !state.has_checked {
            self.write_report(None);
        }
        state.has_checked = true;
    }

    /// Leaves a report only if it explains a halt or slow writes. The directory must still be locked.
    pub(super) fn close_writer_report(&self) {
        self.reporter.0.lock().is_closed = true;
        let stats = WriterStats { is_running: false, ..self.collect_writer_stats() };
        self.write_report(
            Some(&stats).filter(|s| s.halt_cause.is_some() || s.stalls.is_significant()),
        );
    }

    fn write_report(&self, stats: Option<&WriterStats>) {
        let (fs, path) = (&self.tables.directory.fs, self.tables.directory.path(FileName::Lock));
        let bytes = stats.map(|stats| stats.encode_report(SystemTime::now()));
        if bytes.is_some() || fs.file_bytes(&path).is_ok_and(|bytes| bytes > 0) {
            let result = fs.overwrite(&path, &bytes.unwrap_or_default());
            _ = result.inspect_err(|error| tracing::debug!(%error, "cannot write the report"));
        }
    }

    /// The report of another process, if there is one.
    pub(super) fn read_writer_report(&self) -> Option<WriterStats> {
        let (fs, path) = (&self.tables.directory.fs, self.tables.directory.path(FileName::Lock));
        fs.file_bytes(&path).ok().filter(|&bytes| bytes > 0)?;
        (0..READ_ATTEMPTS).find_map(|_| {
            let bytes = fs.read_part(&path, 0, MAX_REPORT_BYTES).ok()?;
            WriterStats::decode_report(&bytes, SystemTime::now(), || {
                fs.is_locked(&path).unwrap_or(true)
            })
        })
    }
}
