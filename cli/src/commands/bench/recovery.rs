//! `tamis bench recovery`: the wasted probes right after the cache or the lookups change.

use std::num::NonZeroUsize;

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::recovery::{self, PriorWorkload, Row};

use super::scale::ScaleArgs;
use crate::display::format_count;
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scale: ScaleArgs<2_000_000, 10>,
    /// How often each change is made
    #[arg(long, value_name = "N", default_value = "3")]
    trials: NonZeroUsize,
}

/// Runs `tamis bench recovery`.
pub fn run(Args { scale, trials }: Args, output: &PageOutput) -> Result<()> {
    let scale = scale.to_scale()?;
    let rows = progress::run_with_spinner("Measuring", || recovery::run(scale, trials.get()))?;
    let compute_mean = |counts: &[u64]| counts.iter().sum::<u64>() as f64 / counts.len() as f64;
    let compute_ratio = |row: &Row, wasted: f64| wasted / compute_mean(&row.monkey_wasted).max(1.0);
    let caption = format!(
        "Wasted probes in the next {} uniform absent gets on cached tables",
        format_count(rows[0].lookups)
    );
    let table = Table::new(caption, &rows)
        .text_column("before", |row| describe_change(row))
        .numeric_column(
            "static Monkey",
            |row| format_count(compute_mean(&row.monkey_wasted) as u64),
        )
        .numeric_column("default", |row| format_count(compute_mean(&row.adaptive_wasted) as u64))
        .numeric_column("ratio", |row| {
            format!("{:.2}", compute_ratio(row, compute_mean(&row.adaptive_wasted)))
        })
        .numeric_column("worst trial", |row| {
            let max_wasted = row.adaptive_wasted.iter().copied().max().unwrap_or(0);
            format!("{:.2}", compute_ratio(row, max_wasted as f64))
        });
    let names = rows.iter().map(describe_change);
    let chart = Chart::new_bar_chart("Waste after a change", "before", "wasted probes", names)
        .bar_series("static Monkey", rows.iter().map(|row| compute_mean(&row.monkey_wasted)))
        .bar_series("default", rows.iter().map(|row| compute_mean(&row.adaptive_wasted)));
    output.print(&json!({ "rows": rows }), &Report::new("After a change").table(table).chart(chart))
}

fn describe_change(row: &Row) -> String {
    let name = match row.prior_workload {
        PriorWorkload::Uniform => "the same gets",
        PriorWorkload::OldestRunCold => "the oldest run cold",
        PriorWorkload::OneTableCold => "one table cold",
        PriorWorkload::AllRunsCold => "all runs cold",
        PriorWorkload::Present => "present keys",
        PriorWorkload::Skewed => "90% in 5% of the range",
    };
    format!("{name}{}", if row.has_restart { ", then a restart" } else { "" })
}
