//! `tamis advise`: every kind of filter at one budget, and which to use.

use std::path::PathBuf;

use anyhow::Result;
use tamis_bench::advise::{Advice, FilterReport, RangeAdvice, ScoreChart, advise};

use crate::commands::advise_ranges::{ScanArgs, append_range_report};
use crate::commands::compute_bits_per_key;
use crate::display::{format_count, format_number, format_percent, format_quantity};
use crate::input::{KeyListArgs, check_stdin_count};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};
use crate::settings::BudgetArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis advise stored.txt not-found.txt
  tamis advise stored.txt not-found.txt --bits-per-key 6 --html advice.html
  tamis advise stored.txt --ranges scans.csv --bits-per-key 14")]
pub struct Args {
    /// The stored keys, or - for standard input
    keys_file: PathBuf,
    /// Keys that are looked up and not found. Half train the model, and half measure every filter
    #[arg(required_unless_present_any = ["ranges", "prefixes"])]
    absent_file: Option<PathBuf>,
    #[command(flatten)]
    scans: ScanArgs,
    #[command(flatten)]
    budget: BudgetArgs,
    /// Seeds the hash and the split into training and held-out keys
    #[arg(long, value_name = "S", default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    input: KeyListArgs,
    #[command(flatten)]
    output: PageOutput,
}

#[derive(serde::Serialize)]
struct CombinedAdvice {
    #[serde(flatten)]
    filters: Option<Advice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ranges: Option<RangeAdvice>,
}

/// Runs `tamis advise`.
pub fn run(
    Args { keys_file, absent_file, scans, budget, seed, input, output }: Args,
) -> Result<()> {
    check_stdin_count(scans.list_paths().chain(absent_file.as_deref()).chain([&*keys_file]))?;
    let keys = input.read_keys(&keys_file)?;
    let absent = absent_file.map(|path| input.read_keys(&path)).transpose()?;
    let budget = |keys| budget.compute_bytes(&[keys]);
    let ranges = scans.compute_advice(&input, &keys, budget, seed)?;
    let filters = absent
        .map(|absent| {
            progress::run_with_spinner("Building filters", || advise(&keys, &absent, budget, seed))
        })
        .transpose()?;
    let report = filters.iter().fold(Report::new("Which filter to use"), append_filter_report);
    let report = ranges.iter().fold(report, append_range_report);
    output.print(&CombinedAdvice { filters, ranges }, &report)
}

/// How a model scores stored and absent keys, with the boundaries between its regions.
pub fn build_score_chart(ScoreChart { model, bins, cuts }: &ScoreChart) -> Chart {
    let scores = || bins.iter().map(|bin| f64::from(bin.from_score));
    Chart::new_line_chart(
        format!("Scores of the {model} model, and its regions"),
        "score",
        "% of keys",
    )
    .line_series("stored", scores().zip(bins.iter().map(|bin| 100.0 * bin.key_share)))
    .line_series("absent", scores().zip(bins.iter().map(|bin| 100.0 * bin.absent_share)))
    .vertical_markers(cuts.iter().copied().map(f64::from))
}

fn format_filter_name(filter: &FilterReport) -> String {
    match (filter.kind, filter.built) {
        (requested, built) if requested == built => requested.to_string(),
        (requested, built) => format!("{requested} ({built})"),
    }
}

fn append_filter_report(report: Report, advice: &Advice) -> Report {
    let filters = &advice.filters;
    let rates = Table::new("False positives on held-out absent keys", filters)
        .text_column("filter", |filter| format_filter_name(filter))
        .numeric_column("false positives", |filter| format_count(filter.false_positives))
        .numeric_column("rate", |filter| format_percent(filter.false_positive_rate))
        .numeric_column("95% interval", |filter| {
            filter.confidence_interval.map(format_percent).join(" to ")
        })
        .numeric_column("worst region", |filter| format_percent(filter.worst_region_rate))
        .numeric_column("query ns", |filter| format!("{:.0}", filter.query_nanos))
        .numeric_column("false negatives", |filter| format_count(filter.false_negatives));
    let bytes = Table::new("Bytes by part", filters)
        .text_column("filter", |filter| format_filter_name(filter))
        .numeric_column("front", |filter| format_count(filter.front_bytes))
        .numeric_column("model", |filter| format_count(filter.model_bytes))
        .numeric_column("routing", |filter| format_count(filter.routing_bytes))
        .numeric_column("regions", |filter| format_count(filter.region_bytes))
        .numeric_column("total", |filter| format_count(filter.bytes));
    let recommended = filters.iter().find(|filter| filter.kind == advice.recommended);
    let regions = recommended.map_or(&[][..], |filter| &filter.regions);
    let regions = Table::new("Score regions of the recommended filter", regions)
        .numeric_column("from score", |region| {
            region.from_score.map_or("-".into(), |s| s.to_string())
        })
        .numeric_column("keys", |region| format_count(region.keys))
        .numeric_column("bits/key", |region| {
            format_number(compute_bits_per_key(region.bytes, region.keys))
        })
        .numeric_column("absent keys past the front", |region| format_count(region.stage.reached))
        .numeric_column("false positives", |region| format_count(region.stage.passed))
        .numeric_column("rate with the front", |region| format_percent(region.false_positive_rate));
    let percentages = filters.iter().map(|filter| 100.0 * filter.false_positive_rate);
    let kinds = filters.iter().map(|filter| filter.kind);
    let bars = Chart::new_bar_chart("False positives by kind", "filter", "% of absent keys", kinds);

    let report = report
        .text(&advice.recommendation)
        .text(format!(
            "{} in {} bytes, or {} bits per key. Of {}, {} trained the model and {} were held \
             out; {} stored keys and {} duplicates were excluded.",
            format_quantity(advice.keys, "key"),
            format_count(advice.budget_bytes),
            format_number(compute_bits_per_key(advice.budget_bytes, advice.keys)),
            format_quantity(advice.absent_given, "absent key"),
            format_count(advice.absent_trained),
            format_count(filters[0].absent_queries),
            format_count(advice.absent_stored),
            format_count(advice.absent_repeated),
        ))
        .table(rates);
    (advice.scores.iter().map(build_score_chart).fold(report, Report::chart))
        .chart(bars.bar_series("measured", percentages).log_y())
        .table(bytes)
        .table(regions)
}
