//! `tamis bench cpu`: the CPU time of the default store's gets on cached tables.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::cpu::{self, Workload};

use super::scale::ScaleArgs;
use crate::display::format_per_thousand;
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

pub type Args = ScaleArgs<2_000_000, 10>;

/// Runs `tamis bench cpu`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let rows = progress::run_with_spinner("Measuring", || cpu::run(scale))?;
    let times = Table::new("CPU of all threads for each absent get", &rows)
        .text_column("absent keys", |row| describe_workload(row.workload))
        .numeric_column("static ribbons, ns", |row| format!("{:.0}", row.monkey.cpu_nanos))
        .numeric_column("default, ns", |row| format!("{:.0}", row.adaptive.cpu_nanos))
        .numeric_column("ratio", |row| {
            format!("{:.2}", row.adaptive.cpu_nanos / row.monkey.cpu_nanos)
        })
        .numeric_column("ratio, second half", |row| {
            format!("{:.2}", row.adaptive.adapted_cpu_nanos / row.monkey.adapted_cpu_nanos)
        });
    let waste = Table::new("Wasted probes per 1,000 gets", &rows)
        .text_column("absent keys", |row| describe_workload(row.workload))
        .numeric_column("static ribbons", |row| {
            format_per_thousand(row.monkey.probes.wasted_probe_rate())
        })
        .numeric_column("default", |row| {
            format_per_thousand(row.adaptive.probes.wasted_probe_rate())
        });
    let names = rows.iter().map(|row| describe_workload(row.workload));
    let chart = Chart::new_bar_chart("CPU of a get", "absent keys", "ns", names)
        .bar_series("static ribbons", rows.iter().map(|row| row.monkey.cpu_nanos))
        .bar_series("default", rows.iter().map(|row| row.adaptive.cpu_nanos));
    let report = Report::new("CPU on cached tables").table(times).table(waste).chart(chart);
    output.print(&json!({ "rows": rows }), &report)
}

fn describe_workload(workload: Workload) -> &'static str {
    match workload {
        Workload::Uniform => "uniform",
        Workload::Skewed => "90% in 5% of the range",
        Workload::Moving => "the hot range moves",
        Workload::Alternating => "learnable and lookalike in turn",
    }
}
