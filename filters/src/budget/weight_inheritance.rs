//! Initializes a new file's arrivals from the files that covered its keys before.

use super::arrivals::{Arrivals, MIN_HALF_LIFE};
use super::key_ranges::KeyRanges;

/// Accumulates the arrivals of predecessors. Each key range takes those of the first run that
/// overlaps it, since an absent key arrives once at every run.
pub(super) struct WeightInheritance<'a> {
    key_ranges: &'a KeyRanges,
    /// For each range, the run that it inherits from and the arrivals so far.
    inherited: Vec<Option<(u64, f64)>>,
    predecessor_arrivals: f64,
    predecessor_key_count: u64,
    last_run_id: Option<u64>,
}

impl<'a> WeightInheritance<'a> {
    pub fn new(key_ranges: &'a KeyRanges) -> Self {
        Self {
            key_ranges,
            inherited: vec![None; key_ranges.key_counts().len()],
            predecessor_arrivals: 0.0,
            predecessor_key_count: 0,
            last_run_id: None,
        }
    }

    /// Whether no predecessor from run `run_id` on can change the result.
    pub fn is_complete_before(&self, run_id: u64) -> bool {
        self.last_run_id != Some(run_id) && self.inherited.iter().all(Option::is_some)
    }

    pub fn add_predecessor(&mut self, run_id: u64, source: &KeyRanges, arrivals: &[Arrivals]) {
        let get_arrivals = |index: usize| arrivals[index].past + arrivals[index].recent;
        self.last_run_id = Some(run_id);
        self.predecessor_arrivals += (0..arrivals.len()).map(get_arrivals).sum::<f64>();
        self.predecessor_key_count += source.sum_key_counts();
        let (first_key, last_key) = source.get_outer_bounds();
        for index in self.key_ranges.find_range(first_key)..=self.key_ranges.find_range(last_key) {
            let (lower, upper) = self.key_ranges.get_bounds(index);
            if upper < first_key || last_key < lower {
                continue;
            }
            let (source_run_id, sum) = self.inherited[index].get_or_insert((run_id, 0.0));
            if *source_run_id == run_id {
                for overlapping in source.find_range(lower)..=source.find_range(upper) {
                    let fraction = source.measure_overlap(overlapping, lower, upper);
                    *sum += get_arrivals(overlapping) * fraction;
                }
            }
        }
    }

    /// A range that no predecessor overlaps, as with ascending keys, gets their mean per key.
    pub fn into_arrivals(self) -> Vec<Arrivals> {
        // Without the cap, counts would multiply each time that such keys are added and deleted.
        let max_per_key = MIN_HALF_LIFE / self.key_ranges.sum_key_counts().max(1) as f64;
        let per_key = self.predecessor_arrivals / self.predecessor_key_count.max(1) as f64;
        (self.inherited.into_iter().zip(self.key_ranges.key_counts()))
            .map(|(inherited, &key_count)| match inherited {
                Some((_, arrivals)) => Arrivals::new(arrivals),
                None => Arrivals::new(per_key.min(max_per_key) * key_count as f64),
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_range_inherits_from_the_first_overlapping_run_or_gets_the_mean() {
        let successor =
            KeyRanges::new([(&[0][..], 10), (&[40], 10), (&[100], 10), (&[200], 10)], &[250]);
        let mut inheritance = WeightInheritance::new(&successor);
        let mut add = |run_id, first: u8, last: u8, arrivals| {
            let source = KeyRanges::new([(&[first][..], 100)], &[last]);
            inheritance.add_predecessor(run_id, &source, &[Arrivals::new(arrivals)]);
        };
        add(1, 0, 80, 800.0);
        add(2, 0, 150, 300.0);
        let arrivals: Vec<f64> =
            inheritance.into_arrivals().iter().map(|a| a.past.round()).collect();
        assert_eq!(arrivals, [400.0, 400.0, 100.0, 55.0]);
    }
}
