//! `tamis demo`: builds stores, replays the same lookups against each, and shows the probes saved.

use anyhow::{Result, ensure};
use tamis_bench::demo::{self, Outcome, WorkloadResult};

use tamis_bench::store::LookupStats;

use super::bench::scale::ScaleArgs;
use super::create_bits_by_run_chart;
use crate::display::{format_count, format_quantity, format_ratio, format_size};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis demo
  tamis demo --keys 5000000 --bits-per-key 6 --html demo.html")]
pub struct Args {
    #[command(flatten)]
    scale: ScaleArgs<2_000_000, 10>,
    #[command(flatten)]
    output: PageOutput,
}

/// Runs `tamis demo`.
pub fn run(args: Args) -> Result<()> {
    let scale = args.scale.to_scale()?;
    let outcome =
        progress::run_with_spinner("Building four stores and querying them", || demo::run(scale))?;
    let mut replays = outcome.stores.iter().flat_map(|store| &store.replays);
    let is_correct = |replay: &WorkloadResult| replay.probes.found == replay.stored;
    ensure!(
        replays.all(is_correct),
        "lookup result mismatch: a store's found count differs from its stored key count"
    );
    args.output.print(&outcome, &build_report(&outcome))
}

fn format_nanos(stats: &LookupStats) -> String {
    format_count(stats.nanos_per_lookup() as u64)
}

fn build_report(Outcome { keys, stores }: &Outcome) -> Report {
    let first = &stores[0];
    let mut waste_chart = Chart::new_bar_chart(
        "Wasted probes in the same filter memory",
        "where the absent keys fall",
        "wasted probes per 1,000 lookups",
        first.replays.iter().map(|replay| replay.workload),
    );
    let mut allocation_chart = create_bits_by_run_chart(first.runs.iter().map(|run| run.entries));
    for store in stores {
        waste_chart = waste_chart.bar_series(
            store.name,
            store.replays.iter().map(|r| 1000.0 * r.probes.wasted_probe_rate()),
        );
        allocation_chart =
            allocation_chart.bar_series(store.name, store.runs.iter().map(|run| run.bits_per_key));
    }
    let mut report = Report::new("The same filter memory, fewer wasted probes")
        .text(format!(
            "Four stores hold the same {} random keys in {}, each with {} for filters.\n\
             They answer {} of {} in a row, nine in ten for absent keys.\n\
             A probe is avoided if a filter returns a negative, and wasted if the table lacks the key.",
            format_count(*keys),
            format_quantity(first.runs.len() as u64, "run"),
            format_size(first.filter_budget_bytes),
            format_quantity(first.replays.len() as u64, "workload"),
            format_quantity(*keys, "lookup"),
        ))
        .chart(waste_chart);
    for (index, baseline) in first.replays.iter().enumerate() {
        let rows = stores.iter().map(|store| (store.name, &store.replays[index]));
        let wasted = |replay: &WorkloadResult| replay.probes.probes_wasted;
        let gain =
            |replay: &WorkloadResult| format_ratio(wasted(baseline) as f64, wasted(replay) as f64);
        report = report.table(
            Table::new(format!("Absent keys: {}", baseline.workload), rows)
                .text_column("store", |(name, _)| *name)
                .numeric_column("filter memory", |(_, replay)| format_size(replay.filter_bytes))
                .numeric_column("avoided", |(_, replay)| format_count(replay.probes.probes_avoided))
                .numeric_column("wasted", |(_, replay)| format_count(wasted(replay)))
                .numeric_column("reduction", |(_, replay)| gain(replay))
                .numeric_column("ns cached", |(_, replay)| format_nanos(&replay.probes))
                .numeric_column("ns cold", |(_, replay)| {
                    replay.cold.as_ref().map_or("-".into(), format_nanos)
                }),
        );
    }
    let cold_note = match first.replays[0].cold {
        Some(_) => {
            "The cold time is of absent keys alone, with the tables evicted from the page cache,\n\
             where each wasted probe is a read from the disk."
        }
        None => "There are no cold times: evicting tables needs Linux and a TMPDIR on a disk.",
    };
    report.chart(allocation_chart).text(format!(
        "All results were correct. The default store rebalanced its filter memory, and the\n\
         probes that it wasted meanwhile are counted. The counts are from cached tables.\n\
         {cold_note}\n\n\
         For your own data: `tamis load DB KEYS_FILE`, then `tamis lookup DB QUERIES_FILE`."
    ))
}
