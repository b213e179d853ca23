//! `tamis bench refresh`: a reader catches up with a writer faster than it could open the store again.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::refresh;

use super::scale::ScaleArgs;
use crate::display::{format_count, format_number, format_ratio};
use crate::progress;
use crate::report::{PageOutput, Report, Table};

pub type Args = ScaleArgs<5_000_000, 10>;

/// Runs `tamis bench refresh`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let rows = progress::run_with_spinner("Measuring", || refresh::run(scale))?;
    let keys = scale.key_count();
    let caption = format!("Microseconds to catch up, with {} keys", format_count(keys as u64));
    let table = Table::new(caption, &rows)
        .text_column("the writer's change", |row| row.change.name)
        .numeric_column("refresh", |row| format_number(row.refresh_micros))
        .numeric_column("open", |row| format_number(row.open_micros))
        .numeric_column("ratio", |row| format_ratio(row.open_micros, row.refresh_micros))
        .numeric_column("open and load filters", |row| format_number(row.loaded_micros))
        .numeric_column("ratio", |row| format_ratio(row.loaded_micros, row.refresh_micros));
    output.print(&json!({ "keys": keys, "rows": rows }), &Report::new("Refresh").table(table))
}
