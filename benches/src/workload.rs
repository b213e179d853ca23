//! Seeded keys and lookups for the experiments.

use std::ops::Range;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// A random 16-byte key.
pub type Key = [u8; 16];

/// The full key range, as fractions of the key space.
pub const FULL_KEY_RANGE: Range<f64> = 0.0..1.0;

/// Generates random keys, long enough that collisions are negligible.
///
/// Stored and absent keys have the same format, so a learned filter cannot separate them.
pub struct KeyGenerator {
    random: SmallRng,
}

impl KeyGenerator {
    /// Creates a generator whose output is determined by `seed`.
    pub fn new(seed: u64) -> Self {
        Self { random: SmallRng::seed_from_u64(seed) }
    }

    /// Returns `count` keys to store, uniform over the key space and unsorted.
    pub fn generate_stored(&mut self, count: usize) -> Vec<Key> {
        (0..count).map(|_| self.generate_key_in(FULL_KEY_RANGE)).collect()
    }

    /// Returns `count` absent keys, uniform over the key space.
    pub fn generate_absent(&mut self, count: usize) -> Vec<Key> {
        self.generate_absent_skewed(count, FULL_KEY_RANGE, 1.0)
    }

    /// Returns `count` absent keys: a fraction `hot_share` from the range `hot`, and the rest
    /// uniform over the key space.
    pub fn generate_absent_skewed(
        &mut self,
        count: usize,
        hot: Range<f64>,
        hot_share: f64,
    ) -> Vec<Key> {
        let key = |_| {
            let is_hot = self.random.random::<f64>() < hot_share;
            self.generate_key_in(if is_hot { hot.clone() } else { FULL_KEY_RANGE })
        };
        (0..count).map(key).collect()
    }

    /// Replaces about `share` of `lookups` with keys drawn from `stored`, and returns how many.
    pub fn mix_in_stored_keys(&mut self, lookups: &mut [Key], stored: &[Key], share: f64) -> u64 {
        let mut replaced_count = 0;
        for lookup in lookups {
            if !stored.is_empty() && self.random.random::<f64>() < share {
                *lookup = stored[self.random.random_range(0..stored.len())];
                replaced_count += 1;
            }
        }
        replaced_count
    }

    fn generate_key_in(&mut self, key_range: Range<f64>) -> Key {
        // Scaling a random float would leave low bits that identify `key_range`.
        let [first, last] =
            [key_range.start, key_range.end].map(|share| (share * u128::MAX as f64) as u128);
        self.random.random_range(first..=last).to_be_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn low_key_bits_are_uniform_for_stored_and_skewed_absent_keys() {
        let mut generator = KeyGenerator::new(1);
        for keys in [
            generator.generate_stored(4000),
            generator.generate_absent_skewed(4000, 0.2..0.25, 1.0),
        ] {
            for bit in 0..112 {
                let set = keys.iter().filter(|&&key| u128::from_be_bytes(key) >> bit & 1 == 1);
                assert!((1800..2200).contains(&set.count()), "bit {bit}");
            }
        }
    }

    #[test]
    fn skewed_lookups_fall_in_the_hot_range() {
        let absent = KeyGenerator::new(1).generate_absent_skewed(10_000, 0.25..0.5, 0.8);
        let hot = absent.iter().filter(|key| (0x40..0x80).contains(&key[0])).count();
        // A quarter of the uniform 20% also falls in the hot range.
        assert!((8_350..8_650).contains(&hot), "{hot}");
    }
}
