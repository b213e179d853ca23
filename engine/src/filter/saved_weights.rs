//! The weights file that a clean close leaves for the next opening. It holds counts and no keys.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tamis_filters::budget::{Allocation, FilterWeights, RegionWeights};

use super::filter_set::FilterSet;
use super::service::FilterService;
use crate::base::error::{Result, ignore_missing};
use crate::fs::directory::Directory;
use crate::fs::document::{DocumentReader, DocumentWriter};
use crate::fs::file_name::FileName;

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedWeights {
    store: u64,
    #[serde(rename = "hedge")]
    prior: SavedPrior,
    /// The absent keys that the empty scans of `tables` are compared with.
    #[serde(default)]
    lookups: f64,
    /// By table number.
    tables: BTreeMap<u64, SavedTable>,
}

#[derive(Serialize, Deserialize)]
struct SavedPrior {
    mix: f64,
}

#[derive(Serialize, Deserialize)]
struct SavedTable {
    ranges: Vec<f64>,
    #[serde(rename = "empty_prefixes")]
    empty_scans: f64,
    /// With the id of the build that they were measured on.
    regions: Option<(u64, SavedRegions)>,
}

#[derive(Serialize, Deserialize)]
struct SavedRegions {
    arrivals: Vec<f64>,
    #[serde(rename = "hedge")]
    prior: SavedPrior,
}

/// `None` if there is no weights file.
pub(crate) fn read_weights_file(directory: &Directory) -> Result<Option<SavedWeights>> {
    let opened = DocumentReader::open(directory, FileName::Weights, FORMAT_VERSION);
    Ok(ignore_missing(opened)?.map(|(saved, _)| saved))
}

impl FilterService {
    /// Weights are only a hint, so the store continues without them whatever is wrong.
    pub(super) fn read_weights(&self) -> Option<SavedWeights> {
        let saved = read_weights_file(&self.files.tables.directory);
        let saved = saved.inspect_err(|error| tracing::warn!(%error)).ok().flatten();
        saved.filter(|saved| saved.store == self.files.tables.identity.store)
    }

    pub fn save_weights(&self) -> Result<()> {
        let saved = self.is_loaded().then(|| self.set.lock().export_weights());
        let Some(saved) = saved.flatten() else { return Ok(()) };
        let directory = &self.files.tables.directory;
        let written = DocumentWriter::create(directory, FileName::Weights, FORMAT_VERSION, &saved);
        // Without the file the weights are measured again.
        written.map(drop).or_else(|error| error.ignore_exhaustion())
    }
}

impl FilterSet {
    /// `None` if nothing has been measured.
    fn export_weights(&mut self) -> Option<SavedWeights> {
        let read_count =
            self.probe_context().lookup_count() + self.sum_scan_counts().iter().sum::<u64>();
        let is_adaptive = self.version().settings.allocation == Allocation::Adaptive;
        if !is_adaptive || (read_count == 0 && !self.has_restored_weights) {
            return None;
        }
        let tables = self.manager.export_weights().into_iter().map(|(number, weights)| {
            let regions = weights.regions.map(|RegionWeights { build_id, arrivals, prior_mix }| {
                (build_id, SavedRegions { arrivals, prior: SavedPrior { mix: prior_mix } })
            });
            (
                number,
                SavedTable {
                    ranges: weights.range_arrivals,
                    empty_scans: weights.scan_arrivals,
                    regions,
                },
            )
        });
        let tables = tables.collect();
        let prior = SavedPrior { mix: self.manager.prior_mix() };
        Some(SavedWeights {
            store: self.files.tables.identity.store,
            prior,
            lookups: self.manager.lookup_arrivals(),
            tables,
        })
    }

    pub(super) fn restore_weights(&mut self, saved: SavedWeights) {
        self.has_restored_weights = true;
        self.manager.set_prior_mix(saved.prior.mix);
        self.manager.set_lookup_arrivals(saved.lookups);
        for (number, SavedTable { ranges, empty_scans, regions }) in saved.tables {
            let regions = regions.map(|(build_id, SavedRegions { arrivals, prior })| {
                RegionWeights { build_id, arrivals, prior_mix: prior.mix }
            });
            let weights =
                FilterWeights { range_arrivals: ranges, regions, scan_arrivals: empty_scans };
            self.manager.restore_weights(number, &weights);
        }
    }
}
