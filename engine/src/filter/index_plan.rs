//! Divides memory between filters and index detail. A pure function.
//!
//! A step of detail is a cell with one plane: it is either absent or whole, and saves a fixed part
//! of the cost of each probe of its table.

use tamis_allocator::{Cell, Curve, Policy, allocate};

use crate::table::IndexDetail;

/// The part of a cold probe that each step saves. A page index saves a whole read. A block index
/// saves only CPU, about 300 ns of 40 µs; a store with a limit is assumed to outgrow its cache.
const STEP_SAVINGS: [f64; 2] = [1.0, 1.0 / 128.0];
/// Favours the steps that are loaded, so that noise in the weights does not reload indexes.
const LOADED_STEP_FACTOR: f64 = 1.25;
const DETAILS: [IndexDetail; 3] = [IndexDetail::Top, IndexDetail::Pages, IndexDetail::Blocks];

/// One table's input. Both weights are in the units of the filter manager.
pub(super) struct TableDemand {
    pub key_count: u64,
    /// Absent arrivals times probe cost.
    pub absent_weight: f64,
    /// Useful probes times probe cost.
    pub present_weight: f64,
    /// The index's memory at each detail, unless that cannot change.
    pub index_sizes: Option<[u64; 3]>,
    pub detail: IndexDetail,
}

/// Returns each table's detail, and the memory that they take beyond [`IndexDetail::Top`]. Filters
/// get the rest of `available_bytes`, up to `max_filter_bytes`.
pub(super) fn plan_index_details(
    tables: &[TableDemand],
    available_bytes: u64,
    max_filter_bytes: u64,
) -> (Vec<IndexDetail>, u64) {
    let key_count: u64 = tables.iter().map(|table| table.key_count).sum();
    let bits_per_key = 8.0 * available_bytes.min(max_filter_bytes) as f64 / key_count.max(1) as f64;
    let mut steps = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let probe_weight = table.present_weight + table.absent_weight * (-bits_per_key).exp2();
        for (step, [from, to]) in
            table.index_sizes.iter().flat_map(|s| s.array_windows()).enumerate()
        {
            let factor = if table.detail > DETAILS[step] { LOADED_STEP_FACTOR } else { 1.0 };
            let plane_bytes = to.saturating_sub(*from).max(1);
            // One plane halves the cell's weight.
            let weight = 2.0 * STEP_SAVINGS[step] * factor * probe_weight;
            let cell = Cell::new(1, Curve::Planes { plane_bytes });
            steps.push((index, step, Cell { weight, max_bytes: plane_bytes, ..cell }));
        }
    }
    let filters = tables.iter().map(|table| Cell {
        weight: table.absent_weight,
        ..Cell::new(table.key_count, Curve::RIBBON)
    });
    let cells: Vec<Cell> = steps.iter().map(|(_, _, cell)| *cell).chain(filters).collect();
    let solved = allocate(&cells, available_bytes, Policy::Optimal).unwrap_or_default();
    let solved_bytes: u64 = solved.iter().take(steps.len()).sum();
    let budget_bytes = solved_bytes.max(available_bytes.saturating_sub(max_filter_bytes));

    // The solver may split a step, so whole ones are taken in its order instead.
    let get_density = |cell: &Cell| cell.weight / cell.max_bytes as f64;
    steps.sort_by(|a, b| get_density(&b.2).total_cmp(&get_density(&a.2)));
    let mut details: Vec<_> = tables.iter().map(|_| IndexDetail::Top).collect();
    let mut used_bytes = 0;
    for (index, step, _) in steps {
        // A block index can come first, where it is little larger than the page index.
        let (sizes, current) = (tables[index].index_sizes.unwrap_or_default(), details[index]);
        let added_bytes = sizes[step + 1].saturating_sub(sizes[current as usize]);
        if DETAILS[step + 1] > current && used_bytes + added_bytes <= budget_bytes {
            (details[index], used_bytes) = (DETAILS[step + 1], used_bytes + added_bytes);
        }
    }
    (details, used_bytes)
}

#[cfg(test)]
mod tests {
    use super::IndexDetail::{Blocks, Pages, Top};
    use super::*;

    /// Two tables of a million keys. The second gets `skew` times the probes of the first.
    fn plan_two_tables(available_bytes: u64, max_filter_bytes: u64, skew: f64) -> Vec<IndexDetail> {
        let tables = [1.0, skew].map(|weight| TableDemand {
            key_count: 1_000_000,
            absent_weight: weight,
            present_weight: weight,
            index_sizes: Some([2_000, 150_000, 2_100_000]),
            detail: Top,
        });
        let (details, used_bytes) = plan_index_details(&tables, available_bytes, max_filter_bytes);
        assert!(used_bytes <= available_bytes);
        details
    }

    #[test]
    fn memory_goes_to_page_indexes_then_filters_then_block_indexes() {
        assert_eq!(plan_two_tables(100_000, u64::MAX, 1.0), [Top, Top]);
        assert_eq!(plan_two_tables(400_000, u64::MAX, 1.0), [Pages, Pages]);
        assert_eq!(plan_two_tables(2_500_000, u64::MAX, 1.0), [Pages, Pages]);
        assert_eq!(plan_two_tables(8_000_000, u64::MAX, 1.0), [Blocks, Blocks]);
    }

    #[test]
    fn a_hot_table_gets_detail_first() {
        assert_eq!(plan_two_tables(400_000, u64::MAX, 100.0), [Top, Pages]);
    }

    #[test]
    fn indexes_get_what_a_filter_budget_leaves() {
        assert_eq!(plan_two_tables(2_500_000, 100_000, 2.0), [Pages, Blocks]);
    }
}
