//! `tamis bench skew`: the budget follows a hot key range.

use anyhow::Result;
use tamis_bench::store::skew::{self, Outcome, StoreResult};

use super::scale::ScaleArgs;
use crate::display::{format_count, format_per_thousand, format_ratio};
use crate::progress;
use crate::report::{Chart, PageOutput, Report, Table};

pub type Args = ScaleArgs<2_000_000, 10>;

/// Runs `tamis bench skew`.
pub fn run(args: Args, output: &PageOutput) -> Result<()> {
    let scale = args.to_scale()?;
    let outcome = progress::run_with_spinner("Measuring", || skew::run(scale))?;
    output.print(&outcome, &build_report(scale.key_count(), &outcome))
}

fn build_report(keys: usize, Outcome { monkey, adaptive }: &Outcome) -> Report {
    let first = &monkey.phases[0];
    let warmup_lookups = format_count(first.total.lookups - first.adapted.lookups);
    let phases = monkey.phases.iter().zip(&adaptive.phases);
    let table = Table::new("Wasted probes per 1,000 absent lookups", phases)
        .text_column("absent keys", |(phase, _)| phase.name)
        .numeric_column("static Monkey", |(monkey, _)| {
            format_per_thousand(monkey.total.wasted_probe_rate())
        })
        .numeric_column("default", |(_, adaptive)| {
            format_per_thousand(adaptive.total.wasted_probe_rate())
        })
        .numeric_column("gain", |(monkey, adaptive)| {
            format_ratio(monkey.total.wasted_probe_rate(), adaptive.total.wasted_probe_rate())
        })
        .numeric_column(&format!("default after {warmup_lookups}"), |(_, adaptive)| {
            format_per_thousand(adaptive.adapted.wasted_probe_rate())
        })
        .numeric_column("gain then", |(monkey, adaptive)| {
            format_ratio(monkey.total.wasted_probe_rate(), adaptive.adapted.wasted_probe_rate())
        });

    let millions = |windows: usize| (windows as u64 * first.windows[0].lookups) as f64 / 1e6;
    let curve = |store: &StoreResult| -> Vec<_> {
        let windows = store.phases.iter().flat_map(|phase| &phase.windows).zip(1..);
        windows
            .map(|(window, number)| (millions(number), 1000.0 * window.wasted_probe_rate()))
            .collect()
    };
    let changes = (1..monkey.phases.len()).map(|phase| millions(phase * first.windows.len()));
    let chart = Chart::new_line_chart(
        "The budget follows the hot range",
        "million lookups",
        "wasted probes per 1,000",
    )
    .line_series("static Monkey", curve(monkey))
    .line_series("default", curve(adaptive));
    Report::new("A hot key range that moves")
        .text(format!(
            "{} keys in {} runs. Filters take {} bytes under static Monkey and {} by default.",
            format_count(keys as u64),
            adaptive.runs,
            format_count(monkey.filter_bytes),
            format_count(adaptive.filter_bytes),
        ))
        .table(table)
        .chart(chart.vertical_markers(changes).log_y())
}
