//! `tamis bench cache`: each allocation over the shares of absent lookups and of cached runs.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::cache::{self, ABSENT_SHARES, ALLOCATIONS, AllocationResult, Point};

use super::scale::ScaleArgs;
use crate::display::{format_count, format_number};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

pub type Args = ScaleArgs<2_000_000, 5>;

/// Runs `tamis bench cache`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let points = progress::run_with_spinner("Measuring", || cache::run(scale))?;
    let format_rate = |event_count: u64, result: &AllocationResult| {
        format_number(1000.0 * event_count as f64 / result.probes.lookups as f64)
    };
    let report = Report::new("Allocation and the page cache")
        .text("The newest runs are cached. The others are evicted repeatedly.")
        .table(build_table("Time of a lookup, ns", &points, |result| {
            format_count(result.probes.nanos_per_lookup() as u64)
        }))
        .table(build_table("Wasted probes per 1,000 lookups", &points, |result| {
            format_rate(result.probes.probes_wasted, result)
        }))
        .table(build_table("Disk reads per 1,000 lookups", &points, |result| {
            format_rate(result.disk_reads, result)
        }));
    let report = ABSENT_SHARES
        .iter()
        .fold(report, |report, &share| report.chart(build_chart(&points, share)));
    output.print(&json!({ "points": points }), &report)
}

fn build_table<'a>(
    caption: &str,
    points: &'a [Point],
    cell: impl Fn(&AllocationResult) -> String,
) -> Table<&'a Point> {
    let table = Table::new(caption, points)
        .numeric_column("cached runs", |point| format!("{} of {}", point.cached_runs, point.runs))
        .numeric_column("absent", |point| format!("{:.0}%", 100.0 * point.absent_share));
    ALLOCATIONS.iter().enumerate().fold(table, |table, (index, allocation)| {
        table.numeric_column(&allocation.to_string(), |point| cell(&point.allocations[index]))
    })
}

fn build_chart(points: &[Point], absent_share: f64) -> Chart {
    let points = || points.iter().filter(|point| point.absent_share == absent_share);
    let title = format!("Time of a lookup with {:.0}% absent keys", 100.0 * absent_share);
    let chart =
        Chart::new_bar_chart(title, "cached runs", "ns", points().map(|point| point.cached_runs));
    ALLOCATIONS.iter().enumerate().fold(chart, |chart, (index, allocation)| {
        chart.bar_series(
            allocation,
            points().map(|point| point.allocations[index].probes.nanos_per_lookup()),
        )
    })
}
