//! Renders the results as the Markdown tables of `docs/benchmarks.md`.

use std::collections::BTreeSet;

use crate::engines::EngineKind;
use crate::report::{Results, Row};

/// A row whose ratio is lower is listed as a loss, unless another table has it.
const MAX_LOSS_RATIO: f64 = 0.95;

/// The rows of `main` that are shown with every engine's figure.
const MAIN_ROWS: &[&str] = &[
    "absent get, ns",
    "present get, ns",
    "present get, Zipf, ns",
    "64 absent keys at once, ns a key",
    "64 present keys at once, ns a key",
    "seek and 10 entries, ns",
    "long scan, ns an entry",
    "batched load, ns a write",
    "batched load until settled, ns a write",
    "batched load until settled for reads, ns a write",
    "written, MB",
    "written until settled for reads, MB",
    "on disk, MB",
    "cold absent get, µs",
    "cold present get, µs",
    "cold scan, ns an entry",
    "wasted probes per 1,000 absent gets",
    "wasted probes, 90% in 5% of the range",
];

/// The table of ratios has a line for each of these cases that has results.
const RATIO_CASES: &[&str] = &[
    "small",
    "large",
    "large-load",
    "keyspaces",
    "words",
    "urls",
    "ascending",
    "long-keys",
    "empty-values",
    "1k-values",
    "100k-values",
    "chunks",
    "lz4",
    "memtable",
    "churn",
];

/// Its columns: a heading, and the name of a row.
const RATIO_COLUMNS: &[(&str, &str)] = &[
    ("absent get", "absent get, ns"),
    ("present get", "present get, ns"),
    ("64 present keys", "64 present keys at once, ns a key"),
    ("seek", "seek and 10 entries, ns"),
    ("long scan", "long scan, ns an entry"),
    ("load", "batched load, ns a write"),
    ("until settled", "batched load until settled, ns a write"),
    ("written", "written, MB"),
    ("written, for reads", "written until settled for reads, MB"),
    ("on disk", "on disk, MB"),
];

/// A case, and substrings of which one must be in a row's name.
type RowSelection = (&'static str, &'static [&'static str]);

const MEMORY_ROWS: &[&str] = &[" gets", "µs a key", "first get"];

/// The tables that show Tamis beside the best peer.
const BEST_PEER_TABLES: &[(&str, &[RowSelection])] = &[
    (
        "Threads and mixed workloads",
        &[
            ("durable", &["32 threads", "put, 1 thread"]),
            ("threads", &["64 threads"]),
            ("busy", &["p99.9"]),
            ("mixes", &["YCSB A", "YCSB E"]),
            ("queue", &["µs"]),
        ],
    ),
    (
        "Data that is not cached",
        &[
            ("memory-25mb", MEMORY_ROWS),
            ("memory-75mb", MEMORY_ROWS),
            ("first-get", &["first get"]),
            ("series", &["µs", "wasted"]),
        ],
    ),
];

/// Selects rows, and records which ones it has returned.
struct RowSelector<'a> {
    results: &'a Results,
    shown_rows: BTreeSet<(&'a str, &'a str)>,
}

impl<'a> RowSelector<'a> {
    fn select_rows(&mut self, case: &'a str, is_selected: impl Fn(&str) -> bool) -> Vec<&'a Row> {
        let rows = self.results.get(case).into_iter().flatten();
        let rows: Vec<_> = rows.filter(|row| is_selected(&row.name)).collect();
        self.shown_rows.extend(rows.iter().map(|row| (case, row.name.as_str())));
        rows
    }

    fn find_row(&mut self, case: &'a str, name: &str) -> Option<&'a Row> {
        self.select_rows(case, |row_name| row_name == name).pop()
    }
}

pub fn format_page_tables(results: &Results) -> String {
    let mut selector = RowSelector { results, shown_rows: BTreeSet::new() };
    let rows: Vec<_> =
        MAIN_ROWS.iter().filter_map(|name| selector.find_row("main", name)).collect();
    let mut tables = vec![("5 million keys", format_engine_table(&rows))];

    let mut text = format_heading(&["case"], RATIO_COLUMNS.iter().map(|column| column.0));
    for case in RATIO_CASES.iter().filter(|case| results.contains_key(**case)) {
        let format_cell = |column: &(_, &str)| selector.find_row(case, column.1).map(format_ratio);
        let cells = RATIO_COLUMNS.iter().map(format_cell).map(Option::unwrap_or_default);
        text += &format_line([format!("`{case}`")].into_iter().chain(cells));
    }
    tables.push(("Other sizes and shapes, as ratios", text));

    for &(title, selections) in BEST_PEER_TABLES {
        let mut rows = Vec::new();
        for &(case, patterns) in selections {
            let is_selected = |name: &str| patterns.iter().any(|pattern| name.contains(pattern));
            rows.extend(selector.select_rows(case, is_selected).into_iter().map(|row| (case, row)));
        }
        tables.push((title, format_best_peer_table(rows)));
    }

    let rows = results.iter().flat_map(|(case, rows)| rows.iter().map(move |row| (&**case, row)));
    let losses = rows.filter(|&(case, row)| {
        row.best_peer.is_some_and(|(_, ratio)| ratio < MAX_LOSS_RATIO)
            && !selector.shown_rows.contains(&(case, &row.name))
    });
    tables.push(("All other losses of more than 5%", format_best_peer_table(losses)));
    tables.iter().map(|(title, table)| format!("\n### {title}\n\n{table}")).collect()
}

/// A table with a column for each engine.
pub fn format_engine_table(rows: &[&Row]) -> String {
    let engines: BTreeSet<EngineKind> =
        rows.iter().flat_map(|row| row.values.keys().copied()).collect();
    let mut text = format_heading(&[""], engines.iter().map(|kind| kind.label()).chain(["ratio"]));
    for row in rows {
        let format_cell = |kind| match (row.values.get(kind), row.best_peer) {
            (None, _) => String::new(),
            (Some(&value), Some((best, _))) if best == *kind => {
                format!("*{}*", format_value(value))
            }
            (Some(&value), _) => format_value(value),
        };
        let cells = engines.iter().map(format_cell);
        text +=
            &format_line([row.name.clone()].into_iter().chain(cells).chain([format_ratio(row)]));
    }
    text
}

fn format_best_peer_table<'a>(rows: impl IntoIterator<Item = (&'a str, &'a Row)>) -> String {
    let (mut text, mut previous_case) =
        (format_heading(&["case", ""], ["Tamis", "best peer", "ratio"]), "");
    for (case, row) in rows {
        let format_figure =
            |kind| row.values.get(&kind).copied().map(format_value).unwrap_or_default();
        let peer =
            row.best_peer.map(|(kind, _)| format!("{} {}", kind.label(), format_figure(kind)));
        text += &format_line([
            if case == previous_case { String::new() } else { format!("`{case}`") },
            row.name.clone(),
            format_figure(EngineKind::Tamis),
            peer.unwrap_or_default(),
            format_ratio(row),
        ]);
        previous_case = case;
    }
    text
}

/// The `figure_headings` are aligned to the right.
fn format_heading<'a>(
    text_headings: &[&'a str],
    figure_headings: impl IntoIterator<Item = &'a str>,
) -> String {
    let headings: Vec<_> = text_headings.iter().copied().chain(figure_headings).collect();
    let select_alignment = |index| if index < text_headings.len() { "---" } else { "--:" };
    format_line(headings.iter().copied()) + &format_line((0..headings.len()).map(select_alignment))
}

fn format_line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    cells.into_iter().fold("|".to_owned(), |line, cell| line + " " + cell.as_ref() + " |") + "\n"
}

fn format_ratio(row: &Row) -> String {
    match row.best_peer {
        None => String::new(),
        Some((_, ratio @ ..0.995)) => format!("**{ratio:.2}×**"),
        Some((_, ratio @ ..1.0)) => format!("{ratio:.2}×"),
        Some((_, ratio)) => format!("{}×", format_value(ratio)),
    }
}

/// At least three significant digits, and at most three decimals.
pub fn format_value(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}
