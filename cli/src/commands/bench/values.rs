//! `tamis bench values`: the value size from which blob files pay.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::values::{self, FLUSH_COUNT, Measurement, Row};

use crate::display::{format_number, format_size};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};
use crate::settings::parse_size;

#[derive(clap::Args)]
pub struct Args {
    /// The total size of the values in each store
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "256MiB")]
    data: u64,
    /// The value sizes to compare
    #[arg(long, value_name = "SIZES", value_parser = parse_size, value_delimiter = ',')]
    #[arg(default_value = "256,512,1KiB,2KiB,4KiB,16KiB,100KiB")]
    value_sizes: Vec<u64>,
}

/// Runs `tamis bench values`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let sizes: Vec<usize> = args.value_sizes.iter().map(|&bytes| bytes as usize).collect();
    let rows = progress::run_with_spinner("Measuring", || values::run(args.data, &sizes))?;
    let name = |row: &Row| format_size(row.value_bytes as u64);
    let compare = |row: &Row, get_field: fn(Measurement) -> f64| {
        [row.inline, row.separated].map(|store| format_number(get_field(store))).join(" / ")
    };
    let table = Table::new("In tables / in blob files", &rows)
        .text_column("value", |row| name(row))
        .numeric_column("written a byte", |row| compare(row, |store| store.write_amplification))
        .numeric_column("s to load", |row| compare(row, |store| store.load_seconds))
        .numeric_column("ns a get", |row| compare(row, |store| store.get_nanoseconds))
        .numeric_column("ns a scanned entry", |row| compare(row, |store| store.scan_nanoseconds));
    let chart = Chart::new_bar_chart("Load until settled", "value", "s", rows.iter().map(name))
        .bar_series("in tables", rows.iter().map(|row| row.inline.load_seconds))
        .bar_series("in blob files", rows.iter().map(|row| row.separated.load_seconds));
    let report = Report::new("Large values").text(format!(
        "{} of values under random keys, in {FLUSH_COUNT} flushes. Reads are from the page cache.",
        format_size(args.data),
    ));
    output.print(&json!({ "rows": rows }), &report.table(table).chart(chart))
}
