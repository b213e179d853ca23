//! `tamis bench cold`: a store learns on cold tables, and gives its models up on cached ones.

use anyhow::Result;
use tamis_bench::store::cold;

use super::words::WordsArgs;
use crate::display::{format_count, format_per_thousand, format_ratio};
use crate::report::{Chart, PageOutput, Report, Table};

/// Runs `tamis bench cold`.
pub fn run(args: WordsArgs, output: &PageOutput) -> Result<()> {
    let outcome = args.run_experiment(cold::run)?;
    let table = Table::new("Absent lookups, in order", outcome.plain.iter().zip(&outcome.adaptive))
        .text_column("tables and words", |(phase, _)| phase.name)
        .numeric_column("lookups", |(phase, _)| format_count(phase.probes.lookups))
        .numeric_column("ns: ribbons", |(plain, _)| {
            format_count(plain.probes.nanos_per_lookup() as u64)
        })
        .numeric_column("default", |(_, adaptive)| {
            format_count(adaptive.probes.nanos_per_lookup() as u64)
        })
        .numeric_column("speedup", |(plain, adaptive)| {
            format_ratio(plain.probes.seconds, adaptive.probes.seconds)
        })
        .numeric_column("wasted per 1,000: ribbons", |(plain, _)| {
            format_per_thousand(plain.probes.wasted_probe_rate())
        })
        .numeric_column("default", |(_, adaptive)| {
            format_per_thousand(adaptive.probes.wasted_probe_rate())
        })
        .numeric_column("model bytes", |(_, adaptive)| format_count(adaptive.model_bytes))
        .numeric_column("learned tables", |(_, adaptive)| adaptive.learned_table_count);
    let chart = Chart::new_bar_chart("Time of a lookup", "phase", "ns", 1..=outcome.plain.len())
        .bar_series("plain ribbons", outcome.plain.iter().map(|p| p.probes.nanos_per_lookup()))
        .bar_series("default", outcome.adaptive.iter().map(|p| p.probes.nanos_per_lookup()));
    output.print(&outcome, &Report::new("Learning on cold tables").table(table).chart(chart))
}
