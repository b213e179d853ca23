//! The part of `tamis advise` that tells whether a range filter pays.

use std::ops::Bound;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tamis_bench::advise::{RangeAdvice, RangeSizeReport, advise_ranges};

use crate::commands::compute_bits_per_key;
use crate::display::{format_count, format_number, format_percent, format_quantity};
use crate::input::KeyListArgs;
use crate::key_range::find_prefix_end;
use crate::progress;
use crate::report::{Chart, Report, Table};

#[derive(clap::Args)]
pub struct ScanArgs {
    /// Scanned ranges: a table of inclusive lower and exclusive upper bounds. An empty upper bound is no limit
    #[arg(long, value_name = "FILE")]
    ranges: Option<PathBuf>,
    /// The column of lower bounds, by name or by number from 1 [default: 1, or `from`, `start` or `lower`]
    #[arg(long, value_name = "COLUMN", requires = "ranges")]
    from_column: Option<String>,
    /// The column of upper bounds [default: the first other one, or `to`, `end` or `upper`]
    #[arg(long, value_name = "COLUMN", requires = "ranges")]
    to_column: Option<String>,
    /// Scanned prefixes, in any format of a file of keys
    #[arg(long, value_name = "FILE")]
    prefixes: Option<PathBuf>,
}

impl ScanArgs {
    /// The files that the options name.
    pub fn list_paths(&self) -> impl Iterator<Item = &Path> {
        self.ranges.as_deref().into_iter().chain(self.prefixes.as_deref())
    }

    /// Reads the ranges and prefixes, and measures a filter over `keys`. `None` if no file is given.
    pub fn compute_advice(
        &self,
        input: &KeyListArgs,
        keys: &[Vec<u8>],
        budget: impl FnOnce(u64) -> u64,
        seed: u64,
    ) -> Result<Option<RangeAdvice>> {
        if self.list_paths().next().is_none() {
            return Ok(None);
        }
        let columns = [self.from_column.as_deref(), self.to_column.as_deref()];
        let ranges = self.ranges.as_ref().map(|path| input.read_ranges(path, columns));
        let mut ranges = ranges.transpose()?.unwrap_or_default();
        let prefixes = self.prefixes.as_ref().map(|path| input.read_keys(path));
        for prefix in prefixes.transpose()?.unwrap_or_default() {
            let upper = find_prefix_end(&prefix).map_or(Bound::Unbounded, Bound::Excluded);
            ranges.push((Bound::Included(prefix), upper));
        }
        let bounds: Vec<_> = ranges
            .iter()
            .map(|(lower, upper)| {
                (lower.as_ref().map(Vec::as_slice), upper.as_ref().map(Vec::as_slice))
            })
            .collect();
        let advice = progress::run_with_spinner("Building a range filter", || {
            advise_ranges(keys, &bounds, budget, seed)
        })?;
        Ok(Some(advice))
    }
}

/// Appends the verdict and the measurements of `advice`.
pub fn append_range_report(report: Report, advice: &RangeAdvice) -> Report {
    let report = report.text(&advice.recommendation);
    let Some(structure) = advice.structure else { return report };
    let get_bits_per_key = |size: &RangeSizeReport| compute_bits_per_key(size.bytes, advice.keys);
    let sizes = Table::new("False positives on held-out empty ranges", &advice.sizes)
        .numeric_column("bits/key", |size| format_number(get_bits_per_key(size)))
        .numeric_column("bytes", |size| format_count(size.bytes))
        .numeric_column("false positives", |size| format_count(size.false_positives))
        .numeric_column("rate", |size| format_percent(size.false_positive_rate))
        .numeric_column("95% interval", |size| {
            size.confidence_interval.map(format_percent).join(" to ")
        })
        .numeric_column("query ns", |size| format!("{:.0}", size.query_nanos))
        .numeric_column("false negatives", |size| format_count(size.false_negatives));
    let points =
        advice.sizes.iter().map(|size| (get_bits_per_key(size), 100.0 * size.false_positive_rate));
    let chart = Chart::new_line_chart(
        "False positives of the range filter",
        "bits per key",
        "% of empty ranges",
    );
    report
        .text(format!(
            "A {structure} filter over {}, designed for {} bits per key. Of {}, {} contain no key: half \
             selected the design and half were held out.",
            format_quantity(advice.keys, "key"),
            format_number(compute_bits_per_key(advice.budget_bytes, advice.keys)),
            format_quantity(advice.ranges_given, "range"),
            format_count(advice.ranges_empty),
        ))
        .table(sizes)
        .chart(chart.line_series("measured", points))
}
