//! `tamis bench counting`: the overhead of counting and sampling in a get.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::counting::{self, Row};

use super::scale::ScaleArgs;
use crate::display::{format_number, format_percent, format_quantity};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

pub type Args = ScaleArgs<2_000_000, 10>;

/// Runs `tamis bench counting`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let rows = progress::run_with_spinner("Measuring", || counting::run(scale))?;
    let name = |row: &Row| {
        let keys = if row.present { "present" } else { "absent" };
        format!("{keys}, {}", format_quantity(row.threads as u64, "thread"))
    };
    let table = Table::new("The time of a get", &rows)
        .text_column("keys", |row| name(row))
        .numeric_column("uncounted, ns", |row| format_number(row.uncounted_nanoseconds))
        .numeric_column("counted, ns", |row| format_number(row.counted_nanoseconds))
        .numeric_column("added", |row| {
            format_percent(row.counted_nanoseconds / row.uncounted_nanoseconds - 1.0)
        });
    let chart = Chart::new_bar_chart("The time of a get", "keys", "ns", rows.iter().map(name))
        .bar_series("uncounted", rows.iter().map(|row| row.uncounted_nanoseconds))
        .bar_series("counted", rows.iter().map(|row| row.counted_nanoseconds));
    output.print(
        &json!({ "rows": rows }),
        &Report::new("The cost of counting").table(table).chart(chart),
    )
}
