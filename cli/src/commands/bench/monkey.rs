//! `tamis bench monkey`: uniform against Monkey allocation, with real filters.

use anyhow::Result;
use tamis_bench::monkey::{self, Outcome, Point, PolicyResult, Settings};

use crate::commands::{compute_bits_per_key, create_bits_by_run_chart};
use crate::display::{
    format_count, format_number, format_per_thousand, format_quantity, format_ratio,
};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};
use crate::settings::{self, BudgetArgs};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis bench monkey --html monkey.html
  tamis bench monkey --runs 1000,10000,100000 --bits-per-key 6")]
pub struct Args {
    /// The number of keys in each run, in plain digits
    #[arg(long, value_delimiter = ',', value_name = "N,N,…", value_parser = settings::parse_run_key_count)]
    #[arg(default_value = "2000,8000,32000,128000")]
    runs: Vec<u64>,
    #[command(flatten)]
    budget: BudgetArgs,
    /// Repeat the experiment with each of these seeds
    #[arg(long, value_delimiter = ',', value_name = "S,S,…", default_value = "11,29,47,71,101")]
    seeds: Vec<u64>,
    /// The number of absent keys to look up under each seed
    #[arg(long, value_name = "N", default_value_t = 50_000)]
    absent_keys: u64,
}

/// Runs `tamis bench monkey`.
pub fn run(Args { runs, budget, seeds, absent_keys }: Args, output: &PageOutput) -> Result<()> {
    let settings = Settings { budget_bytes: budget.compute_bytes(&runs), runs, seeds, absent_keys };
    let outcome = progress::run_with_spinner("Measuring", || monkey::run(&settings))?;
    output.print(&outcome, &build_report(&settings, &outcome))
}

fn format_policy_name(policy: &PolicyResult) -> String {
    format!("{} {}", policy.allocation, policy.filter)
}

/// Adds a column for each policy.
fn add_policy_columns<Row>(
    table: Table<Row>,
    policies: &[PolicyResult],
    cell: impl Fn(&Row, usize) -> String,
) -> Table<Row> {
    (policies.iter().enumerate()).fold(table, |table, (index, policy)| {
        table.numeric_column(&format_policy_name(policy), |row| cell(row, index))
    })
}

fn build_report(settings: &Settings, Outcome { main, sweep }: &Outcome) -> Report {
    let (policies, runs) = (&main.policies, &settings.runs);
    let keys: u64 = runs.iter().sum();
    let bits = |point: &Point| compute_bits_per_key(point.budget_bytes, keys);
    let histogram_length =
        policies.iter().filter_map(|p| p.histogram.iter().rposition(|&lookups| lookups > 0)).max();
    let probes = 0..=histogram_length.unwrap_or(0);

    let summary = Table::new("Wasted probes per 1,000 absent lookups", policies)
        .text_column("policy", |policy| format_policy_name(policy))
        .numeric_column("bytes", |policy| format_count(policy.filter_bytes))
        .numeric_column("measured", |policy| format_per_thousand(policy.mean()))
        .numeric_column("standard error", |policy| format_per_thousand(policy.standard_error()))
        .numeric_column("predicted", |policy| format_per_thousand(policy.predicted))
        .numeric_column("gain", |policy| format_ratio(policies[0].mean(), policy.mean()))
        .numeric_column("false negatives", |policy| format_count(policy.false_negatives));
    let filters =
        Table::new("Each filter: false positives (bits per key)", runs.iter().enumerate())
            .numeric_column("keys", |(_, keys)| format_count(**keys));
    let seeds = Table::new("Each seed: wasted probes per 1,000", settings.seeds.iter().enumerate())
        .numeric_column("seed", |(_, seed)| **seed);
    let histogram = Table::new("Lookups by the probes that they wasted", probes.clone())
        .numeric_column("probes", |probes| *probes);
    let budgets = Table::new("Other budgets: wasted probes per 1,000 (predicted)", sweep)
        .numeric_column("bits/key", |point| format!("{:.0}", bits(point)));

    let mut waste_chart = Chart::new_line_chart(
        "Wasted probes against the budget",
        "bits per key",
        "wasted probes per 1,000 absent lookups",
    );
    let mut allocation_chart = create_bits_by_run_chart(runs.iter().copied());
    let mut lookups =
        Chart::new_bar_chart("Probes per lookup", "wasted probes", "lookups", probes.clone())
            .log_y();
    for (index, policy) in policies.iter().enumerate() {
        let measured = |point: &Point| (bits(point), 1000.0 * point.policies[index].mean());
        waste_chart =
            waste_chart.line_series(format_policy_name(policy), sweep.iter().map(measured));
        allocation_chart = allocation_chart.bar_series(
            format_policy_name(policy),
            policy.runs.iter().map(|r| compute_bits_per_key(r.bytes, r.keys)),
        );
        lookups = lookups.bar_series(
            format_policy_name(policy),
            probes.clone().map(|n| policy.histogram[n] as f64),
        );
    }
    let bound = sweep.iter().map(|point| (bits(point), 1000.0 * point.bound));

    Report::new("Uniform against Monkey allocation")
        .text(format!(
            "{} in {} share {} bytes of filters. Each policy was queried with {} and {}.",
            format_quantity(keys, "key"),
            format_quantity(runs.len() as u64, "run"),
            format_count(main.budget_bytes),
            format_quantity(policies[0].absent_queries, "absent key"),
            format_quantity(policies[0].stored_queries, "stored key"),
        ))
        .table(summary)
        .chart(waste_chart.reference_series("information bound", bound).log_y())
        .table(add_policy_columns(budgets, policies, |point, index| {
            let policy = &point.policies[index];
            format!(
                "{} ({})",
                format_per_thousand(policy.mean()),
                format_per_thousand(policy.predicted)
            )
        }))
        .chart(allocation_chart)
        .table(add_policy_columns(filters, policies, |&(run, _), index| {
            let run = policies[index].runs[run];
            let bits = format_number(compute_bits_per_key(run.bytes, run.keys));
            format!("{} ({bits})", format_count(run.false_positives))
        }))
        .table(add_policy_columns(seeds, policies, |&(seed, _), index| {
            let wasted = policies[index].probes_wasted_by_seed[seed];
            format_per_thousand(wasted as f64 / settings.absent_keys as f64)
        }))
        .chart(lookups)
        .table(add_policy_columns(histogram, policies, |&probes, index| {
            format_count(policies[index].histogram[probes])
        }))
}
