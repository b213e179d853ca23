//! `tamis bench queues`: the cost of a pop does not grow with the tombstones of earlier pops.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::queues::{self, SHORT_POP_COUNT};

use crate::display::{format_count, format_ratio};
use crate::progress;
use crate::report::{PageOutput, Report, Table};

#[derive(clap::Args)]
pub struct Args {
    /// The number of pops in the long runs
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    pops: u32,
}

/// Runs `tamis bench queues`.
pub fn run(Args { pops }: Args, output: &PageOutput) -> Result<()> {
    let rows = progress::run_with_spinner("Measuring", || queues::run(pops.into()))?;
    let table = Table::new("Nanoseconds a pop, with the pushes between pops", &rows)
        .text_column("pattern", |row| row.pattern.name.to_string())
        .numeric_column("short run", |row| format_count(row.short_nanoseconds as u64))
        .numeric_column("long run", |row| format_count(row.long_nanoseconds as u64))
        .numeric_column("ratio", |row| format_ratio(row.long_nanoseconds, row.short_nanoseconds));
    let report = Report::new("Queues and stacks").text(format!(
        "A pop reads the first or the last entry and deletes it. A short run has {} pops, and a long one {}.",
        format_count(SHORT_POP_COUNT),
        format_count(pops.into()),
    ));
    output.print(&json!({ "pops": pops, "rows": rows }), &report.table(table))
}
