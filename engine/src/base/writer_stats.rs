//! The statistics that only a store's writer knows, and the report that passes them to readers.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// The process that has the store open for writing, or that had it last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct WriterStats {
    /// Its process id.
    pub process_id: u32,
    /// Whether it still has the store open.
    pub is_running: bool,
    /// The time since it reported these values: 0 in the writer itself.
    pub report_age_micros: u64,
    /// For how long it has had the store open.
    pub uptime_micros: u64,
    /// The time for which its writes waited for background work.
    pub stalls: StallStats,
    /// The syncs of its write-ahead log.
    pub sync_count: u64,
    /// Its transactions that failed with [`Error::Conflict`](crate::Error::Conflict).
    pub conflict_count: u64,
    /// Its open snapshots and transactions.
    pub snapshot_count: u64,
    /// The size of the replaced tables that its snapshots, transactions and iterators keep on disk.
    pub retained_bytes: u64,
    /// The time since the first of those tables was replaced. What holds it is older than that.
    pub retained_micros: u64,
    /// Why it refuses writes, if it has halted.
    pub halt_cause: Option<String>,
    /// Whether it refuses writes other than deletes for lack of disk space.
    pub is_disk_full: bool,
    /// Its memory limit.
    pub memory_limit_bytes: Option<u64>,
    /// Its filter budget in bits per key, if the memory limit makes that less than the setting.
    pub limited_bits_per_key: Option<f64>,
}

/// The background work that a write can wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum StallCause {
    /// All write buffers are full.
    Flush,
    /// There are too many runs, or overwrites have outrun the merge that frees their space.
    Compaction,
}

/// The periods in which at least one write was waiting for background work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StallStats {
    /// Their number.
    pub count: u64,
    /// The time spent waiting for a flush.
    pub flush_micros: u64,
    /// The time spent waiting for compaction.
    pub compaction_micros: u64,
    /// Their share of about the last five minutes, from 0 to 1.
    pub recent_share: f64,
    /// What a write is waiting for now.
    pub current_cause: Option<StallCause>,
}

impl StallStats {
    /// The time for all causes together.
    pub fn total_micros(&self) -> u64 {
        self.flush_micros.saturating_add(self.compaction_micros)
    }
}

pub(crate) fn to_micros(duration: Duration) -> u64 {
    duration.as_micros().try_into().unwrap_or(u64::MAX)
}

impl WriterStats {
    /// One line: a CRC-32 in hexadecimal, a space, and as JSON `time` and `self`.
    pub(crate) fn encode_report(&self, time: SystemTime) -> Vec<u8> {
        let unix_micros = time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, to_micros);
        let json = serde_json::to_string(&(unix_micros, self)).unwrap_or_default();
        format!("{:08x} {json}\n", crc32fast::hash(json.as_bytes())).into_bytes()
    }

    /// Returns the reported statistics as of `now`, or `None` if the report is torn or corrupt.
    /// `is_locked` is called to tell a writer that is running from one that was killed.
    pub(crate) fn decode_report(
        bytes: &[u8],
        now: SystemTime,
        is_locked: impl FnOnce() -> bool,
    ) -> Option<Self> {
        let line = bytes.split(|&byte| byte == b'\n').next()?;
        let (checksum, json) = str::from_utf8(line).ok()?.split_once(' ')?;
        (u32::from_str_radix(checksum, 16) == Ok(crc32fast::hash(json.as_bytes()))).then_some(())?;
        let (unix_micros, mut stats): (u64, Self) = serde_json::from_str(json).ok()?;
        let time = SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(unix_micros))?;
        let age = now.duration_since(time).unwrap_or_default();
        stats.report_age_micros = to_micros(age);
        stats.is_running = stats.is_running && is_locked();
        if !stats.is_running {
            (stats.snapshot_count, stats.retained_bytes, stats.retained_micros) = (0, 0, 0);
            stats.stalls.decay_after_end(age);
            return Some(stats);
        }
        // A writer reports the start and the end of each stall, so the state has lasted until now.
        stats.stalls.advance_time(stats.uptime_micros, age);
        stats.uptime_micros = stats.uptime_micros.saturating_add(stats.report_age_micros);
        if stats.retained_bytes > 0 {
            stats.retained_micros = stats.retained_micros.saturating_add(stats.report_age_micros);
        }
        Some(stats)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_stalled_writer() -> WriterStats {
        let stalls = StallStats { current_cause: Some(StallCause::Flush), ..Default::default() };
        let halt_cause = Some("two\nlines".into());
        WriterStats {
            is_running: true,
            retained_bytes: 9,
            stalls,
            halt_cause,
            ..Default::default()
        }
    }

    #[test]
    fn a_stall_continues_after_its_report_only_while_the_writer_runs() {
        let report = create_stalled_writer().encode_report(SystemTime::UNIX_EPOCH);
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(2);
        let decode = |is_locked| WriterStats::decode_report(&report, now, || is_locked).unwrap();
        let (running, killed) = (decode(true), decode(false));
        assert_eq!((running.stalls.flush_micros, running.retained_micros), (2_000_000, 2_000_000));
        assert_eq!(running.halt_cause.as_deref(), Some("two\nlines"));
        assert_eq!((killed.stalls, killed.retained_bytes), (StallStats::default(), 0));
    }

    #[test]
    fn a_truncated_or_corrupt_report_is_ignored() {
        let time = SystemTime::UNIX_EPOCH;
        let report = create_stalled_writer().encode_report(time);
        for index in 0..report.len() - 1 {
            let mut corrupt = report.clone();
            corrupt[index] ^= 1;
            assert_eq!(WriterStats::decode_report(&corrupt, time, || true), None);
            assert_eq!(WriterStats::decode_report(&report[..index], time, || true), None);
        }
    }
}
