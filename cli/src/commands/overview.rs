//! The parts of `tamis stats` about the whole store: the diagnosis, disk space, memory and the writer.

use tamis::{Finding, Stats, WriterStats};

use crate::display::{format_count, format_number, format_quantity, format_size};
use crate::report::{Report, Table};

/// One paragraph for each finding.
pub fn format_diagnosis(findings: &[Finding]) -> String {
    match findings {
        [] => "Diagnosis: no problem found.".into(),
        _ => format!(
            "Diagnosis: {}",
            Vec::from_iter(findings.iter().map(Finding::to_string)).join("\n\n")
        ),
    }
}

/// Appends the writer's counters, and the parts of the disk space and of the memory that are not empty.
pub fn add_resource_tables(report: Report, stats: &Stats) -> Report {
    let build_table = |caption: String, parts: [(&'static str, u64); 7]| {
        Table::new(caption, parts.into_iter().filter(|(_, bytes)| *bytes > 0))
            .text_column("part", |(name, _)| name.replace('_', " "))
            .numeric_column("size", |(_, bytes)| format_size(*bytes))
    };
    let disk_caption = format!(
        "Disk space, with {} and {} due for compaction",
        format_quantity(stats.tombstone_count, "tombstone"),
        format_size(stats.pending_compaction_bytes)
    );
    (stats.writer.iter().map(format_writer).fold(report, Report::text))
        .table(build_table(disk_caption, stats.disk.list_parts()))
        .table(build_table("Memory of this process".into(), stats.memory.list_parts()))
}

fn format_writer(writer: &WriterStats) -> String {
    let format_seconds = |micros: u64| format_number(micros as f64 / 1e6);
    format!(
        "The writer, process {}, {}. Its report is {} s old.\n\
         Syncs: {}. Conflicts: {}. Open snapshots: {}. Stalls: {}, for {} s of {} s.",
        writer.process_id,
        if writer.is_running { "is running" } else { "has ended" },
        format_seconds(writer.report_age_micros),
        format_count(writer.sync_count),
        format_count(writer.conflict_count),
        format_count(writer.snapshot_count),
        format_count(writer.stalls.count),
        format_seconds(writer.stalls.total_micros()),
        format_seconds(writer.uptime_micros),
    )
}
