//! Reads the keys of a file into bounded memory: all of them, or a uniform sample.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Bound;
use std::path::Path;

use anyhow::{Result, ensure};

use super::{Input, InputArgs, Record, RequiredFields, source};
use crate::display::{format_count, format_size, quote_bytes};
use crate::key_range::KeyBounds;
use crate::progress::print_note;
use crate::settings::parse_size;

/// The memory that a key takes beyond its bytes: its `Vec`, and the allocator's header and padding.
const KEY_OVERHEAD_BYTES: u64 = 48;
/// About 2 million short keys, far more than training a model uses.
const MAX_SAMPLE_BYTES: u64 = 128 << 20;

/// The input options of a command that holds every key in memory.
#[derive(clap::Args)]
pub struct KeyListArgs {
    #[command(flatten)]
    input: InputArgs,
    /// Reject a file whose keys take more memory, counting 48 bytes of overhead for each
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "512MiB")]
    max_key_memory: u64,
}

impl KeyListArgs {
    /// Reads every key of `path`.
    pub fn read_keys(&self, path: &Path) -> Result<Vec<Vec<u8>>> {
        let (mut keys, mut memory_bytes) = (Vec::new(), 0);
        Input::open(path, &self.input, RequiredFields::Keys)?.for_each_key(|key| {
            keys.push(self.copy_key(key, &mut memory_bytes)?);
            Ok(())
        })?;
        Ok(keys)
    }

    /// Reads every key of both `paths`.
    pub fn read_key_lists(&self, paths: [&Path; 2]) -> Result<[Vec<Vec<u8>>; 2]> {
        check_stdin_count(paths)?;
        Ok([self.read_keys(paths[0])?, self.read_keys(paths[1])?])
    }

    /// Reads a table of inclusive lower and exclusive upper bounds. An empty upper bound is no limit.
    pub fn read_ranges(
        &self,
        path: &Path,
        [from_column, to_column]: [Option<&str>; 2],
    ) -> Result<Vec<KeyBounds>> {
        let (mut ranges, mut memory_bytes) = (Vec::new(), 0);
        Input::open(path, &self.input, RequiredFields::Ranges { from_column, to_column })?.for_each(|record| {
if let Record::Entry { key: from, value: to } = record {
ensure!(
to.is_empty() || from < to,
"the lower bound must be below the exclusive upper bound in byte order, got {} and {}",
quote_bytes(from),
quote_bytes(to)
);
let (from, to) = (self.copy_key(from, &mut memory_bytes)?, self.copy_key(to, &mut memory_bytes)?);
ranges.push((Bound::Included(from), if to.is_empty() { Bound::Unbounded } else { Bound::Excluded(to) }));
}
Ok(())
})?;
        Ok(ranges)
    }

    /// Adds the copy to `memory_bytes`, and fails if that exceeds the limit.
    fn copy_key(&self, key: &[u8], memory_bytes: &mut u64) -> Result<Vec<u8>> {
        *memory_bytes += estimate_memory_bytes(key);
        ensure!(
            *memory_bytes <= self.max_key_memory,
            "the keys exceed the --max-key-memory limit of {}; raise it, or pass a sample such as the output \
             of `shuf -n 1000000 FILE`",
            format_size(self.max_key_memory)
        );
        Ok(key.to_vec())
    }
}

/// Fails if more than one of `paths` is standard input.
pub fn check_stdin_count<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let stdin_count = paths.into_iter().filter(|path| source::is_stdin(path)).count();
    ensure!(stdin_count <= 1, "only one file can be standard input, got {stdin_count}");
    Ok(())
}

/// Reads the keys of `path` in order, or a uniform sample if they exceed `MAX_SAMPLE_BYTES`.
pub fn sample_keys(path: &Path, args: &InputArgs) -> Result<Vec<Vec<u8>>> {
    let mut sampler = KeySampler::new(MAX_SAMPLE_BYTES);
    Input::open(path, args, RequiredFields::Keys)?.for_each_key(|key| {
        sampler.offer_key(key);
        Ok(())
    })?;
    if sampler.level > 0 {
        print_note(&format!(
            "Sampled {} of {} keys of {}, to stay within {} of memory.",
            format_count(sampler.keys.len() as u64),
            format_count(sampler.offered_count),
            source::get_display_name(path),
            format_size(MAX_SAMPLE_BYTES)
        ));
    }
    Ok(sampler.keys.into_iter().map(|(_, key)| key.into_vec()).collect())
}

fn estimate_memory_bytes(key: &[u8]) -> u64 {
    key.len() as u64 + KEY_OVERHEAD_BYTES
}

/// Retains each key with probability `2^-level`, and raises `level` when `max_bytes` is exceeded.
struct KeySampler {
    /// Each key with the highest level at which it is retained.
    keys: Vec<(u32, Box<[u8]>)>,
    level: u32,
    offered_count: u64,
    memory_bytes: u64,
    max_bytes: u64,
}

impl KeySampler {
    fn new(max_bytes: u64) -> Self {
        Self { keys: Vec::new(), level: 0, offered_count: 0, memory_bytes: 0, max_bytes }
    }

    fn offer_key(&mut self, key: &[u8]) {
        self.offered_count += 1;
        // Hashing the index and not the key preserves the frequency of repeated keys.
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(self.offered_count);
        if hash.leading_zeros() >= self.level {
            self.keys.push((hash.leading_zeros(), key.into()));
            self.memory_bytes += estimate_memory_bytes(key);
        }
        while self.memory_bytes > self.max_bytes {
            self.level += 1;
            self.keys.retain(|(level, _)| *level >= self.level);
            self.memory_bytes = self.keys.iter().map(|(_, key)| estimate_memory_bytes(key)).sum();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sample_is_bounded_and_uniform_over_the_input() {
        let mut sampler = KeySampler::new(4000 * estimate_memory_bytes(&[0]));
        for decile in 0..10 {
            (0..10_000).for_each(|_| sampler.offer_key(&[decile]));
        }
        assert!((1800..=4000).contains(&sampler.keys.len()), "{}", sampler.keys.len());
        for decile in 0..10 {
            let key_count = sampler.keys.iter().filter(|(_, key)| key[0] == decile).count();
            let fraction = key_count as f64 / sampler.keys.len() as f64;
            assert!((0.07..0.13).contains(&fraction), "decile {decile}: {fraction}");
        }
    }
}
