//! One layer: its keys in slot order, and the choice of which to bump.

use super::band::{Band, Pivots, ROWS};
use super::directory::{BIN_SLOTS, BUCKET_GROUPS, BUCKET_SLOTS, THRESHOLDS};
use super::{Entry, GROUP_SLOTS, TAIL_GROUPS};
use crate::hash::reduce;
use crate::simd::Lanes;

/// With `r` slack rows, elimination fails about once in `2^r`, and two buckets are retried.
const SLACK_ROWS: usize = 1;
/// More keys than these are first sorted coarsely, so that the fine sort works within the cache.
const MAX_CACHED_KEYS: usize = 1 << 20;
/// Few enough for the cache and the TLB to hold the write position of each.
const COARSE_BIN_COUNT: usize = 256;

pub(super) struct Layer<E> {
    groups: usize,
    keys: Vec<E>,
    /// Where the keys of every [`BIN_SLOTS`] slots begin in `keys`.
    starts: Vec<usize>,
}

impl<E: Entry> Layer<E> {
    /// Sorts the keys' hashes for this layer by slot.
    #[inline(always)]
    pub(super) fn new(mixed: impl ExactSizeIterator<Item = E> + Clone, groups: usize) -> Self {
        let bins = groups * GROUP_SLOTS / BIN_SLOTS;
        let (keys, starts) = if mixed.len() <= MAX_CACHED_KEYS {
            sort_into_bins(mixed, bins)
        } else {
            let (coarsely_sorted, _) = sort_into_bins(mixed, COARSE_BIN_COUNT);
            sort_into_bins(coarsely_sorted.iter().copied(), bins)
        };
        Self { groups, keys, starts }
    }

    #[inline(always)]
    fn keys_in_slots(&self, first_slot: usize, end_slot: usize) -> &[E] {
        let start = |slot: usize| self.starts[slot.min(self.groups * GROUP_SLOTS) / BIN_SLOTS];
        &self.keys[start(first_slot.min(end_slot))..start(end_slot)]
    }

    /// The keys of `group` that stay when its bucket has `code`.
    #[inline(always)]
    fn retained_keys(&self, group: usize, code: u8) -> &[E] {
        let first_kept = first_kept_slot(group / BUCKET_GROUPS, code);
        self.keys_in_slots(first_kept.max(group * GROUP_SLOTS), (group + 1) * GROUP_SLOTS)
    }

    pub(super) fn bumped(&self, codes: &[u8]) -> Vec<E> {
        let mut bumped = Vec::new();
        for (bucket, &code) in codes.iter().enumerate() {
            bumped.extend(self.keys_in_slots(bucket * BUCKET_SLOTS, first_kept_slot(bucket, code)));
        }
        bumped
    }

    #[inline(always)]
    fn bucket_groups(&self, bucket: usize) -> std::ops::Range<usize> {
        bucket * BUCKET_GROUPS..self.groups.min((bucket + 1) * BUCKET_GROUPS)
    }

    /// The first code from `min_code` up under which, by count, the bucket's keys fit the band.
    #[inline(always)]
    fn find_feasible_code(&self, bucket: usize, min_code: u8, pending: usize) -> u8 {
        let bump_all = THRESHOLDS.len() as u8 - 1;
        let fits = |&code: &u8| {
            let (mut rows, mut max_rows) = (pending, 0);
            for group in self.bucket_groups(bucket) {
                rows += self.retained_keys(group, code).len();
                max_rows = max_rows.max(rows);
                rows = rows.saturating_sub(GROUP_SLOTS);
            }
            max_rows + SLACK_ROWS <= ROWS
        };
        (min_code..bump_all).find(fits).unwrap_or(bump_all)
    }

    /// Eliminates the layer into `pivots`, which has room for its groups and their tail, and
    /// returns its buckets' codes. `band` is left as it was before the tail, for a next layer to
    /// fill that.
    #[inline(always)]
    pub(super) fn eliminate<L: Lanes>(&self, band: &mut Band, pivots: &mut [Pivots]) -> Vec<u8> {
        let mut codes = vec![0; self.groups.div_ceil(BUCKET_GROUPS)];
        // A contradiction shows within three groups, so at most one bucket late.
        let mut checkpoints = [Band::EMPTY; 2];
        let mut bucket = 0;
        while bucket < codes.len() {
            checkpoints[bucket % 2].clone_from(band);
            codes[bucket] = self.find_feasible_code(bucket, codes[bucket], band.pending());
            match self.eliminate_bucket::<L>(bucket, codes[bucket], band, pivots) {
                Ok(()) => bucket += 1,
                Err(failed_group) => {
                    // That bucket kept some keys, so it has a higher code left.
                    let failed_bucket = failed_group / BUCKET_GROUPS;
                    codes[failed_bucket] += 1;
                    codes[failed_bucket + 1..bucket + 1].fill(0);
                    band.clone_from(&checkpoints[failed_bucket % 2]);
                    bucket = failed_bucket;
                }
            }
        }
        codes
    }

    /// The error is the index of the overloaded group.
    #[inline(always)]
    fn eliminate_bucket<L: Lanes>(
        &self,
        bucket: usize,
        code: u8,
        band: &mut Band,
        pivots: &mut [Pivots],
    ) -> Result<(), usize> {
        let groups = self.bucket_groups(bucket);
        for group in groups.clone() {
            if !band.insert_keys(self.retained_keys(group, code)) {
                return Err(group);
            }
            if !band.eliminate::<L>(&mut pivots[group]) {
                return Err(group - TAIL_GROUPS);
            }
        }
        if groups.end == self.groups {
            let mut tail = band.clone();
            for (pivots, group) in pivots[self.groups..].iter_mut().zip(self.groups..) {
                if !tail.eliminate::<L>(pivots) {
                    return Err(group - TAIL_GROUPS);
                }
            }
        }
        Ok(())
    }
}

/// A counting sort. Returns the keys, and where each bin begins and the last one ends.
#[inline(always)]
fn sort_into_bins<E: Entry>(
    keys: impl ExactSizeIterator<Item = E> + Clone,
    bins: usize,
) -> (Vec<E>, Vec<usize>) {
    let mut starts = vec![0; bins + 1];
    for key in keys.clone() {
        starts[reduce(key.hash(), bins)] += 1;
    }
    let mut total = 0;
    for start in &mut starts {
        total += *start;
        *start = total;
    }
    let mut sorted = vec![E::default(); keys.len()];
    for key in keys {
        let start = &mut starts[reduce(key.hash(), bins)];
        *start -= 1;
        sorted[*start] = key;
    }
    (sorted, starts)
}

#[inline(always)]
fn first_kept_slot(bucket: usize, code: u8) -> usize {
    bucket * BUCKET_SLOTS + usize::from(THRESHOLDS[usize::from(code)])
}
