//! `tamis bench reallocation`: live reallocation against reallocating only at compaction.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::reallocation::{self, Row, Skew};

use super::scale::ScaleArgs;
use crate::display::{format_count, format_per_thousand, format_ratio};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

pub type Args = ScaleArgs<2_000_000, 6>;

/// Runs `tamis bench reallocation`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let rows = progress::run_with_spinner("Measuring", || reallocation::run(scale))?;
    let table = Table::new("Absent lookups", &rows)
        .text_column("workload", |row| describe_workload(row))
        .numeric_column("wasted per 1,000: at compaction", |row| {
            format_per_thousand(row.at_compaction.wasted_probe_rate())
        })
        .numeric_column("live", |row| format_per_thousand(row.live.wasted_probe_rate()))
        .numeric_column("ns: at compaction", |row| {
            format_count(row.at_compaction.nanos_per_lookup() as u64)
        })
        .numeric_column("live", |row| format_count(row.live.nanos_per_lookup() as u64))
        .numeric_column("speedup", |row| format_ratio(row.at_compaction.seconds, row.live.seconds));
    let chart = Chart::new_bar_chart(
        "Time of a lookup",
        "workload",
        "ns",
        rows.iter().map(describe_workload),
    )
    .bar_series("at compaction", rows.iter().map(|row| row.at_compaction.nanos_per_lookup()))
    .bar_series("live", rows.iter().map(|row| row.live.nanos_per_lookup()));
    let report = Report::new("Live reallocation")
        .text("One store divides its budget only after each flush and its compactions. The other is the default.")
        .table(table)
        .chart(chart);
    output.print(&json!({ "rows": rows }), &report)
}

fn describe_workload(Row { workload, flush_count, .. }: &Row) -> String {
    let cache = if workload.is_cold { "cold" } else { "cached" };
    let keys = match workload.skew {
        Skew::None => "uniform",
        Skew::Steady => "steady skew",
        Skew::Moving => "moving skew",
    };
    format!("{cache}, {keys}, {flush_count} flushes")
}
