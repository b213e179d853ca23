//! `tamis bench scaling`: the cost of flushes and ingestion as the store and the input grow.

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;
use tamis_bench::store::scaling::{self, CommitCost, IngestHeap, IngestWrites, KeyspaceFlushMode};

use crate::display::{format_count, format_number, format_size};
use crate::report::{Chart, PageOutput, Report, Table};
use crate::{progress, settings};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis bench scaling
  tamis bench scaling --only tables --tables 100,1000,10000")]
pub struct Args {
    /// Run only these measurements [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAME,…")]
    only: Vec<Measurement>,
    /// The table counts of the stores that are flushed into
    #[arg(long, value_delimiter = ',', value_name = "N,N,…", default_value = "600,20000")]
    tables: Vec<u64>,
    /// The number of one-key flushes into each of those stores
    #[arg(long, value_name = "N", default_value_t = 300)]
    flushes: u64,
    /// The keyspace counts to create
    #[arg(long, value_delimiter = ',', value_name = "N,N,…", default_value = "150,5000")]
    keyspaces: Vec<u64>,
    /// The size of the keys and values ingested between two stored keys
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_size, default_value = "200MB")]
    ingest_size: u64,
    /// The number of 1 KiB keys ingested to measure the peak heap
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    long_keys: u64,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measurement {
    /// One-key flushes, by table count
    Tables,
    /// A flush after a put to every keyspace, by keyspace count
    KeyspacesShared,
    /// A flush after each put, by keyspace count
    KeyspacesSeparate,
    /// Bytes written by an ingestion between two stored keys
    IngestWrites,
    /// Peak heap of an ingestion of long keys
    IngestHeap,
}

#[derive(Default, Serialize)]
struct Outcome {
    tables: Vec<CommitCost>,
    keyspaces_shared: Vec<CommitCost>,
    keyspaces_separate: Vec<CommitCost>,
    ingest_writes: Option<IngestWrites>,
    ingest_heap: Option<IngestHeap>,
}

pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let outcome = progress::run_with_spinner("Measuring", || run_measurements(&args))?;
    output.print(&outcome, &build_report(&outcome))
}

fn run_measurements(args: &Args) -> tamis_bench::Result<Outcome> {
    let measure_keyspaces = |mode| -> tamis_bench::Result<_> {
        args.keyspaces.iter().map(|&count| scaling::measure_keyspaces(count, mode)).collect()
    };
    let mut outcome = Outcome::default();
    for measurement in if args.only.is_empty() { Measurement::value_variants() } else { &args.only }
    {
        match measurement {
            Measurement::Tables => {
                let measure_flushes = |&count| scaling::measure_flushes(count, args.flushes);
                outcome.tables =
                    args.tables.iter().map(measure_flushes).collect::<Result<_, _>>()?;
            }
            Measurement::KeyspacesShared => {
                outcome.keyspaces_shared = measure_keyspaces(KeyspaceFlushMode::Shared)?;
            }
            Measurement::KeyspacesSeparate => {
                outcome.keyspaces_separate = measure_keyspaces(KeyspaceFlushMode::Separate)?;
            }
            Measurement::IngestWrites => {
                outcome.ingest_writes = Some(scaling::measure_ingest_writes(args.ingest_size)?);
            }
            Measurement::IngestHeap => {
                let heap =
                    scaling::measure_ingest_heap(args.long_keys, crate::heap::start_counting());
                outcome.ingest_heap = Some(heap?);
            }
        }
    }
    Ok(outcome)
}

fn build_report(outcome: &Outcome) -> Report {
    let mut report = Report::new("Cost by store size");
    for (title, count_name, costs) in [
        ("CPU per one-key flush", "tables", &outcome.tables),
        ("CPU per keyspace, flushed together", "keyspaces", &outcome.keyspaces_shared),
        ("CPU per keyspace, flushed separately", "keyspaces", &outcome.keyspaces_separate),
    ] {
        let Some(first) = costs.first() else { continue };
        let table = Table::new(title, costs)
            .numeric_column(count_name, |cost| format_count(cost.count))
            .numeric_column("CPU, ms", |cost| format_number(1e3 * cost.cpu_seconds))
            .numeric_column("relative to the first", |cost| {
                format_number(cost.cpu_seconds / first.cpu_seconds)
            })
            .numeric_column("slowest put, ms", |cost| format_number(1e3 * cost.max_put_seconds));
        let chart =
            Chart::new_bar_chart(title, count_name, "ms", costs.iter().map(|cost| cost.count))
                .bar_series("CPU", costs.iter().map(|cost| 1e3 * cost.cpu_seconds));
        report = report.table(table).chart(chart);
    }
    let writes = Table::new("Ingestion between two stored keys", outcome.ingest_writes)
        .numeric_column("bytes ingested", |row| format_count(row.ingested_bytes))
        .numeric_column("bytes written", |row| format_count(row.bytes_written))
        .numeric_column("write amplification", |row| format_number(row.write_amplification));
    let heap = Table::new("Ingestion of 1 KiB keys with LZ4", outcome.ingest_heap)
        .numeric_column("keys", |row| format_count(row.key_count))
        .numeric_column("table size", |row| format_size(row.table_bytes))
        .numeric_column("peak heap", |row| format_size(row.peak_heap_bytes));
    report.table(writes).table(heap)
}
