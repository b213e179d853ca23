//! `tamis bench expiry`: a seen-set with expiry levels off, and empties once writes stop.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tamis_bench::store::expiry::{self, Row, Settings};

use crate::display::{format_count, format_number, format_size};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};
use crate::settings::{parse_size, parse_ttl};

const MAX_TTL: Duration = Duration::from_hours(24);

#[derive(clap::Args)]
pub struct Args {
    /// The time to live of each key
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl, default_value = "5s")]
    ttl: Duration,
    /// The new keys each second
    #[arg(long, value_name = "N", default_value_t = 200_000)]
    rate: u64,
    /// How long to write, in times to live
    #[arg(long, value_name = "N", default_value_t = 10)]
    periods: u16,
    /// The memtable size at which it is flushed to a table
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "8MiB")]
    write_buffer: u64,
}

/// Runs `tamis bench expiry`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    ensure!(args.ttl <= MAX_TTL, "--ttl must be at most {MAX_TTL:?}, got {:?}", args.ttl);
    let settings = Settings {
        ttl: args.ttl,
        keys_per_second: args.rate,
        write_periods: args.periods.into(),
        idle_periods: 3,
        write_buffer_bytes: args.write_buffer.try_into()?,
    };
    let rows = progress::run_with_spinner("Measuring", || expiry::run(settings))?;
    let name = |row: &Row| format_number(row.seconds);
    let table = Table::new("Means over each time to live", &rows)
        .numeric_column("until s", |row| name(row))
        .numeric_column("keys inserted", |row| format_count(row.inserted_keys))
        .numeric_column("wasted probes", |row| format_count(row.wasted_probes))
        .numeric_column("disk", |row| format_size(row.disk_bytes))
        .numeric_column("peak disk", |row| format_size(row.peak_disk_bytes))
        .numeric_column("memory", |row| format_size(row.memory_bytes))
        .numeric_column("filters", |row| format_size(row.filter_bytes));
    let chart = Chart::new_bar_chart("Size", "seconds", "MB", rows.iter().map(name))
        .bar_series("disk", rows.iter().map(|row| row.disk_bytes as f64 / 1e6))
        .bar_series("memory", rows.iter().map(|row| row.memory_bytes as f64 / 1e6));
    let report = Report::new("A seen-set with expiry").text(format!(
        "{} new keys of 16 bytes a second, which expire after {:?}.",
        format_count(args.rate),
        args.ttl,
    ));
    output.print(&json!({ "settings": settings, "rows": rows }), &report.table(table).chart(chart))
}
