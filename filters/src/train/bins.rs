//! Cuts a model's scores into regions.

/// Regions are made of bins, and this many quantiles of each side bound the bins.
const QUANTILES: usize = 48;
/// A region must save this many bits for every key of the filter, besides its own header. That
/// gives about 12 regions, within about 3% of the rate with any number of them.
const MIN_SAVING_BITS_PER_KEY: f64 = 0.004;

/// The scores from `start` up to the next bin.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bin {
    pub start: i32,
    /// The share of the stored keys.
    pub keys: f64,
    /// The share of the absent keys.
    pub absent: f64,
}

/// Bins in order of score, in which the ratio of stored keys to absent keys increases.
#[derive(Clone, Debug)]
pub(crate) struct Bins {
    pub bins: Vec<Bin>,
    /// The share of one sampled absent key, which bounds the precision of any region's share.
    pub resolution: f64,
}

impl Bins {
    /// Both lists are sorted, and neither is empty.
    pub fn from_scores(key_scores: &[i32], absent_scores: &[i32]) -> Self {
        let mut starts = vec![i32::MIN];
        for scores in [key_scores, absent_scores] {
            let even = (0..QUANTILES).map(|step| step * scores.len() / QUANTILES);
            // The gain is in the tails, where one side is rare.
            let tails = (0..=scores.len().ilog2()).map(|step| (1 << step) - 1);
            let ranks = even.chain(tails.flat_map(|rank| [rank, scores.len() - 1 - rank]));
            starts.extend(ranks.flat_map(|rank| [scores[rank], scores[rank].saturating_add(1)]));
        }
        starts.sort_unstable();
        starts.dedup();
        let absent = compute_shares(&starts[1..], absent_scores);
        let resolution = 1.0 / absent_scores.len() as f64;
        Self { resolution, ..Self::new(&starts[1..], key_scores, &absent) }
    }

    /// Bins at `cuts`. Adjacent bins whose odds are out of order are merged (isotonic regression).
    pub fn new(cuts: &[i32], key_scores: &[i32], absent_shares: &[f64]) -> Self {
        let mut bins: Vec<Bin> = Vec::new();
        for mut bin in create_bins(cuts, key_scores, absent_shares) {
            while let Some(below) =
                bins.pop_if(|below| below.keys * bin.absent >= bin.keys * below.absent)
            {
                bin = merge_bins(&[below, bin]);
            }
            bins.push(bin);
        }
        Self { bins, resolution: f64::EPSILON }
    }

    /// The candidate thresholds. The last one sends every key to the backup.
    pub fn thresholds(&self) -> impl Iterator<Item = i32> {
        self.bins.iter().skip(1).map(|bin| bin.start).chain([i32::MAX])
    }

    /// The two regions on either side of `threshold`, which should be the start of a bin.
    pub fn split_at(&self, threshold: i32) -> Vec<Bin> {
        let (below, above) = self.bins.split_at(self.bins.partition_point(|b| b.start < threshold));
        vec![merge_bins(below), Bin { start: threshold, ..merge_bins(above) }]
    }

    /// The regions that save the most bits, by dynamic programming.
    pub fn partition(&self, keys: u64, region_bytes: u64) -> Vec<Bin> {
        let cost = MIN_SAVING_BITS_PER_KEY + 8.0 * region_bytes as f64 / keys.max(1) as f64;
        // For each number of leading bins: the best saving, and where its last region starts.
        let mut best = vec![(0.0, 0)];
        for end in 1..=self.bins.len() {
            let (mut keys, mut absent) = (0.0, self.resolution);
            let mut choice = (f64::NEG_INFINITY, 0);
            for start in (0..end).rev() {
                keys += self.bins[start].keys;
                absent += self.bins[start].absent;
                let saving = best[start].0 + saved_bits(keys, absent) - cost;
                if saving > choice.0 {
                    choice = (saving, start);
                }
            }
            best.push(choice);
        }
        let mut regions = Vec::new();
        let mut end = self.bins.len();
        while end > 0 {
            regions.push(merge_bins(&self.bins[best[end].1..end]));
            end = best[end].1;
        }
        regions.reverse();
        regions
    }
}

/// What a region with these shares saves, in bits for every key of the filter. One without keys
/// saves nothing itself, but takes absent keys away from the others.
pub(super) fn saved_bits(keys: f64, absent: f64) -> f64 {
    if keys > 0.0 { keys * (keys / absent).log2() } else { 0.0 }
}

/// The share of `sorted_scores` in each region of `cuts`.
pub(crate) fn compute_shares(cuts: &[i32], sorted_scores: &[i32]) -> Vec<f64> {
    let ends = cuts.iter().map(|&cut| sorted_scores.partition_point(|&score| score < cut));
    let mut start = 0;
    (ends.chain([sorted_scores.len()]))
        .map(|end| (end - std::mem::replace(&mut start, end)) as f64)
        .map(|count| count / sorted_scores.len().max(1) as f64)
        .collect()
}

pub(crate) fn create_bins(cuts: &[i32], key_scores: &[i32], absent_shares: &[f64]) -> Vec<Bin> {
    ([i32::MIN].iter().chain(cuts).zip(compute_shares(cuts, key_scores)).zip(absent_shares))
        .map(|((&start, keys), &absent)| Bin { start, keys, absent })
        .collect()
}

fn merge_bins(bins: &[Bin]) -> Bin {
    Bin {
        start: bins.first().map_or(i32::MIN, |bin| bin.start),
        keys: bins.iter().map(|bin| bin.keys).sum(),
        absent: bins.iter().map(|bin| bin.absent).sum(),
    }
}
