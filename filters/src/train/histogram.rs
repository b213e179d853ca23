//! Fits key-range histograms by merging neighbouring buckets, the most similar first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::key_window::KeyWindow;
use crate::model::HistogramModel;

/// Scores for each doubling of the odds, so that 8 bits span odds of up to 65,536 either way.
const SCORES_PER_DOUBLING: f64 = 8.0;

#[derive(Clone, Copy)]
struct Bucket {
    start: u64,
    keys: u32,
    absent: u32,
    previous: Option<usize>,
    next: Option<usize>,
}

struct Buckets {
    /// A linked list from index 0. A bucket that was merged into its neighbour has no `next`.
    list: Vec<Bucket>,
    /// The weight of an absent key relative to a stored one, so that both classes have equal total
    /// weight.
    absent_weight: f64,
}

/// Histograms of at most `max_buckets` buckets, each half the size of the one before.
pub(super) fn fit(keys: &[&[u8]], absent: &[&[u8]], max_buckets: usize) -> Vec<HistogramModel> {
    let window = KeyWindow::after_prefix_of(keys);
    let mut buckets = Buckets::from_examples(&window, keys, absent);
    let mut count = buckets.list.len();
    let mut merges: BinaryHeap<_> =
        (0..count).filter_map(|left| buckets.merge_cost(left)).collect();
    let mut models = Vec::new();
    let mut target_count = max_buckets.min(count);
    while target_count >= 2 {
        while count > target_count
            && let Some(merge @ Reverse((_, left))) = merges.pop()
        {
            // An entry is stale if either of its buckets has changed since.
            if buckets.merge_cost(left) == Some(merge) {
                buckets.merge_with_next(left);
                count -= 1;
                let changed = buckets.list[left].previous.into_iter().chain([left]);
                merges.extend(changed.filter_map(|left| buckets.merge_cost(left)));
            }
        }
        models.push(buckets.model(&window));
        target_count /= 2;
    }
    models
}

impl Buckets {
    /// One bucket for each run of stored keys and each run of absent ones. The gaps between runs
    /// go to the absent side: that is where unseen absent keys will fall.
    fn from_examples(window: &KeyWindow, keys: &[&[u8]], absent: &[&[u8]]) -> Self {
        let mut points = Vec::with_capacity(keys.len() + absent.len());
        for (side, stored) in [(keys, true), (absent, false)] {
            let start = points.len();
            points.extend(side.iter().map(|key| (window.position(key), stored)));
            points[start..].sort_unstable_by_key(|point| point.0);
        }
        // The stable sort merges the two sorted halves in one pass.
        points.sort_by_key(|point| point.0);

        let mut list: Vec<Bucket> = Vec::new();
        let mut last = None;
        for (position, stored) in points {
            let start = match last.replace((position, stored)) {
                None => Some(0),
                Some((last_position, was_stored))
                    if last_position == position || was_stored == stored =>
                {
                    None
                }
                Some((last_position, was_stored)) => {
                    Some(if was_stored { last_position + 1 } else { position })
                }
            };
            if let Some(start) = start {
                let (previous, next) = (list.len().checked_sub(1), Some(list.len() + 1));
                list.push(Bucket { start, keys: 0, absent: 0, previous, next });
            }
            if let Some(bucket) = list.last_mut() {
                bucket.keys += u32::from(stored);
                bucket.absent += u32::from(!stored);
            }
        }
        if let Some(bucket) = list.last_mut() {
            bucket.next = None;
        }
        Self { list, absent_weight: keys.len() as f64 / absent.len().max(1) as f64 }
    }

    /// The information lost by merging `left` with the next bucket, as a heap entry.
    fn merge_cost(&self, left: usize) -> Option<Reverse<(u32, usize)>> {
        let (a, b) = (&self.list[left], &self.list[self.list[left].next?]);
        let cost = self.entropy(a.keys + b.keys, a.absent + b.absent)
            - self.entropy(a.keys, a.absent)
            - self.entropy(b.keys, b.absent);
        // Non-negative floats have the same order as their bit patterns.
        Some(Reverse(((cost.abs() as f32).to_bits(), left)))
    }

    fn entropy(&self, keys: u32, absent: u32) -> f64 {
        if keys == 0 || absent == 0 {
            return 0.0;
        }
        let (keys, absent) = (f64::from(keys), f64::from(absent) * self.absent_weight);
        keys * (1.0 + absent / keys).ln() + absent * (1.0 + keys / absent).ln()
    }

    fn merge_with_next(&mut self, left: usize) {
        let Some(right) = self.list[left].next else { return };
        let Bucket { keys, absent, next, .. } = self.list[right];
        self.list[right].next = None;
        let merged = &mut self.list[left];
        (merged.keys, merged.absent, merged.next) =
            (merged.keys + keys, merged.absent + absent, next);
        if let Some(next) = next {
            self.list[next].previous = Some(left);
        }
    }

    fn model(&self, window: &KeyWindow) -> HistogramModel {
        let buckets =
            std::iter::successors(self.list.first(), |bucket| self.list.get(bucket.next?));
        // Half an example on each side keeps the odds finite.
        let score = |bucket: &Bucket| {
            let absent = (f64::from(bucket.absent) + 0.5) * self.absent_weight;
            (((f64::from(bucket.keys) + 0.5) / absent).log2() * SCORES_PER_DOUBLING).round() as i8
        };
        let starts = buckets.clone().skip(1).map(|bucket| bucket.start).collect();
        HistogramModel::new(window.clone(), starts, buckets.map(score).collect())
    }
}
