//! Measures a filter stage by stage.

use crate::ProbeResult;

/// Counts the absent keys that reach and pass each stage of a filter.
///
/// Each stage's rate is taken among the keys that reach it. Rates over all keys would not
/// multiply to the filter's rate, unless the stages happened to be independent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProbeCounters {
    front: StageCounts,
    cells: Vec<StageCounts>,
    false_positives: u64,
}

/// The keys that reached a stage, and those of them that passed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct StageCounts {
    /// Keys that reached the stage.
    pub reached: u64,
    /// Keys that passed it.
    pub passed: u64,
}

impl StageCounts {
    /// `passed / reached`, or `None` if no key reached the stage.
    pub fn rate(&self) -> Option<f64> {
        (self.reached > 0).then(|| self.passed as f64 / self.reached as f64)
    }

    fn record(&mut self, passed: bool) {
        self.reached += 1;
        self.passed += u64::from(passed);
    }
}

impl ProbeCounters {
    /// Counts the probe of one absent key.
    pub fn record(&mut self, ProbeResult { maybe, cell }: ProbeResult) {
        self.front.record(maybe || cell.is_some());
        self.false_positives += u64::from(maybe);
        if let Some(cell) = cell {
            self.cells.resize(self.cells.len().max(cell + 1), StageCounts::default());
            self.cells[cell].record(maybe);
        }
    }

    /// The whole filter: every key reaches it, and those that pass are its false positives.
    pub fn overall(&self) -> StageCounts {
        StageCounts { reached: self.front.reached, passed: self.false_positives }
    }

    /// The front.
    pub fn front(&self) -> StageCounts {
        self.front
    }

    /// The router: of the keys that passed the front, those that it sent to `cell`. For the upper
    /// cell of a threshold, this is the model's accept rate.
    pub fn routed_to(&self, cell: usize) -> StageCounts {
        StageCounts { reached: self.front.passed, passed: self.cell(cell).reached }
    }

    /// The stage of one cell.
    pub fn cell(&self, cell: usize) -> StageCounts {
        self.cells.get(cell).copied().unwrap_or_default()
    }
}

impl FromIterator<ProbeResult> for ProbeCounters {
    fn from_iter<I: IntoIterator<Item = ProbeResult>>(probes: I) -> Self {
        let mut counters = Self::default();
        probes.into_iter().for_each(|probe| counters.record(probe));
        counters
    }
}
