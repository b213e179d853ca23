//! `tamis bench keyspaces`: a keyspace without absent lookups yields its filter memory to another.

use anyhow::Result;
use serde_json::json;
use tamis_bench::store::keyspaces::{self, SplitResult};

use super::scale::ScaleArgs;
use crate::display::{format_count, format_number, format_ratio};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

pub type Args = ScaleArgs<2_000_000, 5>;

/// Runs `tamis bench keyspaces`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let measure = |present_share| {
        progress::run_with_spinner("Measuring", || keyspaces::run(scale, present_share))
    };
    let (idle, read) = (measure(0.0)?, measure(1.0)?);
    let rows = [("not read", idle), ("read for stored keys", read)];

    let wasted =
        |split: &SplitResult| split.absent.total.probes_wasted + split.present.total.probes_wasted;
    let adapted_wasted = |split: &SplitResult| {
        split.absent.adapted.probes_wasted + split.present.adapted.probes_wasted
    };
    let bits = |split: &SplitResult| {
        format!(
            "{} / {}",
            format_number(split.absent.bits_per_key),
            format_number(split.present.bits_per_key)
        )
    };
    let table = Table::new("Wasted probes in both keyspaces", &rows)
        .text_column("the second is", |(name, _)| *name)
        .numeric_column("even split", |(_, row)| format_count(wasted(&row.even)))
        .numeric_column("default", |(_, row)| format_count(wasted(&row.adaptive)))
        .numeric_column("gain", |(_, row)| {
            format_ratio(wasted(&row.even) as f64, wasted(&row.adaptive) as f64)
        })
        .numeric_column("gain after a quarter", |(_, row)| {
            format_ratio(adapted_wasted(&row.even) as f64, adapted_wasted(&row.adaptive) as f64)
        })
        .numeric_column("bits/key by default", |(_, row)| bits(&row.adaptive));
    let chart = Chart::new_bar_chart(
        "Wasted probes",
        "the second keyspace is",
        "probes",
        rows.map(|row| row.0),
    )
    .bar_series("even split", rows.map(|(_, row)| wasted(&row.even) as f64))
    .bar_series("default", rows.map(|(_, row)| wasted(&row.adaptive) as f64));
    let report = Report::new("Two keyspaces under one budget").text(format!(
        "Two keyspaces hold {} keys each. The first is queried with {} absent keys.",
        format_count(scale.key_count() as u64 / 2),
        format_count(idle.even.absent.total.lookups),
    ));
    output.print(
        &json!({ "second_idle": idle, "second_read": read }),
        &report.table(table).chart(chart),
    )
}
