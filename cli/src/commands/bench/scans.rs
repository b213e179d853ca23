//! `tamis bench scans`: range filters let scans skip the runs without a matching key.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::scans::{self, Row, TENANT_KEYS};

use super::scale::ScaleArgs;
use crate::display::{format_count, format_number, format_ratio};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

pub type Args = ScaleArgs<2_000_000, 10>;

/// Runs `tamis bench scans`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let rows = progress::run_with_spinner("Measuring", || scans::run(scale))?;
    let name = |row: &Row| format!("{:?}", row.setting).to_lowercase();
    let searched =
        |row: &Row| (row.warmup.tables_searched + row.steady_state.tables_searched) as f64;
    let scans = format_count(rows[0].warmup.scans + rows[0].steady_state.scans);
    let table = Table::new(format!("Tables searched by {scans} scans for absent tenants"), &rows)
        .text_column("prefix length", |row| name(row))
        .numeric_column("in use", |row| {
            row.prefix_length.map_or("-".into(), |bytes| bytes.to_string())
        })
        .numeric_column("bits/key", |row| format_number(row.prefix_bits_per_key))
        .numeric_column("in the first quarter", |row| format_count(row.warmup.tables_searched))
        .numeric_column("in the rest", |row| format_count(row.steady_state.tables_searched))
        .numeric_column("total gain", |row| format_ratio(searched(&rows[0]), searched(row)))
        .numeric_column("ns a scan in the rest", |row| {
            format_count(row.steady_state.nanoseconds as u64)
        });
    let chart =
        Chart::new_bar_chart("Tables searched", "prefix length", "tables", rows.iter().map(name))
            .bar_series("tables", rows.iter().map(searched));
    let report = Report::new("Filters for scans").text(format!(
        "{} keys in {} runs, each a tenant and a time, about {TENANT_KEYS} for each tenant.",
        format_count(scale.key_count() as u64),
        rows[0].runs,
    ));
    output.print(&json!({ "rows": rows }), &report.table(table).chart(chart.log_y()))
}
