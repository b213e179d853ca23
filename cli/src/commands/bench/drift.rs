//! `tamis bench drift`: a store trains models automatically, and recovers when the lookups change.

use anyhow::Result;
use tamis_bench::store::drift::{self, Outcome, Settings, StoreResult};

use super::words::WordsArgs;
use crate::display::{format_count, format_number, format_per_thousand};
use crate::report::{Chart, PageOutput, Report, Table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis bench drift english.txt german.txt --html drift.html
  tamis bench drift english.txt german.txt --copies 1")]
pub struct Args {
    /// Use each word under this many prefixes, to make a larger store; 1 is the list as it is
    #[arg(long, value_name = "N", default_value_t = 4)]
    copies: u8,
    /// The rate of the absent lookups
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    lookups_per_second: u64,
    #[command(flatten)]
    words: WordsArgs,
}

/// Runs `tamis bench drift`.
pub fn run(Args { copies, lookups_per_second, words }: Args, output: &PageOutput) -> Result<()> {
    let outcome = words.run_experiment(|words, budget| {
        drift::run(words, Settings { budget, copies, lookups_per_second })
    })?;
    output.print(&outcome, &build_report(&outcome))
}

fn build_report(Outcome { keys, plain, adaptive }: &Outcome) -> Report {
    let phases = || plain.phases.iter().zip(&adaptive.phases);
    let waste = Table::new("Wasted probes per 1,000 absent lookups", phases())
        .text_column("absent keys", |(phase, _)| phase.name)
        .numeric_column("lookups", |(phase, _)| format_count(phase.total.lookups))
        .numeric_column("plain ribbons", |(plain, _)| {
            format_per_thousand(plain.total.wasted_probe_rate())
        })
        .numeric_column("default", |(_, adaptive)| {
            format_per_thousand(adaptive.total.wasted_probe_rate())
        })
        .numeric_column("default, second half", |(_, adaptive)| {
            format_per_thousand(adaptive.adapted.wasted_probe_rate())
        })
        .numeric_column("gain, second half", |(plain, adaptive)| {
            format_number(plain.total.wasted_probe_rate() / adaptive.adapted.wasted_probe_rate())
        });
    let bytes = Table::new("Filter bytes at the end of each phase", phases())
        .text_column("absent keys", |(phase, _)| phase.name)
        .numeric_column("plain ribbons", |(plain, _)| format_count(plain.filter_bytes))
        .numeric_column("default", |(_, adaptive)| format_count(adaptive.filter_bytes))
        .numeric_column("models", |(_, adaptive)| format_count(adaptive.model_bytes));

    let curve = |store: &StoreResult| -> Vec<_> {
        let mut lookups = 0;
        (store.phases.iter().flat_map(|phase| &phase.windows))
            .map(|window| {
                lookups += window.lookups;
                (lookups as f64 / 1e6, 1000.0 * window.wasted_probe_rate())
            })
            .collect()
    };
    let title = "Learning, and recovery after the lookups turn into lookalikes";
    let chart = Chart::new_line_chart(title, "million lookups", "wasted probes per 1,000")
        .line_series("plain ribbons", curve(plain))
        .line_series("default", curve(adaptive))
        .vertical_markers([plain.phases[0].total.lookups as f64 / 1e6]);
    Report::new("Learning and drift")
        .text(format!(
            "{} keys in four runs. The default store missed {} in {} lookups of stored keys.",
            format_count(*keys),
            format_count(adaptive.false_negatives),
            format_count(adaptive.stored_lookups),
        ))
        .table(waste)
        .chart(chart.log_y())
        .table(bytes)
}
