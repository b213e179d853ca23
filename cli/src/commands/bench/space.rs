//! `tamis bench space` and `tamis bench overwrites`: the disk space that garbage takes.

use anyhow::Result;
use serde_json::json;
use tamis::CompactionStyle;
use tamis_bench::store::space::deletes::{self, Workload};
use tamis_bench::store::space::overwrites::{self, Settings};

use crate::display::{format_count, format_number, format_ratio};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

const STYLES: [CompactionStyle; 2] = [CompactionStyle::Leveled, CompactionStyle::Tiered];

#[derive(clap::Args)]
pub struct SpaceArgs {
    /// The number of keys to store
    #[arg(long, value_name = "N", default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(1..=1 << 32))]
    keys: u64,
}

#[derive(clap::Args)]
pub struct OverwriteArgs {
    #[command(flatten)]
    scale: SpaceArgs,
    /// The size of each value in bytes
    #[arg(long, value_name = "N", default_value_t = 100)]
    value_bytes: u16,
    /// How often each key is overwritten on average
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
}

fn format_megabytes(bytes: u64) -> String {
    format!("{:.1}", bytes as f64 / 1e6)
}

fn describe_workload(workload: Workload) -> &'static str {
    match workload {
        Workload::DeleteLargeValues => "delete large values",
        Workload::ShortenLargeValues => "shorten large values",
        Workload::DeleteAll => "delete all",
        Workload::DeleteAllAndReopen => "delete all, reopen",
        Workload::DeleteHalf => "delete half",
        Workload::Queue => "put and delete",
    }
}

/// Runs `tamis bench space`.
pub fn run_space(SpaceArgs { keys }: SpaceArgs, output: &PageOutput) -> Result<()> {
    let cases =
        Workload::ALL.into_iter().flat_map(|workload| STYLES.map(|style| (workload, style)));
    let measure = || cases.map(|(workload, style)| deletes::run(workload, style, keys)).collect();
    let outcomes: tamis_bench::Result<Vec<_>> = progress::run_with_spinner("Measuring", measure);
    let outcomes = outcomes?;
    let table = Table::new("Disk use after the last write, with no further call", &outcomes)
        .text_column("workload", |row| describe_workload(row.workload))
        .text_column("style", |row| row.compaction)
        .numeric_column("live MB", |row| format_megabytes(row.live_bytes))
        .numeric_column("MB at first", |row| format_megabytes(row.initial_disk_bytes))
        .numeric_column("seconds", |row| {
            row.seconds.map_or("over 30".into(), |s| format!("{s:.1}"))
        })
        .numeric_column("MB at last", |row| format_megabytes(row.final_disk_bytes))
        .numeric_column("tombstones", |row| format_count(row.tombstone_count))
        .numeric_column("idle CPU µs", |row| format_count(row.idle_cpu_micros))
        .numeric_column("idle writes", |row| format_count(row.idle_bytes_written));
    let leveled = || outcomes.iter().step_by(STYLES.len());
    let names = Workload::ALL.map(describe_workload);
    let chart = Chart::new_bar_chart("Disk use under leveled compaction", "workload", "MB", names)
        .bar_series("at first", leveled().map(|row| row.initial_disk_bytes as f64 / 1e6))
        .bar_series("at last", leveled().map(|row| row.final_disk_bytes as f64 / 1e6));
    let report = Report::new("Space after deletes")
        .text("The seconds pass until the store takes at most 1.5 times its live data plus 16 MB.");
    output.print(&json!({ "workloads": outcomes }), &report.table(table).chart(chart))
}

/// Runs `tamis bench overwrites`.
pub fn run_overwrites(args: OverwriteArgs, output: &PageOutput) -> Result<()> {
    let (value_bytes, round_count) = (args.value_bytes.into(), args.rounds.into());
    let settings = Settings { key_count: args.scale.keys, value_bytes, round_count };
    let measure = || STYLES.into_iter().map(|style| overwrites::run(settings, style)).collect();
    let outcomes: tamis_bench::Result<Vec<_>> = progress::run_with_spinner("Measuring", measure);
    let outcomes = outcomes?;
    let table = Table::new(
        format!("{} keys, each overwritten {round_count} times", format_count(settings.key_count)),
        &outcomes,
    )
    .text_column("style", |row| row.compaction)
    .numeric_column("live MB", |row| format_megabytes(row.live_bytes))
    .numeric_column("peak MB", |row| format_megabytes(row.peak_disk_bytes))
    .numeric_column("peak / live", |row| {
        format_ratio(row.peak_disk_bytes as f64, row.live_bytes as f64)
    })
    .numeric_column("bytes written per byte", |row| format_number(row.write_amplification))
    .numeric_column("writes/s", |row| format_count(row.writes_per_second as u64));
    let chart =
        Chart::new_bar_chart("Disk use", "style", "MB", STYLES.map(|style| style.to_string()))
            .bar_series("live", outcomes.iter().map(|row| row.live_bytes as f64 / 1e6))
            .bar_series("peak", outcomes.iter().map(|row| row.peak_disk_bytes as f64 / 1e6));
    let report = Report::new("Space under steady overwrites").table(table).chart(chart);
    output.print(&json!({ "styles": outcomes }), &report)
}
