//! `tamis bench accuracy`: each filter against its theory, and the ribbon against the bound.

use anyhow::Result;
use tamis_bench::accuracy::{
    self, BITS_PER_KEY, BUILD_COUNT, Outcome, PLANES, RateMeasurement, Settings,
};

use crate::display::{format_count, format_number, format_percent, format_quantity};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis bench accuracy --html accuracy.html
  tamis bench accuracy --keys 30000000 --absent-keys 1000000000")]
pub struct Args {
    /// The number of keys in each filter
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    keys: u64,
    /// The maximum number of absent keys to query on one filter
    #[arg(long, value_name = "N", default_value_t = 100_000_000)]
    absent_keys: u64,
}

/// Runs `tamis bench accuracy`.
pub fn run(Args { keys, absent_keys }: Args, output: &PageOutput) -> Result<()> {
    let outcome =
        progress::run_with_spinner("Measuring", || accuracy::run(&Settings { keys, absent_keys }))?;
    output.print(&outcome, &build_report(keys, &outcome))
}

fn build_report(keys: u64, Outcome { space, rates }: &Outcome) -> Report {
    let caption =
        format!("A ribbon's bytes over the information bound: mean (worst) of {BUILD_COUNT}");
    let mut overheads =
        Table::new(caption, space).numeric_column("keys", |size| format_count(size.keys));
    for (index, planes) in PLANES.iter().enumerate() {
        overheads = overheads.numeric_column(&format!("{planes} planes"), |size| {
            let overhead = &size.overheads[index];
            format!("{} ({})", format_percent(overhead.mean), format_percent(overhead.worst))
        });
    }
    let rate_table = Table::new(format!("Filters of {}", format_quantity(keys, "key")), rates)
        .text_column("filter", |rate| rate.filter.clone())
        .numeric_column("bits/key", |rate| rate.bits_per_key)
        .numeric_column("absent keys", |rate| format_count(rate.absent_queries))
        .numeric_column("false positives", |rate| format_count(rate.false_positives))
        .numeric_column("expected", |rate| format!("{:.1}", rate.expected_false_positives()))
        .numeric_column("rate", |rate| format_number(rate.measured_rate()))
        .numeric_column("false negatives", |rate| format_count(rate.false_negatives));

    let mut chart =
        Chart::new_line_chart("False positives against the budget", "bits per key", "rate");
    for kind in rates.chunk_by(|first, second| first.filter == second.filter) {
        let point = |rate: &RateMeasurement| (rate.bits_per_key as f64, rate.measured_rate());
        chart = chart.line_series(&kind[0].filter, kind.iter().map(point));
    }
    let bound = BITS_PER_KEY.map(|bits| (bits as f64, 0.5_f64.powi(bits as i32)));
    Report::new("The accuracy of each filter")
        .chart(chart.reference_series("information bound", bound).log_y())
        .table(rate_table)
        .table(overheads)
}
