//! A histogram over key ranges, for ordered keys that come in clusters.

use super::Model;
use crate::key_window::KeyWindow;

/// One 8-bit score for each of a number of key ranges.
///
/// It distinguishes keys by the eight bytes that follow the prefix common to the stored keys.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HistogramModel {
    window: KeyWindow,
    /// Where each bucket but the first starts.
    starts: Box<[u64]>,
    scores: Box<[i8]>,
}

impl HistogramModel {
    pub(crate) const NAME: &str = "histogram";
    pub(crate) const VERSION: u32 = 1;
    /// A start and a score.
    pub(crate) const BUCKET_BYTES: usize = size_of::<u64>() + size_of::<i8>();

    /// There must be one score more than there are starts.
    pub(crate) fn new(window: KeyWindow, starts: Box<[u64]>, scores: Box<[i8]>) -> Self {
        Self { window, starts, scores }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (count, rest) = bytes.split_first_chunk()?;
        let count = u32::from_le_bytes(*count) as usize;
        let (starts, rest) = rest.split_at_checked(count.checked_mul(size_of::<u64>())?)?;
        let (scores, prefix) = rest.split_at_checked(count + 1)?;
        let starts = starts.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let window = KeyWindow { prefix: prefix.into() };
        Some(Self::new(window, starts, bytemuck::cast_slice(scores).into()))
    }
}

impl Model for HistogramModel {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn version(&self) -> u32 {
        Self::VERSION
    }

    fn score(&self, key: &[u8]) -> Option<i32> {
        let position = self.window.position(key);
        let bucket = self.starts.partition_point(|&start| start <= position);
        self.scores.get(bucket).copied().map(i32::from)
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = (self.starts.len() as u32).to_le_bytes().to_vec();
        bytes.extend(self.starts.iter().flat_map(|start| start.to_le_bytes()));
        bytes.extend(bytemuck::cast_slice::<_, u8>(&self.scores));
        bytes.extend(&self.window.prefix);
        bytes
    }

    fn resident_bytes(&self) -> u64 {
        let arrays = self.window.prefix.len() + size_of_val(&*self.starts) + self.scores.len();
        (size_of::<Self>() + arrays) as u64
    }
}
