//! `tamis plan`: the allocation for given run sizes, with no database.

use anyhow::{Result, ensure};
use serde::Serialize;
use tamis_allocator::{Cell, Curve, Policy, allocate, expected_waste};

use crate::display::{format_count, format_number, format_per_thousand, format_percent};
use crate::report::{PageOutput, Report, Table};
use crate::settings::{BudgetArgs, parse_run_key_count};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis plan --runs 2000,8000,32000,128000 --bits-per-key 10 --filter bloom
  tamis plan --runs 1000000,1000000 --weights 1,0.01 --filter-budget 2MiB")]
pub struct Args {
    /// The number of keys in each run, in plain digits
    #[arg(long, required = true, value_delimiter = ',', value_name = "N,N,…", value_parser = parse_run_key_count)]
    runs: Vec<u64>,
    /// How often an absent key reaches each run, times what a probe there costs [default: all 1]
    #[arg(long, value_delimiter = ',', value_name = "W,W,…", allow_hyphen_values = true)]
    weights: Vec<f64>,
    #[command(flatten)]
    budget: BudgetArgs,
    /// The kind of filter
    #[arg(long, value_name = "KIND", default_value = "ribbon")]
    filter: PlanFilterKind,
    /// How to divide the budget
    #[arg(long, default_value = "monkey")]
    allocation: PlanAllocation,
    #[command(flatten)]
    output: PageOutput,
}

/// The kinds whose rate follows from their size alone.
#[derive(Clone, Copy, clap::ValueEnum)]
enum PlanFilterKind {
    #[value(alias = "auto")]
    Ribbon,
    Bloom,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PlanAllocation {
    /// The fewest wasted probes for the weights given
    #[value(alias = "adaptive")]
    Monkey,
    /// The same bits per key for every run
    Uniform,
}

#[derive(Serialize)]
struct Plan {
    budget_bytes: u64,
    expected_wasted_probes: f64,
    uniform_wasted_probes: f64,
    runs: Vec<RunPlan>,
}

#[derive(Serialize)]
struct RunPlan {
    keys: u64,
    weight: f64,
    bytes: u64,
    bits_per_key: f64,
    false_positive_rate: f64,
}

/// Runs `tamis plan`.
pub fn run(args: Args) -> Result<()> {
    let (runs, weights) = (&args.runs, &args.weights);
    ensure!(
        weights.is_empty() || weights.len() == runs.len(),
        "--weights must have one weight for each run: expected {}, got {}",
        runs.len(),
        weights.len()
    );
    let curve = match args.filter {
        PlanFilterKind::Ribbon => Curve::RIBBON,
        PlanFilterKind::Bloom => Curve::BLOOM,
    };
    let policy = match args.allocation {
        PlanAllocation::Monkey => Policy::Optimal,
        PlanAllocation::Uniform => Policy::Uniform,
    };
    let cells: Vec<Cell> = (runs.iter().zip(weights.iter().chain(std::iter::repeat(&1.0))))
        .map(|(&keys, &weight)| Cell { weight, ..Cell::new(keys, curve) })
        .collect();
    let budget_bytes = args.budget.compute_bytes(runs);
    let run_bytes = allocate(&cells, budget_bytes, policy)?;
    let uniform_run_bytes = allocate(&cells, budget_bytes, Policy::Uniform)?;
    let runs = cells.iter().zip(&run_bytes).map(|(cell, &bytes)| RunPlan {
        keys: cell.keys,
        weight: cell.weight,
        bytes,
        bits_per_key: super::compute_bits_per_key(bytes, cell.keys),
        false_positive_rate: cell.false_positive_rate(bytes),
    });
    let plan = Plan {
        budget_bytes,
        expected_wasted_probes: expected_waste(&cells, &run_bytes),
        uniform_wasted_probes: expected_waste(&cells, &uniform_run_bytes),
        runs: runs.collect(),
    };
    args.output.print(&plan, &build_report(&plan))
}

fn build_report(plan: &Plan) -> Report {
    let runs = &plan.runs;
    Report::new("A plan for the filter budget")
        .table(
            Table::new(
                format!("{} bytes in total", format_count(plan.budget_bytes)),
                (1..).zip(runs),
            )
            .text_column("run", |(index, _)| *index)
            .numeric_column("keys", |(_, run)| format_count(run.keys))
            .numeric_column("weight", |(_, run)| format_number(run.weight))
            .numeric_column("bytes", |(_, run)| format_count(run.bytes))
            .numeric_column("bits/key", |(_, run)| format!("{:.2}", run.bits_per_key))
            .numeric_column("false positives", |(_, run)| format_percent(run.false_positive_rate)),
        )
        .text(format!(
            "Expect {} wasted probes per 1,000 absent lookups (uniform: {}).",
            format_per_thousand(plan.expected_wasted_probes),
            format_per_thousand(plan.uniform_wasted_probes)
        ))
        .chart(
            super::create_bits_by_run_chart(runs.iter().map(|run| run.keys))
                .bar_series("planned", runs.iter().map(|run| run.bits_per_key)),
        )
}
