//! `tamis bench tuned`: the gain from `tune` in a store, and whether the gain persists.

use anyhow::Result;
use tamis::RunStats;
use tamis_bench::store::tuned::{self, BudgetTransfer, Measurement, Outcome, RunAllocation};

use super::words::WordsArgs;
use crate::display::{format_count, format_number, format_ratio};
use crate::report::{Chart, PageOutput, Report, Table};
use crate::settings;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tamis bench tuned english.txt german.txt --write-buffer 1MiB")]
pub struct Args {
    /// The memtable size; a smaller one creates more runs
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_size, default_value = "64MiB")]
    write_buffer: u64,
    #[command(flatten)]
    words: WordsArgs,
}

/// Runs `tamis bench tuned`.
pub fn run(Args { write_buffer, words }: Args, output: &PageOutput) -> Result<()> {
    let write_buffer = write_buffer.try_into()?;
    let outcome = words.run_experiment(|words, budget| tuned::run(words, budget, write_buffer))?;
    output.print(&outcome, &build_report(&outcome))
}

fn get_wasted_probes(measurement: &Measurement) -> f64 {
    measurement.probes.probes_wasted as f64
}

fn build_report(Outcome { stages, divided, moves }: &Outcome) -> Report {
    let has_model = |run: &&RunStats| run.model_bytes > 0;
    let lookups = format_count(divided.probes.lookups);
    let stage_table =
        Table::new(format!("Wasted probes in {lookups} held-out absent lookups"), stages)
            .text_column("after", |stage| stage.name)
            .numeric_column("runs", |stage| stage.tuned.runs.len())
            .numeric_column("with a model", |stage| {
                stage.tuned.runs.iter().filter(has_model).count()
            })
            .numeric_column("plain ribbons", |stage| format_count(stage.plain.probes.probes_wasted))
            .numeric_column("tuned", |stage| format_count(stage.tuned.probes.probes_wasted))
            .numeric_column("gain", |stage| {
                format_ratio(get_wasted_probes(&stage.plain), get_wasted_probes(&stage.tuned))
            });
    let names = stages.iter().map(|stage| stage.name);
    let chart = Chart::new_bar_chart("Wasted probes by stage", "after", "wasted probes", names)
        .bar_series("plain ribbons", stages.iter().map(|stage| get_wasted_probes(&stage.plain)))
        .bar_series("tuned", stages.iter().map(|stage| get_wasted_probes(&stage.tuned)));
    let runs = divided.runs.iter().enumerate();
    let runs = Table::new("A store in which only every other run may learn", runs)
        .numeric_column("run", |(index, _)| *index)
        .numeric_column("keys", |(_, run)| format_count(run.entries))
        .numeric_column("bits/key", |(_, run)| format_number(run.bits_per_key))
        .numeric_column("model bytes", |(_, run)| format_count(run.model_bytes))
        .numeric_column("wasted probes", |(_, run)| format_count(run.probes_wasted));
    let format_byte_delta = |transfer: &BudgetTransfer, side: usize| {
        let [before, after] = [transfer.before, transfer.after].map(|pair| pair[side].filter_bytes);
        format!("{:+}", after as i64 - before as i64)
    };
    let measured = |[a, b]: [RunAllocation; 2]| format_count(a.probes_wasted + b.probes_wasted);
    let predicted = |[a, b]: [RunAllocation; 2]| format_number(a.predicted + b.predicted);
    let transfer_table =
        Table::new("Bytes moved between two of its runs, and what those two waste", moves)
            .numeric_column("from run", |transfer| transfer.from)
            .numeric_column("bytes", |transfer| format_byte_delta(transfer, 0))
            .numeric_column("to run", |transfer| transfer.to)
            .numeric_column("bytes", |transfer| format_byte_delta(transfer, 1))
            .numeric_column("before", |transfer| measured(transfer.before))
            .numeric_column("after", |transfer| measured(transfer.after))
            .numeric_column("predicted before", |transfer| predicted(transfer.before))
            .numeric_column("after", |transfer| predicted(transfer.after));
    Report::new("A tuned store")
        .table(stage_table)
        .chart(chart.log_y())
        .table(runs)
        .table(transfer_table)
}
