//! Divides one budget over many filters.

use tamis_allocator::{Cell, Curve, Policy, allocate};

use super::{AllocationRequest, FilterSize};
use crate::Result;
use crate::layout::{FilterLayout, halving_bytes};

/// Admission and the Lagrange multiplier depend on each other. They usually converge in one round;
/// if they oscillate, the best of this many rounds is used.
const MAX_ROUNDS: usize = 4;

/// Returns one size for each request. Together they take at most `budget_bytes`.
///
/// With [`Policy::Optimal`] the sizes minimise `Σ weight · rate` over all cells. A filter's router
/// is allocated only if that lowers the total waste; without it a learned filter has its front
/// alone. With [`Policy::Uniform`] every filter that can resize gets the same bits per key, and
/// only a learned filter uses the weights, among its own regions.
///
/// # Errors
/// If a request does not have one finite, non-negative weight for each cell.
pub fn allocate_budget(
    requests: &[AllocationRequest],
    budget_bytes: u64,
    policy: Policy,
) -> Result<Vec<FilterSize>> {
    requests.iter().try_for_each(AllocationRequest::validate)?;
    match policy {
        Policy::Optimal => allocate_optimal(requests, budget_bytes),
        Policy::Uniform => allocate_uniform(requests, budget_bytes),
    }
}

impl FilterLayout {
    /// The optimal size of this filter alone, for its default weights.
    pub fn sized(&self, budget_bytes: u64) -> FilterSize {
        let request = AllocationRequest { layout: self, weights: &self.default_weights() };
        self.unwrap_single(allocate_optimal(&[request], budget_bytes))
    }

    /// As [`Self::sized`], but a model that fits is loaded even if it raises the rate. This is for
    /// comparing kinds.
    pub fn sized_with_model(&self, budget_bytes: u64) -> FilterSize {
        let requests = [AllocationRequest { layout: self, weights: &self.default_weights() }];
        let admitted =
            select_admitted(&requests, budget_bytes, |request, _| request.total_weight());
        self.unwrap_single(
            allocate_admitted(&requests, &admitted, budget_bytes, Policy::Optimal).map(|s| s.sizes),
        )
    }

    /// Default weights are valid, so there is no error to propagate.
    fn unwrap_single(&self, sizes: Result<Vec<FilterSize>>) -> FilterSize {
        sizes.ok().and_then(|mut sizes| sizes.pop()).unwrap_or_else(|| FilterSize::none(self))
    }
}

fn allocate_optimal(requests: &[AllocationRequest], budget_bytes: u64) -> Result<Vec<FilterSize>> {
    let mut visited = Vec::new();
    let mut admitted = select_admitted(requests, budget_bytes, |request, _| request.total_weight());
    let mut best: Option<(f64, Vec<FilterSize>)> = None;
    let mut scratch = Vec::new();
    while visited.len() < MAX_ROUNDS && !visited.contains(&admitted) {
        let AllocationResult { sizes, multiplier } =
            allocate_admitted(requests, &admitted, budget_bytes, Policy::Optimal)?;
        let sizes: Vec<_> = requests.iter().zip(sizes).map(drop_unused_router).collect();
        let waste = requests
            .iter()
            .zip(&sizes)
            .map(|(request, size)| size.expected_waste(request.weights))
            .sum();
        if best.as_ref().is_none_or(|(min_waste, _)| waste <= *min_waste) {
            best = Some((waste, sizes));
        }
        visited.push(admitted);
        admitted = select_admitted(requests, budget_bytes, |request, admission_bytes| {
            request.admission_gain(admission_bytes, multiplier, &mut scratch)
        });
    }
    Ok(best.map(|(_, sizes)| sizes).unwrap_or_default())
}

fn allocate_uniform(requests: &[AllocationRequest], budget_bytes: u64) -> Result<Vec<FilterSize>> {
    // Filters that cannot resize were built to their shares, so they come first.
    let fixed_size_admissions = select_admitted(requests, budget_bytes, |request, _| {
        if request.layout.resizable() { -1.0 } else { request.layout.keys() as f64 }
    });
    let filters: Vec<Cell> = (requests.iter().map(|request| request.layout))
        .map(|layout| Cell {
            max_bytes: if layout.resizable() { FilterSize::full(layout).bytes() } else { 0 },
            ..Cell::new(layout.keys(), Curve::RIBBON)
        })
        .collect();
    let remaining_bytes = budget_bytes - fixed_size_admissions.iter().flatten().sum::<u64>();
    let shares = allocate(&filters, remaining_bytes, Policy::Uniform)?;

    let mut sizes = Vec::with_capacity(requests.len());
    for ((request, share_bytes), fixed_size_bytes) in
        requests.iter().zip(shares).zip(fixed_size_admissions)
    {
        let (single_request, bytes) =
            (std::slice::from_ref(request), fixed_size_bytes.unwrap_or(0) + share_bytes);
        if request.layout.kind.has_model() {
            sizes.extend(allocate_optimal(single_request, bytes)?);
        } else {
            let result = allocate_admitted(
                single_request,
                &select_admitted(single_request, bytes, |_, _| 1.0),
                bytes,
                Policy::Uniform,
            )?;
            sizes.extend(single_request.iter().zip(result.sizes).map(drop_unused_router));
        }
    }
    Ok(sizes)
}

/// The admission bytes of each admitted filter. Filters are admitted in order of `gain` per byte
/// while they fit in the budget, and always if they have no admission bytes.
fn select_admitted(
    requests: &[AllocationRequest],
    budget_bytes: u64,
    mut gain: impl FnMut(&AllocationRequest, u64) -> f64,
) -> Vec<Option<u64>> {
    let mut admitted = vec![None; requests.len()];
    let mut candidates = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        match request.admission_bytes() {
            Some(0) if request.layout.resizable() => admitted[index] = Some(0),
            Some(bytes) => {
                candidates.push((gain(request, bytes) / bytes.max(1) as f64, index, bytes))
            }
            None => {}
        }
    }
    candidates.retain(|candidate| candidate.0 >= 0.0);
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut remaining_bytes = budget_bytes;
    for (_, index, bytes) in candidates {
        if let Some(remaining) = remaining_bytes.checked_sub(bytes) {
            (admitted[index], remaining_bytes) = (Some(bytes), remaining);
        }
    }
    admitted
}

struct AllocationResult {
    sizes: Vec<FilterSize>,
    /// The waste reduction from one more byte.
    multiplier: f64,
}

fn allocate_admitted(
    requests: &[AllocationRequest],
    admitted: &[Option<u64>],
    budget_bytes: u64,
    policy: Policy,
) -> Result<AllocationResult> {
    let mut cells = Vec::new();
    let mut spans = Vec::with_capacity(requests.len());
    for (request, admission) in requests.iter().zip(admitted) {
        let start = cells.len();
        request.append_cells(admission.is_some(), &mut cells);
        spans.push(start..cells.len());
    }
    let bytes = allocate(&cells, budget_bytes - admitted.iter().flatten().sum::<u64>(), policy)?;
    let sizes = (requests.iter().zip(admitted).zip(spans))
        .map(|((request, admission), span)| {
            request.build_filter_size(admission.is_some(), &cells[span.clone()], &bytes[span])
        })
        .collect::<Result<_>>()?;
    let multiplier = cells.iter().zip(&bytes).map(next_byte_gain).fold(0.0, f64::max);
    Ok(AllocationResult { sizes, multiplier })
}

fn next_byte_gain((cell, &bytes): (&Cell, &u64)) -> f64 {
    // The first useful byte also requires the fixed bytes, so average over the first plane.
    let step = if bytes == 0 { cell.fixed_bytes + halving_bytes(cell) as u64 + 1 } else { 1 };
    let rate_reduction =
        cell.false_positive_rate(bytes) - cell.false_positive_rate(bytes.saturating_add(step));
    cell.weight * rate_reduction / step as f64
}

/// If no region filters anything, the router's bytes go to the front.
fn drop_unused_router((request, size): (&AllocationRequest, FilterSize)) -> FilterSize {
    if size.regions.iter().all(|stage| stage.rate >= 1.0) {
        FilterSize::front_only(request.layout, size.bytes())
    } else {
        size
    }
}
