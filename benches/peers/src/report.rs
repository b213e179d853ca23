//! The rows of results, and the JSON file that stores them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::engines::EngineKind;
use crate::page::{format_page_tables, format_value};
use crate::tuning::Candidate;

/// The generated part of the page runs from this line to its end.
const MARKER: &str = "<!-- The tables below are written by benches/peers. -->\n";

/// The rows of each case.
pub type Results = BTreeMap<String, Vec<Row>>;

/// One value per engine, all from the same run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    #[serde(rename = "figures")]
    pub values: BTreeMap<EngineKind, f64>,
    /// The tuning that gave each tuned engine's value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    tunings: BTreeMap<EngineKind, String>,
    /// The peer with the lowest value, and that value divided by Tamis's.
    pub best_peer: Option<(EngineKind, f64)>,
}

impl Row {
    /// A row where less is better, compared with every peer. Each engine has its lowest value.
    pub fn new<C: Into<Candidate>>(name: &str, values: impl IntoIterator<Item = (C, f64)>) -> Self {
        let (mut lowest_values, mut tunings) = (BTreeMap::new(), BTreeMap::new());
        for (candidate, value) in values {
            let candidate: Candidate = candidate.into();
            if candidate.tuning.is_some() {
                eprintln!("  {name}: {candidate} {}", format_value(value));
            }
            if lowest_values.get(&candidate.kind).is_none_or(|&lowest| value < lowest) {
                lowest_values.insert(candidate.kind, value);
                tunings.extend(candidate.tuning_name().map(|name| (candidate.kind, name.into())));
            }
        }
        Self { name: name.into(), values: lowest_values, tunings, best_peer: None }
            .compare_with(|_| true)
    }

    /// Returns an unranked row with the `values` of the candidates that this row reports.
    pub fn annotate(&self, name: &str, values: impl IntoIterator<Item = (Candidate, f64)>) -> Self {
        let is_reported = |(candidate, _): &(Candidate, f64)| {
            self.tunings.get(&candidate.kind).map(String::as_str) == candidate.tuning_name()
        };
        Self::new(name, values.into_iter().filter(is_reported)).unranked()
    }

    /// Restricts the comparison to the peers that satisfy `is_comparable`.
    pub fn compare_with(mut self, is_comparable: impl Fn(EngineKind) -> bool) -> Self {
        let peers = self.values.iter().filter(|(kind, _)| kind.is_peer() && is_comparable(**kind));
        let best = peers.min_by(|a, b| a.1.total_cmp(b.1));
        let tamis_value =
            self.values.get(&EngineKind::Tamis).filter(|tamis_value| **tamis_value > 0.0);
        self.best_peer = best
            .zip(tamis_value)
            .map(|((kind, peer_value), tamis_value)| (*kind, peer_value / tamis_value));
        self
    }

    /// Compares with no peer.
    pub fn unranked(self) -> Self {
        self.compare_with(|_| false)
    }
}

/// Merges rows into the JSON file, and rewrites the page's tables. A row replaces one of the same
/// name, so every ratio comes from a single run.
pub fn publish(case: &str, rows: &[Row], json: &Path, page: &Path) -> Result<()> {
    let mut results: Results = match json.exists() {
        true => serde_json::from_slice(&fs::read(json)?)?,
        false => Results::new(),
    };
    let case_rows = results.entry(case.into()).or_default();
    for row in rows {
        match case_rows.iter_mut().find(|old| old.name == row.name) {
            Some(old) => old.clone_from(row),
            None => case_rows.push(row.clone()),
        }
    }
    fs::write(json, format_json(&results)?)?;

    let text = fs::read_to_string(page).with_context(|| page.display().to_string())?;
    let (prose, _) =
        text.split_once(MARKER).context("the generated-tables marker is missing from the page")?;
    Ok(fs::write(page, [prose, MARKER, &format_page_tables(&results)].concat())?)
}

/// One line for each row, with the figures rounded to four decimals.
fn format_json(results: &Results) -> Result<String> {
    let mut cases = Vec::new();
    for (case, rows) in results {
        let mut lines = Vec::new();
        for mut row in rows.iter().cloned() {
            for value in
                row.values.values_mut().chain(row.best_peer.as_mut().map(|best| &mut best.1))
            {
                *value = (*value * 1e4).round() / 1e4;
            }
            lines.push(format!("    {}", serde_json::to_string(&row)?));
        }
        cases.push(format!("  {}: [\n{}\n  ]", serde_json::to_string(case)?, lines.join(",\n")));
    }
    Ok(format!("{{\n{}\n}}\n", cases.join(",\n")))
}
