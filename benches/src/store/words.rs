//! Deduplicated and shuffled key lists for the experiments on real data.

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::{Error, Result};

/// Smaller lists leave too few keys for training and for measurement.
const MIN_WORD_COUNT: usize = 10_000;

/// Two lists of distinct keys in random order, with no key in both.
pub struct WordLists<'a> {
    pub(super) stored: Vec<&'a [u8]>,
    pub(super) absent: Vec<&'a [u8]>,
}

impl<'a> WordLists<'a> {
    /// Removes duplicates, and removes the keys of `stored` from `absent`.
    ///
    /// # Errors
    /// If a list is left with fewer than 10,000 keys.
    pub fn new<K: AsRef<[u8]>>(stored: &'a [K], absent: &'a [K]) -> Result<Self> {
        let [mut stored, mut absent] = [stored, absent].map(|list| {
            let mut list: Vec<&[u8]> = list.iter().map(K::as_ref).collect();
            list.sort_unstable();
            list.dedup();
            list
        });
        absent.retain(|word| stored.binary_search(word).is_err());
        let mut random = StdRng::seed_from_u64(1);
        for (name, list) in [("stored", &mut stored), ("absent", &mut absent)] {
            if list.len() < MIN_WORD_COUNT {
                let found = list.len();
                let message =
                    format!("expected at least {MIN_WORD_COUNT} distinct {name} keys, got {found}");
                return Err(Error::InvalidSettings(message));
            }
            list.shuffle(&mut random);
        }
        Ok(Self { stored, absent })
    }
}
