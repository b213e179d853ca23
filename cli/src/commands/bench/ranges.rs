//! `tamis bench ranges` and `split`: range filters alone, and beside the filters of keys.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::ranges::{self, CacheState, Row};
use tamis_bench::store::split;

use super::scale::ScaleArgs;
use crate::display::{format_count, format_number, format_ratio};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scale: ScaleArgs<2_000_000, 14>,
    /// Evict the tables from the page cache during the reads
    #[arg(long)]
    cold: bool,
}

impl Args {
    fn get_cache_state(&self) -> CacheState {
        if self.cold { CacheState::Cold } else { CacheState::Cached }
    }
}

/// Runs `tamis bench ranges`.
pub fn run_ranges(args: Args, output: &PageOutput) -> Result<()> {
    let (scale, cache) = (args.scale.to_scale()?, args.get_cache_state());
    let rows = progress::run_with_spinner("Measuring", || ranges::run(scale, cache))?;
    let get_name = |row: &Row| row.workload.name();
    let table = Table::new(format!("Scans of {} tables, once adapted", cache.name()), &rows)
        .text_column("scans", |row| get_name(row))
        .numeric_column("wasted per 100: off", |row| {
            format_number(row.without_filters.wasted_per_hundred())
        })
        .numeric_column("default", |row| format_number(row.adapted.wasted_per_hundred()))
        .numeric_column("range bits/key", |row| format_number(row.range_bits_per_key))
        .numeric_column("ns: off", |row| format_count(row.without_filters.nanos_per_read() as u64))
        .numeric_column("default", |row| format_count(row.adapted.nanos_per_read() as u64))
        .numeric_column("speedup", |row| {
            format_ratio(row.without_filters.nanos_per_read(), row.adapted.nanos_per_read())
        });
    let chart = Chart::new_bar_chart("Time of a scan", "scans", "ns", rows.iter().map(get_name))
        .bar_series("off", rows.iter().map(|row| row.without_filters.nanos_per_read()))
        .bar_series("default", rows.iter().map(|row| row.adapted.nanos_per_read()));
    output.print(
        &json!({ "rows": rows }),
        &Report::new("Range filters").table(table).chart(chart.log_y()),
    )
}

/// Runs `tamis bench split`.
pub fn run_split(args: Args, output: &PageOutput) -> Result<()> {
    let (scale, cache) = (args.scale.to_scale()?, args.get_cache_state());
    let rows = progress::run_with_spinner("Measuring", || split::run(scale, cache))?;
    let format_percent = |share: f64| format!("{:.0}%", 100.0 * share);
    let get_name =
        |row: &split::Row| format!("{} {}", format_percent(row.scan_share), row.workload.name());
    let get_best_nanos = |row: &split::Row| row.find_best_fixed().1.nanos_per_read();
    let table = Table::new(format!("Scans among absent gets, on {} tables", cache.name()), &rows)
        .text_column("scans", |row| get_name(row))
        .numeric_column("range share: default", |row| format_percent(row.range_share))
        .numeric_column("best fixed", |row| format_percent(row.find_best_fixed().0))
        .numeric_column("wasted per 100: default", |row| {
            format_number(row.adaptive.wasted_per_hundred())
        })
        .numeric_column("best fixed", |row| {
            format_number(row.find_best_fixed().1.wasted_per_hundred())
        })
        .numeric_column("ns: default", |row| format_count(row.adaptive.nanos_per_read() as u64))
        .numeric_column("best fixed", |row| format_count(get_best_nanos(row) as u64))
        .numeric_column("it saves", |row| {
            format_percent(1.0 - get_best_nanos(row) / row.adaptive.nanos_per_read())
        });
    let chart = Chart::new_bar_chart("Time of a read", "scans", "ns", rows.iter().map(get_name))
        .bar_series("default", rows.iter().map(|row| row.adaptive.nanos_per_read()))
        .bar_series("best fixed split", rows.iter().map(get_best_nanos));
    let report = Report::new("Splitting the budget").table(table).chart(chart);
    output.print(&json!({ "fixed_shares": split::FIXED_SHARES, "rows": rows }), &report)
}
