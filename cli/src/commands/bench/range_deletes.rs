//! `tamis bench range-deletes`: a range delete costs one write, and leaves reads fast.

use anyhow::Result;
use tamis_bench::store::range_deletes;

use super::scale::ScaleArgs;
use crate::display::{format_count, format_number, format_ratio, format_size};
use crate::progress;
use crate::report::{PageOutput, Report, Table};

pub type Args = ScaleArgs<10_000_000, 10>;

/// Runs `tamis bench range-deletes`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let outcome = progress::run_with_spinner("Measuring", || range_deletes::run(scale))?;
    let format_time = |nanoseconds: f64| format_count(nanoseconds as u64);
    let table = Table::new("Nanoseconds a read, before any compaction", &outcome.reads)
        .text_column("read", |row| row.read.to_string())
        .numeric_column("never held the keys", |row| format_time(row.reference))
        .numeric_column("tombstone in the memtable", |row| format_time(row.in_memtable))
        .numeric_column("flushed", |row| format_time(row.flushed))
        .numeric_column("worst ratio", |row| {
            format_ratio(row.in_memtable.max(row.flushed), row.reference)
        });
    let report = Report::new("Range deletes").text(format!(
        "Deleting {} keys between {} others took {} ns. Repeated, it takes {} ns, and a put {} ns.",
        format_count(outcome.deleted_keys),
        format_count(outcome.remaining_keys),
        format_time(outcome.first_delete_nanoseconds),
        format_time(outcome.delete_nanoseconds),
        format_time(outcome.put_nanoseconds),
    ));
    let reclaim_time =
        outcome.reclaim_seconds.map(|seconds| format!("{} s", format_number(seconds)));
    let report = report.table(table).text(format!(
        "The store went from {} to {}. One that never held the keys takes {}. With no call, it was \
         within 1.5 times that after {}.",
        format_size(outcome.disk_bytes_before),
        format_size(outcome.disk_bytes_after),
        format_size(outcome.reference_disk_bytes),
        reclaim_time.as_deref().unwrap_or("more than a minute"),
    ));
    output.print(&outcome, &report)
}
