//! `tamis bench tiered`: the bytes that each style of compaction writes, and the probes it wastes.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::tiered::{self, Settings, StyleComparison};

use super::scale::ScaleArgs;
use crate::display::{format_count, format_per_thousand};
use crate::report::{Chart, PageOutput, Report, Table};
use crate::{progress, settings};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scale: ScaleArgs<20_000_000, 10>,
    /// The size of each value in bytes
    #[arg(long, value_name = "N", default_value_t = 100)]
    value_bytes: u16,
    /// The write buffer
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_size, default_value = "64MiB")]
    write_buffer: u64,
}

/// Runs `tamis bench tiered`.
pub fn run(Args { scale, value_bytes, write_buffer }: Args, output: &PageOutput) -> Result<()> {
    let (scale, write_buffer_bytes) = (scale.to_scale()?, write_buffer.try_into()?);
    let settings = Settings { scale, value_bytes: value_bytes.into(), write_buffer_bytes };
    let pairs = progress::run_with_spinner("Measuring", || tiered::run(settings))?;
    let name = |pair: &StyleComparison| {
        if pair.with_reads { "inserts and lookups" } else { "inserts only" }
    };
    let rows = pairs
        .iter()
        .flat_map(|pair| [(pair, "leveled", pair.leveled), (pair, "tiered", pair.tiered)]);
    let table =
        Table::new(format!("{} random inserts", format_count(scale.key_count() as u64)), rows)
            .text_column("workload", |row| name(row.0))
            .text_column("style", |row| row.1)
            .numeric_column("MB to tables", |row| {
                format_count(row.2.table_bytes_written / 1_000_000)
            })
            .numeric_column("MB in total", |row| format_count(row.2.bytes_written / 1_000_000))
            .numeric_column("runs", |row| row.2.runs)
            .numeric_column("wasted probes per 1,000", |row| {
                format_per_thousand(row.2.absent.wasted_probe_rate())
            });
    let chart = Chart::new_bar_chart("Bytes written", "workload", "MB", pairs.iter().map(name))
        .bar_series("leveled", pairs.iter().map(|pair| pair.leveled.bytes_written as f64 / 1e6))
        .bar_series("tiered", pairs.iter().map(|pair| pair.tiered.bytes_written as f64 / 1e6));
    let report = Report::new("Leveled against tiered compaction").table(table).chart(chart);
    output.print(&json!({ "workloads": pairs }), &report)
}
