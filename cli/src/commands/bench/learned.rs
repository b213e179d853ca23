//! `tamis bench learned`: classic against learned filters on clustered keys.

use anyhow::Result;
use tamis_bench::learned::{self, Outcome, Point, Settings, Sweep, SweepVariable};
use tamis_filters::StageKind;

use crate::commands::advise::build_score_chart;
use crate::display::{format_count, format_percent, format_quantity};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis bench learned --html learned.html
  tamis bench learned --lookalikes 0.4 --threshold 600 --stages ribbon")]
pub struct Args {
    /// The number of stored keys, in four clusters
    #[arg(long, value_name = "N", default_value_t = Settings::default().keys)]
    keys: usize,
    /// The bits of each filter for each key, model included
    #[arg(long, value_name = "X", default_value_t = Settings::default().bits_per_key)]
    bits_per_key: f64,
    /// The size of the model in bits, counted against the budget
    #[arg(long, value_name = "N", default_value_t = Settings::default().model_bits)]
    model_bits: u64,
    /// The lowest score that the learned and sandwich filters accept, from 0 to 1000
    #[arg(long, value_name = "SCORE", default_value_t = Settings::default().threshold)]
    threshold: i32,
    /// The fraction of absent keys drawn from the distribution of the stored keys, from 0 to 1
    #[arg(long, value_name = "SHARE", default_value_t = Settings::default().lookalikes)]
    lookalikes: f64,
    /// The filter kind of each stage
    #[arg(long, value_name = "KIND", default_value = "bloom")]
    stages: Stages,
    /// The number of absent keys to look up under each seed
    #[arg(long, value_name = "N", default_value_t = Settings::default().queries)]
    absent_keys: usize,
    /// The number of seeds to average over
    #[arg(long, value_name = "N", default_value_t = Settings::default().seeds)]
    seeds: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Stages {
    Bloom,
    Ribbon,
}

/// Runs `tamis bench learned`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let Args { keys, bits_per_key, model_bits, threshold, lookalikes, seeds, .. } = args;
    let stages = match args.stages {
        Stages::Bloom => StageKind::Bloom,
        Stages::Ribbon => StageKind::Ribbon,
    };
    let queries = args.absent_keys;
    let settings =
        Settings { keys, bits_per_key, model_bits, threshold, lookalikes, stages, queries, seeds };
    let outcome = progress::run_with_spinner("Measuring", || learned::run(&settings))?;
    output.print(&outcome, &build_report(&outcome))
}

fn build_report(learned::Report { settings, filters, scores, sweeps }: &learned::Report) -> Report {
    let format_rate = |share: Option<f64>| format_percent(share.unwrap_or(f64::NAN));
    let format_rounded = |mean: f64| format_count(mean.round() as u64);
    let rates =
        Table::new("False positives; each stage's rate is among keys that reach it", filters)
            .text_column("filter", |filter| filter.kind)
            .numeric_column("rate", |filter| format_percent(filter.false_positive_rate))
            .numeric_column("standard error", |filter| format_rate(filter.standard_error))
            .numeric_column("front", |filter| format_rate(filter.front_rate))
            .numeric_column("model accepts", |filter| format_rate(filter.accept_rate))
            .numeric_column("backup", |filter| format_rate(filter.backup_rate))
            .numeric_column("false negatives", |filter| format_count(filter.false_negatives));
    let bits = Table::new("Bits by part", filters)
        .text_column("filter", |filter| filter.kind)
        .numeric_column("front", |filter| format_rounded(filter.front_bits))
        .numeric_column("model", |filter| format_rounded(filter.model_bits))
        .numeric_column("backup or regions", |filter| format_rounded(filter.backup_bits))
        .numeric_column("headers, not counted", |filter| format_rounded(filter.header_bits))
        .numeric_column("keys in the backup", |filter| {
            filter.backup_keys.map_or("-".into(), format_rounded)
        });

    let report = Report::new("Classic against learned filters")
        .text(format!(
            "{} in four clusters, {} bits for each filter, {} lookalikes. Means over {} with {} each.",
            format_quantity(settings.keys as u64, "key"),
            format_count(settings.budget_bits()),
            format_percent(settings.lookalikes),
            format_quantity(settings.seeds, "seed"),
            format_quantity(settings.queries as u64, "absent key"),
        ))
        .table(rates)
        .table(bits);
    let report = scores.iter().map(build_score_chart).fold(report, Report::chart);
    sweeps.iter().fold(report, |report, sweep| add_sweep(report, sweep, filters))
}

fn add_sweep(report: Report, Sweep { variable, points }: &Sweep, filters: &[Outcome]) -> Report {
    let (title, axis) = match variable {
        SweepVariable::Threshold => ("Other thresholds", "threshold"),
        SweepVariable::Lookalikes => ("More lookalikes, known in training", "share of lookalikes"),
        SweepVariable::ModelBits => ("The same model at other sizes", "model bits"),
        SweepVariable::BitsPerKey => ("Other budgets", "bits per key"),
        SweepVariable::Shift => ("A shift of the queries after training", "share of lookalikes"),
    };
    let mut table = Table::new(title, points).numeric_column(axis, |point| point.value);
    let mut chart = Chart::new_line_chart(title, axis, "false positives, %").log_y();
    for (index, Outcome { kind, .. }) in filters.iter().enumerate() {
        let rate = |point: &Point| point.filters[index].false_positive_rate;
        table = table.numeric_column(&kind.to_string(), |point| format_percent(rate(point)));
        chart =
            chart.line_series(kind, points.iter().map(|point| (point.value, 100.0 * rate(point))));
    }
    report.chart(chart).table(table)
}
