//! Explains why a store is large or slow: pure functions of its statistics.

mod format;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;

use self::format::{format_command, format_duration, format_size};
use super::stats::Stats;
use super::writer_stats::{StallCause, StallStats, WriterStats};

/// Space is worth a finding from this size on, if it is also this fraction of all entries' space.
const MIN_WASTED_BYTES: u64 = 64 << 10;
const WASTED_SHARE_DIVISOR: u64 = 4;
/// Retained tables are reported earlier, because they only grow until their holder is dropped.
const RETAINED_SHARE_DIVISOR: u64 = 10;
/// Without an open snapshot, a read that is in progress can explain a retention this short.
const MIN_RETAINED_MICROS: u64 = 100_000;
/// Fewer entries than this say nothing about tombstones or filters.
const MIN_ENTRY_COUNT: u64 = 100;
const MIN_STALL_SHARE: f64 = 0.02;
/// A budget below this is too small if absent lookups also waste this many probes per 1,000.
pub(crate) const MIN_BITS_PER_KEY: f64 = 6.0;
const MAX_WASTED_PROBES: f64 = 20.0;
const RECOMMENDED_BITS_PER_KEY: u64 = 10;
/// An idle leveled keyspace has at most 8 runs, and one under a load reaches 17.
const MAX_EXPECTED_RUNS: usize = 12;

/// The cause that a [`Finding`] names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// The writer refuses all writes after a failure.
    Halted,
    /// The writer lacks disk space.
    DiskFull,
    /// A snapshot, transaction or iterator keeps replaced tables on disk.
    OldSnapshot,
    /// Writes wait for flushes or for compaction.
    WriteStalls,
    /// Much of the store is tombstones and the entries that they delete.
    Tombstones,
    /// Much of the store is overwritten, expired or range-deleted entries.
    Garbage,
    /// Filters have too little memory, so absent keys cost table reads.
    FilterMemory,
    /// A keyspace has many runs that are due for compaction.
    CompactionBacklog,
}

/// One cause of a store's size or slowness, from [`Stats::diagnose`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The cause, for programs. The wording of the other fields may change.
    pub kind: FindingKind,
    /// What was observed.
    pub message: String,
    /// What would help.
    pub remedy: String,
    /// The shell command for `remedy`, if there is one.
    pub command: Option<String>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}", self.message, self.remedy)?;
        self.command.iter().try_for_each(|command| write!(f, "\n    {command}"))
    }
}

impl Stats {
    /// The causes of wasted space and time, most urgent first. A healthy store has none.
    pub fn diagnose(&self) -> Vec<Finding> {
        let checks = [
            check_halt,
            check_disk_space,
            check_retention,
            check_stalls,
            check_garbage,
            check_filter_memory,
            check_backlog,
        ];
        checks.iter().filter_map(|check| check(self)).collect()
    }

    /// The space of all entries, live or not.
    fn sum_entry_bytes(&self) -> u64 {
        self.table_bytes + self.blob_bytes + self.disk.log_bytes
    }
}

impl StallStats {
    /// Whether the diagnosis names these stalls.
    pub(crate) fn is_significant(&self) -> bool {
        self.current_cause.is_some() || self.recent_share >= MIN_STALL_SHARE
    }
}

fn describe_writer(writer: &WriterStats) -> String {
    match writer.is_running {
        true => format!("the writer (process {})", writer.process_id),
        false => {
            let age = format_duration(writer.report_age_micros);
            format!("the last writer (process {}, {age} ago)", writer.process_id)
        }
    }
}

fn check_halt(stats: &Stats) -> Option<Finding> {
    let writer = stats.writer.as_ref()?;
    let cause = writer.halt_cause.as_ref()?.replace(char::is_control, "\u{fffd}");
    Some(Finding {
        kind: FindingKind::Halted,
        message: format!("A failure halted {}: {cause}.", describe_writer(writer)),
        remedy: "Writes fail until the store is reopened. Fix the cause, and check the files:"
            .into(),
        command: Some(format_command("verify", &stats.path, &[])),
    })
}

fn check_disk_space(stats: &Stats) -> Option<Finding> {
    let writer = stats.writer.as_ref().filter(|writer| writer.is_running && writer.is_disk_full)?;
    Some(Finding {
        kind: FindingKind::DiskFull,
        message: format!("The disk is full, so {} accepts only deletes.", describe_writer(writer)),
        remedy: "Free space on the file system, or delete entries. Writes then resume.".into(),
        command: None,
    })
}

fn check_retention(stats: &Stats) -> Option<Finding> {
    let writer = stats.writer.as_ref().filter(|writer| {
        let min_bytes = MIN_WASTED_BYTES.max(stats.sum_entry_bytes() / RETAINED_SHARE_DIVISOR);
        writer.retained_bytes >= min_bytes
            && (writer.snapshot_count > 0 || writer.retained_micros >= MIN_RETAINED_MICROS)
    })?;
    Some(Finding {
        kind: FindingKind::OldSnapshot,
        message: format!(
            "An old snapshot or iterator in {} keeps {} of replaced tables on disk. \
             It has been open for more than {}.",
            describe_writer(writer),
            format_size(writer.retained_bytes),
            format_duration(writer.retained_micros),
        ),
        remedy: format!(
            "Drop it, or restart that process: compaction cannot free this space. \
             Open snapshots and transactions: {}.",
            writer.snapshot_count
        ),
        command: None,
    })
}

fn check_stalls(stats: &Stats) -> Option<Finding> {
    let writer = stats.writer.as_ref().filter(|writer| writer.stalls.is_significant())?;
    let stalls = writer.stalls;
    let cause = stalls.current_cause.unwrap_or(match stalls.flush_micros {
        micros if micros >= stalls.compaction_micros => StallCause::Flush,
        _ => StallCause::Compaction,
    });
    let message = format!(
        "Writes {} in {} because {} cannot keep up: {:.0}% of the recent time, and {} in total.",
        if stalls.current_cause.is_some() { "are stalled now" } else { "have stalled" },
        describe_writer(writer),
        if cause == StallCause::Flush { "flushing" } else { "compaction" },
        100.0 * stalls.recent_share,
        format_duration(stalls.total_micros()),
    );
    let buffer_option = if writer.memory_limit_bytes.is_some() {
        "memory_limit_bytes"
    } else {
        "write_buffer_bytes"
    };
    let remedy =
        format!("Raise {buffer_option}, ingest sorted data in bulk, or use a faster disk.");
    let is_leveled = stats.compaction == super::options::CompactionStyle::Leveled;
    let (remedy, command) = match cause == StallCause::Compaction && is_leveled {
        true => (
            format!("{remedy} Tiered compaction writes less. With no writer running:"),
            Some(format_command("tune", &stats.path, &["--compaction", "tiered"])),
        ),
        false => (remedy, None),
    };
    Some(Finding { kind: FindingKind::WriteStalls, message, remedy, command })
}

fn recommend_compaction(stats: &Stats, kind: FindingKind, message: String) -> Finding {
    let remedy =
        "A running writer compacts by itself, or at once in Db::compact. With none running:";
    let command = Some(format_command("compact", &stats.path, &[]));
    Finding { kind, message, remedy: remedy.into(), command }
}

fn check_garbage(stats: &Stats) -> Option<Finding> {
    let Stats { entries, tombstone_count, reclaimable_bytes, .. } = *stats;
    let space = format!(
        "About {} of the {} on disk is reclaimable",
        format_size(reclaimable_bytes),
        format_size(stats.disk_bytes)
    );
    if entries >= MIN_ENTRY_COUNT && tombstone_count >= entries / WASTED_SHARE_DIVISOR {
        let percent = 100.0 * tombstone_count as f64 / entries as f64;
        let message =
            format!("Tombstones of deleted keys are {percent:.0}% of the entries. {space}.");
        return Some(recommend_compaction(stats, FindingKind::Tombstones, message));
    }
    let min_bytes = MIN_WASTED_BYTES.max(stats.sum_entry_bytes() / WASTED_SHARE_DIVISOR);
    (reclaimable_bytes >= min_bytes).then(|| {
        let message =
            format!("{space}: entries that are overwritten, expired or deleted by tombstones.");
        recommend_compaction(stats, FindingKind::Garbage, message)
    })
}

fn check_filter_memory(stats: &Stats) -> Option<Finding> {
    let entry_count = Some(stats.entries).filter(|&count| count >= MIN_ENTRY_COUNT)?;
    let needed_bytes = entry_count * RECOMMENDED_BITS_PER_KEY / 8;
    let limit = stats.writer.as_ref().filter(|writer| writer.is_running).and_then(|writer| {
        let bits = writer.limited_bits_per_key.filter(|&bits| bits < MIN_BITS_PER_KEY)?;
        Some((describe_writer(writer), writer.memory_limit_bytes?, bits))
    });
    let bits = 8.0 * stats.filter_budget_bytes as f64 / entry_count as f64;
    let is_short = bits < MIN_BITS_PER_KEY && stats.forecast.current > MAX_WASTED_PROBES;
    let is_limited = stats.filter_budget_bytes < stats.filter_budget.bytes(entry_count);
    let own_limit = stats.memory_limit_bytes.filter(|_| is_short && is_limited);
    let kind = FindingKind::FilterMemory;
    if let Some((process, limit_bytes, bits)) =
        limit.or(own_limit.map(|bytes| ("this process".into(), bytes, bits)))
    {
        let message = format!(
            "Filters are short of memory: the memory limit of {} in {process} leaves them \
             {bits:.1} bits per key, so lookups of absent keys read tables.",
            format_size(limit_bytes)
        );
        let remedy = format!(
            "Raise memory_limit_bytes. At {RECOMMENDED_BITS_PER_KEY} bits per key, filters take {}.",
            format_size(needed_bytes)
        );
        return Some(Finding { kind, message, remedy, command: None });
    }
    is_short.then(|| Finding {
        kind,
        message: format!(
            "Filters are short of memory: their budget is {bits:.1} bits per key, so 1,000 lookups \
             of absent keys waste about {:.0} table reads.",
            stats.forecast.current
        ),
        remedy: format!(
            "Raise the filter budget to {} with Db::set_filter_budget. With no writer running:",
            format_size(needed_bytes)
        ),
        command: Some(format_command(
            "tune",
            &stats.path,
            &["--bits-per-key", &RECOMMENDED_BITS_PER_KEY.to_string()],
        )),
    })
}

fn check_backlog(stats: &Stats) -> Option<Finding> {
    let due = stats.keyspaces.iter().filter(|keyspace| keyspace.pending_compaction_bytes > 0);
    let keyspace = due.max_by_key(|k| k.run_count).filter(|k| k.run_count > MAX_EXPECTED_RUNS)?;
    let message = format!(
        "Compaction is behind: keyspace {:?} has {} runs, which slows reads, and {} are due to be \
         merged. Writes stall if more runs accumulate.",
        keyspace.name,
        keyspace.run_count,
        format_size(keyspace.pending_compaction_bytes),
    );
    Some(recommend_compaction(stats, FindingKind::CompactionBacklog, message))
}
