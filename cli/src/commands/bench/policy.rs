//! `tamis bench policy`: a user's policy switches filters under concurrent readers.

use anyhow::Result;
use tamis_bench::store::policy::{self, Outcome, Step};

use super::scale::ScaleArgs;
use crate::display::{format_count, format_per_thousand};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

pub type Args = ScaleArgs<2_000_000, 10>;

/// Runs `tamis bench policy`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let outcome = progress::run_with_spinner("Measuring", || policy::run(scale))?;
    output.print(&outcome, &build_report(scale.key_count(), &outcome))
}

fn format_policy_result(step: &Step) -> String {
    step.policy.map_or("panics".into(), |kind| kind.to_string())
}

fn build_report(keys: usize, Outcome { steps }: &Outcome) -> Report {
    let tables = |step: &&Step| {
        let kinds = step.tables.iter().map(|(kind, tables)| format!("{tables} {kind}"));
        kinds.collect::<Vec<_>>().join(", ")
    };
    let table = Table::new("The store after each call", steps)
        .text_column("policy", |step| format_policy_result(step))
        .text_column("call", |step| step.call)
        .numeric_column("runs", |step| step.runs)
        .text_column("tables", tables)
        .numeric_column("panics", |step| format_count(step.hook_failures))
        .numeric_column("concurrent gets", |step| format_count(step.lookups_during))
        .numeric_column("false negatives", |step| format_count(step.false_negatives))
        .numeric_column("wasted per 1,000", |step| {
            format_per_thousand(step.absent.wasted_probe_rate())
        });
    let policy_results = steps.iter().map(format_policy_result);
    let chart = Chart::new_bar_chart(
        "Waste after each call",
        "policy",
        "wasted probes per 1,000",
        policy_results,
    )
    .bar_series("measured", steps.iter().map(|step| 1000.0 * step.absent.wasted_probe_rate()));
    Report::new("A policy that switches filters")
        .text(format!(
            "{} clustered keys, read by two threads during each call.",
            format_count(keys as u64)
        ))
        .table(table)
        .chart(chart.log_y())
}
