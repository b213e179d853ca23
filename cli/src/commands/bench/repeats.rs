//! `tamis bench repeats`: a false positive that repeats wastes only one probe.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use tamis_bench::store::repeats::{self, FALSE_POSITIVES, Outcome, ROUNDS, TRACE_STORES};

use super::scale::ScaleArgs;
use crate::display::{format_count, format_ratio};
use crate::input::KeyListArgs;
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scale: ScaleArgs<2_000_000, 10>,
    /// Also replay these requests against stores that hold half of their keys
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    input: KeyListArgs,
}

#[derive(Serialize)]
struct Outcomes {
    false_positives: Outcome,
    trace: Option<Outcome>,
}

/// Runs `tamis bench repeats`.
pub fn run(Args { scale, trace, input }: Args, output: &PageOutput) -> Result<()> {
    let trace = trace.map(|path| input.read_keys(&path)).transpose()?;
    let outcomes = progress::run_with_spinner("Measuring", || -> Result<_> {
        Ok(Outcomes {
            false_positives: repeats::replay_false_positives(scale.to_scale()?)?,
            trace: trace
                .map(|trace| repeats::replay_trace(&trace, scale.to_budget()))
                .transpose()?,
        })
    })?;
    output.print(&outcomes, &build_report(&outcomes))
}

fn build_report(Outcomes { false_positives, trace }: &Outcomes) -> Report {
    let replayed =
        format!("{FALSE_POSITIVES} false positives, {} times", format_count(ROUNDS as u64));
    let traced = trace.map(|trace| (format!("the trace, in {TRACE_STORES} stores"), trace));
    let rows: Vec<_> = [(replayed, *false_positives)].into_iter().chain(traced).collect();
    let table = Table::new("Wasted probes", &rows)
        .text_column("workload", |(name, _)| name.clone())
        .numeric_column("lookups", |(_, row)| format_count(row.monkey.lookups))
        .numeric_column("found", |(_, row)| format_count(row.adaptive.found))
        .numeric_column("static Monkey", |(_, row)| format_count(row.monkey.probes_wasted))
        .numeric_column("default", |(_, row)| format_count(row.adaptive.probes_wasted))
        .numeric_column("gain", |(_, row)| {
            format_ratio(row.monkey.wasted_probe_rate(), row.adaptive.wasted_probe_rate())
        });
    let chart =
        Chart::new_bar_chart("Wasted probes", "workload", "probes", rows.iter().map(|row| &row.0))
            .bar_series(
                "static Monkey",
                rows.iter().map(|(_, row)| row.monkey.probes_wasted as f64),
            )
            .bar_series("default", rows.iter().map(|(_, row)| row.adaptive.probes_wasted as f64));
    Report::new("False positives that repeat").table(table).chart(chart.log_y())
}
