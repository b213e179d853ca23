//! `tamis lookup`: looks up every key of a file, and counts the probes or filters the keys.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;

use crate::bulk_lookup::ReadOnlyStore;
use crate::bytes::Printer;
use crate::display::{
    format_count, format_number, format_per_thousand, format_percent, format_quantity, format_size,
};
use crate::input::{Input, InputArgs, RequiredFields};
use crate::report::{Output, Report, Table};
use crate::settings::FilterArgs;
use crate::store::KeyspaceArgs;

#[derive(clap::Args)]
#[command(after_help = "Nothing is saved, so filter settings can be tried freely.

Examples:
  tamis lookup words.db queries.txt
  tamis lookup words.db queries.txt --filter bloom --allocation uniform
  cat urls.txt | tamis lookup seen.db - --print absent")]
pub struct Args {
    #[command(flatten)]
    target: KeyspaceArgs,
    /// The keys to look up, in any format that `load` reads
    file: PathBuf,
    /// Pause while the store rebalances or trains, to count what a slower service would see
    #[arg(long)]
    settle: bool,
    /// Print the keys that are found, or those that are absent, instead of the counts
    #[arg(long, value_name = "KEYS", conflicts_with = "json")]
    print: Option<PrintedKeys>,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum PrintedKeys {
    Found,
    Absent,
}

#[derive(Serialize)]
struct LookupSummary {
    lookups: u64,
    found: u64,
    probes_avoided: u64,
    probes_wasted: u64,
    probes_useful: u64,
    filter_bytes: u64,
    filter_budget_bytes: u64,
    seconds: f64,
}

/// Runs `tamis lookup`.
pub fn run(args: Args) -> Result<()> {
    if let Some(printed) = args.print {
        return print_keys(&args, printed);
    }
    let input = Input::open(&args.file, &args.input, RequiredFields::Keys)?;
    let reader = ReadOnlyStore::open(&args.target, &args.filters)?;
    let started = Instant::now();
    let found = reader.count_found(input, args.settle)?;
    let seconds = started.elapsed().as_secs_f64();
    let stats = reader.db.stats();
    let lookups = LookupSummary {
        lookups: stats.lookups,
        found,
        probes_avoided: stats.probes_avoided,
        probes_wasted: stats.probes_wasted,
        probes_useful: stats.probes_useful,
        filter_bytes: stats.filter_bytes,
        filter_budget_bytes: stats.filter_budget_bytes,
        seconds,
    };
    args.output.print(&lookups, &build_report(&lookups))
}

/// A missing store fails before any input is read.
fn print_keys(args: &Args, printed: PrintedKeys) -> Result<()> {
    let reader = ReadOnlyStore::open(&args.target, &args.filters)?;
    let (input, is_hex) = (Input::open_stream(&args.file, &args.input)?, args.input.has_hex_keys());
    reader.lookup_chunks(input, args.settle, |keys, are_found| {
        let mut printer = Printer::new(is_hex);
        for (key, &is_found) in keys.iter().zip(are_found) {
            if is_found == (printed == PrintedKeys::Found) {
                printer.write_field(key, b'\n')?;
            }
        }
        Ok(printer.finish()?)
    })
}

fn build_report(summary: &LookupSummary) -> Report {
    let probes = [
        ("avoided", summary.probes_avoided, "the filter returned a negative"),
        ("wasted", summary.probes_wasted, "the table was searched and lacked the key"),
        ("useful", summary.probes_useful, "the table had the key"),
    ];
    Report::new("Lookup")
        .text(format!(
            "Found {} of {} in {} s.",
            format_count(summary.found),
            format_quantity(summary.lookups, "key"),
            format_number(summary.seconds)
        ))
        .table(
            Table::new("Table probes", probes)
                .text_column("outcome", |row| row.0)
                .numeric_column("probes", |row| format_count(row.1))
                .numeric_column("per 1,000 lookups", |row| {
                    format_per_thousand(row.1 as f64 / summary.lookups as f64)
                })
                .text_column("meaning", |row| row.2),
        )
        .text(format!(
            "False-positive rate: {}. Filters use {} of a budget of {}.",
            format_percent(
                summary.probes_wasted as f64
                    / (summary.probes_wasted + summary.probes_avoided) as f64
            ),
            format_size(summary.filter_bytes),
            format_size(summary.filter_budget_bytes)
        ))
}
