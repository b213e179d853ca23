//! Chooses the active cells among those with fixed bytes, by branch and bound over the Lagrangian
//! relaxation.

use crate::cell_response::CellResponse;
use crate::multiplier_search::search_multiplier;
use crate::{Cell, expected_waste};

/// Branches times cells: a whole tree over seven cells (2^7 branches), and about a millisecond.
const MAX_SEARCH_WORK: usize = 2048;

/// Every cell has a positive weight and can use the budget.
pub(crate) fn solve(cells: &[Cell], budget_bytes: u64) -> Vec<u64> {
    let mut search = BranchAndBound {
        cells,
        budget_bytes,
        remaining_branches: MAX_SEARCH_WORK / cells.len(),
        incumbent: None,
    };
    search.visit_node(cells.iter().map(CellResponse::new).collect());
    search.incumbent.map(|(_, bytes)| bytes).unwrap_or_default()
}

struct BranchAndBound<'a> {
    cells: &'a [Cell],
    budget_bytes: u64,
    remaining_branches: usize,
    /// The minimum waste so far, and its allocation.
    incumbent: Option<(f64, Vec<u64>)>,
}

impl BranchAndBound<'_> {
    fn visit_node(&mut self, responses: Vec<CellResponse>) {
        let Some(relaxed) = search_multiplier(&responses, self.budget_bytes) else { return };
        let Some(cell) = relaxed.fractional_cell else {
            return self.update_incumbent(relaxed.bytes);
        };
        if !self.improves_incumbent(expected_waste(self.cells, &relaxed.bytes) - relaxed.slack_gain)
        {
            return;
        }
        // Rounds the relaxation: the cells that fit are forced active and the others inactive.
        let decided = responses.iter().zip(&relaxed.bytes).map(|(response, &bytes)| {
            match (response.has_fixed_bytes(), bytes) {
                (false, _) => *response,
                (true, 0) => response.force_inactive(),
                (true, _) => response.force_active(),
            }
        });
        self.visit_node(decided.collect());
        if self.remaining_branches > 0 {
            self.remaining_branches -= 1;
            for choice in [CellResponse::force_active, CellResponse::force_inactive] {
                let mut branch = responses.clone();
                branch[cell] = choice(branch[cell]);
                self.visit_node(branch);
            }
        }
    }

    fn update_incumbent(&mut self, bytes: Vec<u64>) {
        let waste = expected_waste(self.cells, &bytes);
        if self.improves_incumbent(waste) {
            self.incumbent = Some((waste, bytes));
        }
    }

    fn improves_incumbent(&self, waste: f64) -> bool {
        self.incumbent.as_ref().is_none_or(|(min_waste, _)| waste < *min_waste)
    }
}
