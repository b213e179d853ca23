//! `tamis bench resize`: the latency of a budget change, and budget enforcement under load.

use anyhow::Result;
use serde::Serialize;
use tamis_bench::store::resize::{self, ResizeTimings, StressResult, WritePattern};

use super::scale::ScaleArgs;
use crate::display::{format_count, format_number, format_ratio};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

pub type Args = ScaleArgs<10_000_000, 10>;

#[derive(Serialize)]
struct Outcome {
    #[serde(rename = "speed")]
    timings: ResizeTimings,
    #[serde(rename = "strains")]
    stress_results: Vec<StressResult>,
}

/// Runs `tamis bench resize`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let run_stress_test = |writes| {
        resize::run_stress_test(
            scale.options(),
            writes,
            scale.key_count(),
            crate::heap::start_counting(),
        )
    };
    let outcome = progress::run_with_spinner("Measuring", || -> Result<_> {
        let timings = resize::time_resizing(scale)?;
        Ok(Outcome {
            timings,
            stress_results: WritePattern::ALL
                .into_iter()
                .map(run_stress_test)
                .collect::<Result<_, _>>()?,
        })
    })?;
    output.print(&outcome, &build_report(scale.key_count(), &outcome))
}

fn build_report(keys: usize, Outcome { timings, stress_results }: &Outcome) -> Report {
    let changes = [
        ("halve the budget", timings.halve_seconds),
        ("double it", timings.double_seconds),
        ("rebuild the filters", timings.rebuild_seconds),
    ];
    let timing_table =
        Table::new(format!("Changing the filters of {} keys", format_count(keys as u64)), changes)
            .text_column("change", |change| change.0)
            .numeric_column("ms", |change| format_number(1000.0 * change.1))
            .numeric_column("faster than rebuilding", |change| {
                format_ratio(timings.rebuild_seconds, change.1)
            });
    let chart = Chart::new_bar_chart(
        "Time to change the filters",
        "change",
        "ms",
        changes.map(|change| change.0),
    )
    .bar_series("time", changes.map(|change| 1000.0 * change.1));
    let stress_table =
        Table::new("Writes with concurrent reads and budgets from 0 bytes up", stress_results)
            .text_column("writes", |row| format!("{:?}", row.writes).to_lowercase())
            .numeric_column("checks", |row| format_count(row.check_count))
            .numeric_column("over budget", |row| format_count(row.violation_count))
            .numeric_column("tables", |row| format_count(row.tables))
            .numeric_column("filter bytes", |row| format_count(row.filter_bytes))
            .numeric_column("heap freed at budget 0", |row| format_count(row.heap_bytes_freed))
            .numeric_column("heap left", |row| format_count(row.heap_bytes_outside));
    let tables =
        if timings.tables_unchanged { "No table file changed." } else { "A table file changed." };
    Report::new("A live budget")
        .table(timing_table)
        .text(tables)
        .chart(chart.log_y())
        .table(stress_table)
}
