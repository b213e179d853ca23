//! Finds the region of a key.

use std::sync::Arc;

use crate::key_window::KeyWindow;
use crate::model::{Model, catch_panic};

/// The two reference counts in front of a value in an `Arc`.
pub(crate) const ARC_BYTES: u64 = 2 * size_of::<usize>() as u64;

/// Region `i` holds what lies at or above cut `i - 1` and below cut `i`.
#[derive(Clone, Debug)]
pub(crate) enum Router {
    Keys(KeyCuts),
    Scores { model: Arc<dyn Model>, cuts: Box<[i32]> },
}

impl Router {
    /// `None` if the model fails on this key.
    #[inline]
    pub fn region(&self, key: &[u8]) -> Option<usize> {
        match self {
            Self::Keys(cuts) => Some(cuts.region(key)),
            Self::Scores { model, cuts } => {
                catch_panic(|| model.score(key)).map(|score| find_score_region(cuts, score))
            }
        }
    }

    /// The heap bytes of the cuts.
    pub fn cut_bytes(&self) -> u64 {
        let bytes = match self {
            Self::Keys(cuts) => cuts.heap_bytes(),
            Self::Scores { cuts, .. } => size_of_val(&**cuts),
        };
        bytes as u64
    }
}

/// Cuts between key ranges. Most keys are routed by integer comparisons alone.
#[derive(Clone, Debug)]
pub(crate) struct KeyCuts {
    window: KeyWindow,
    /// Each cut's position in the window, and the whole cut to break ties.
    cuts: Box<[(u64, Box<[u8]>)]>,
}

impl KeyCuts {
    /// `cuts` must be sorted.
    pub fn new(cuts: &[&[u8]]) -> Self {
        let window = KeyWindow::after_prefix_of(cuts);
        Self { cuts: cuts.iter().map(|&cut| (window.position(cut), cut.into())).collect(), window }
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.cuts.iter().map(|(_, cut)| &**cut)
    }

    #[inline]
    fn region(&self, key: &[u8]) -> usize {
        let position = self.window.position(key);
        let below = self.cuts.partition_point(|cut| cut.0 < position);
        match &self.cuts[below..] {
            rest @ [(tie, _), ..] if *tie == position => {
                below + rest.partition_point(|(_, cut)| **cut <= *key)
            }
            _ => below,
        }
    }

    fn heap_bytes(&self) -> usize {
        let key_bytes: usize = self.cuts.iter().map(|(_, cut)| cut.len()).sum();
        self.window.prefix.len() + size_of_val(&*self.cuts) + key_bytes
    }
}

/// There are few cuts, so a linear count is faster than a binary search, whose steps are serially
/// dependent.
#[inline]
pub(crate) fn find_score_region(cuts: &[i32], score: i32) -> usize {
    cuts.iter().map(|&cut| u32::from(cut <= score)).sum::<u32>() as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_cuts_agree_with_comparing_whole_keys() {
        // Every run of one byte with one more after it: prefixes, ties and zero padding.
        let runs = (0..12).flat_map(|len| [0, 7, 255].map(|byte| vec![byte; len]));
        let mut keys: Vec<_> =
            runs.flat_map(|run| [0, 7, 255].map(|b| [&run[..], &[b]].concat())).collect();
        keys.push(Vec::new());
        keys.sort();
        let keys: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
        for cuts in [1, 2, 5, 40].into_iter().flat_map(|count| keys.windows(count)) {
            let router = KeyCuts::new(cuts);
            for key in &keys {
                assert_eq!(router.region(key), cuts.iter().filter(|cut| *cut <= key).count());
            }
        }
    }
}
