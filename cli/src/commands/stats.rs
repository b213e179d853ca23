//! `tamis stats`: the diagnosis, then runs, tables, filters and the budget.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use tamis::{Figures, Finding, RunStats, Stats, TableStats};

use super::overview::{add_resource_tables, format_diagnosis};
use super::summary::StoreSummary;
use super::{create_bits_by_run_chart, keyspace};
use crate::bulk_lookup::ReadOnlyStore;
use crate::display::{
    escape_bytes, format_count, format_number, format_percent, format_size, quote_bytes,
};
use crate::input::{Input, InputArgs, RequiredFields};
use crate::report::{Chart, PageOutput, Report, Table};
use crate::settings::FilterArgs;
use crate::store::KeyspaceArgs;

#[derive(clap::Args)]
#[command(after_help = "Nothing is saved, so filter settings can be tried freely.

Examples:
  tamis stats words.db --tables
  tamis stats words.db --lookup queries.txt --html stats.html")]
pub struct Args {
    #[command(flatten)]
    target: KeyspaceArgs,
    /// Add a row for each table
    #[arg(long)]
    tables: bool,
    /// Look up the keys of this file first, to measure each filter's rate
    #[arg(long, value_name = "FILE")]
    lookup: Option<PathBuf>,
    #[command(flatten)]
    filters: FilterArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    output: PageOutput,
}

#[derive(Serialize)]
struct StatsOutput {
    diagnosis: Vec<Finding>,
    #[serde(flatten)]
    stats: Stats,
}

/// Runs `tamis stats`.
pub fn run(args: Args) -> Result<()> {
    let reader = ReadOnlyStore::open(&args.target, &args.filters)?;
    if let Some(file) = &args.lookup {
        reader.count_found(Input::open(file, &args.input, RequiredFields::Keys)?, false)?;
    }
    let mut stats = reader.db.stats();
    let (summary, diagnosis) = (StoreSummary::from_stats(&stats), stats.diagnose());
    if let Some(name) = &args.target.keyspace {
        stats.runs.retain(|run| run.keyspace == *name);
        stats.keyspaces.retain(|keyspace| keyspace.name == *name);
    }
    let report = build_report(&args, &stats, &summary, &diagnosis);
    args.output.print(&StatsOutput { diagnosis, stats }, &report)
}

fn build_report(
    args: &Args,
    stats: &Stats,
    summary: &StoreSummary,
    diagnosis: &[Finding],
) -> Report {
    let runs = &stats.runs;
    let mut report = Report::new(format!("The store {}", args.target.store.db.display()))
        .text(format_diagnosis(diagnosis))
        .text(format!("{summary}\n{}", format_settings(stats)));
    report = add_resource_tables(report, stats);
    let mut by_run =
        Table::new("Runs, newest first", (1..).zip(runs)).text_column("run", |row| row.0);
    if stats.keyspaces.len() > 1 {
        report = report.table(keyspace::build_table(&stats.keyspaces));
        by_run = by_run.text_column("keyspace", |(_, run)| escape_bytes(run.keyspace.as_bytes()));
    }
    by_run = by_run
        .numeric_column("tables", |(_, run)| run.tables.len())
        .text_column("filter", |row| format_run_kinds(row.1));
    report = report.table(add_metric_columns(by_run, |(_, run)| run));
    if args.tables {
        let rows = (1..).zip(runs).flat_map(|(n, run)| run.tables.iter().map(move |t| (n, t)));
        let by_table = Table::new("Tables", rows)
            .text_column("run", |(run, _)| *run)
            .numeric_column("table", |(_, table)| table.number)
            .text_column("filter", |(_, table)| format_table_kind(table));
        report = report.table(
            add_metric_columns(by_table, |(_, table)| table)
                .text_column("first key", |(_, table)| quote_bytes(&table.first_key))
                .text_column("last key", |(_, table)| quote_bytes(&table.last_key)),
        );
    }
    if runs.is_empty() {
        return report;
    }
    if args.lookup.is_none() {
        report = report.text("To measure the false-positive rates, pass --lookup QUERIES_FILE.");
    }
    let forecast = [
        ("half", stats.forecast.half_budget),
        ("current", stats.forecast.current),
        ("double", stats.forecast.twice_budget),
    ];
    let sizes = || runs.iter().map(|run| run.entries);
    let rates = Chart::new_bar_chart(
        "False positives by run",
        "keys in the run",
        "percent",
        sizes().map(format_count),
    )
    .bar_series("predicted", runs.iter().map(|run| 100.0 * run.predicted_rate))
    .log_y();
    let measured = runs.iter().map(|run| 100.0 * run.measured_rate.unwrap_or(f64::NAN));
    report
        .chart(
            create_bits_by_run_chart(sizes())
                .bar_series("in memory", runs.iter().map(|run| run.bits_per_key)),
        )
        .chart(if stats.lookups > 0 { rates.bar_series("measured", measured) } else { rates })
        .table(
            Table::new("Forecast for other budgets", forecast)
                .text_column("budget", |row| row.0)
                .numeric_column("wasted probes per 1,000 absent lookups", |row| {
                    format_number(row.1)
                }),
        )
}

fn format_settings(stats: &Stats) -> String {
    let hash = if stats.keyed_hash { "keyed" } else { "fast" };
    let compaction = stats.compaction;
    let unflushed = match stats.memtable_bytes {
        0 => String::new(),
        _ => {
            "\nThe latest writes are still in the write-ahead log, and are not counted here.".into()
        }
    };
    format!(
        "Filter: {}. Allocation: {}. Hash: {hash}. Compaction: {compaction}.{unflushed}",
        stats.filter_kind, stats.allocation
    )
}

/// Adds the columns that runs and tables share.
fn add_metric_columns<Row>(
    table: Table<Row>,
    get_metrics: impl Fn(&Row) -> &Figures,
) -> Table<Row> {
    table
        .numeric_column("entries", |row| format_count(get_metrics(row).entries))
        .numeric_column("table files", |row| format_size(get_metrics(row).table_bytes))
        .numeric_column("filter memory", |row| format_size(get_metrics(row).filter_bytes))
        .numeric_column("bits/key", |row| format!("{:.2}", get_metrics(row).bits_per_key))
        .numeric_column("weight", |row| format_number(get_metrics(row).weight))
        .numeric_column("predicted rate", |row| format_percent(get_metrics(row).predicted_rate))
        .numeric_column("measured", |row| {
            format_percent(get_metrics(row).measured_rate.unwrap_or(f64::NAN))
        })
}

fn format_table_kind(table: &TableStats) -> String {
    table.kind.map_or("none".into(), |kind| kind.to_string())
}

fn format_run_kinds(run: &RunStats) -> String {
    Vec::from_iter(run.tables.iter().map(format_table_kind).collect::<BTreeSet<_>>()).join(", ")
}
