//! Builds a serialized range filter from ascending keys.

use xxhash_rust::xxh3::xxh3_64;

use super::design::Structure;
use super::hashed::HashedBuilder;
use super::header::RangeHeader;
use super::query::KeyLengths;
use super::trie::{BuiltTrie, CodedKeys, KeyBuffer, TrieParameters};
use super::{RangeDesign, hash_entry};
use crate::ribbon::ValueEntry;
use crate::stage::build_ribbon_stage;
use crate::{Error, KeyHasher, Result, StoredStage};

/// The peak memory of [`RangeFilterBuilder::finish`] for each ribbon entry: the entries, the solver's
/// two sorted copies and its pivots.
const BUILD_BYTES_PER_ENTRY: u64 = 52;
/// The symbol counts from which a coder is trained.
const CODER_TRAINING_BYTES: u64 = 520 << 10;

/// Builds a range filter in one pass over keys in ascending order.
pub struct RangeFilterBuilder {
    hasher: KeyHasher,
    design: RangeDesign,
    salt: u64,
    structure: StructureBuilder,
    /// The leading bytes of a key that the structure depends on.
    significant_bytes: usize,
    previous_key: Vec<u8>,
    key_count: u64,
    key_lengths: KeyLengths,
    first_unsorted_index: Option<u64>,
}

enum StructureBuilder {
    Hashed(HashedBuilder),
    Trie(KeyBuffer, TrieParameters),
}

impl RangeFilterBuilder {
    /// Any design is correct for any keys. It determines only the size and the false positives.
    pub fn new(hasher: KeyHasher, design: &RangeDesign) -> Self {
        let (structure, significant_bytes) = match design.structure() {
            Structure::Hashed(parameters) => (
                StructureBuilder::Hashed(HashedBuilder::new(parameters, hasher)),
                parameters.key_bytes(),
            ),
            Structure::Trie(parameters) => (
                StructureBuilder::Trie(KeyBuffer::new(parameters.key_bytes), parameters),
                parameters.key_bytes.into(),
            ),
        };
        Self {
            hasher,
            design: design.clone(),
            salt: 0,
            structure,
            significant_bytes,
            previous_key: Vec::new(),
            key_count: 0,
            key_lengths: KeyLengths::NO_KEYS,
            first_unsorted_index: None,
        }
    }

    /// Builds with different salts have independent ribbons. The default is 0.
    #[must_use]
    pub fn salt(self, salt: u64) -> Self {
        Self { salt, ..self }
    }

    /// Adds a key that is not less than the previous one.
    pub fn add_key(&mut self, key: &[u8]) {
        let significant = &key[..key.len().min(self.significant_bytes)];
        if *significant < *self.previous_key {
            self.first_unsorted_index.get_or_insert(self.key_count);
            return;
        }
        significant.clone_into(&mut self.previous_key);
        self.key_count += 1;
        self.key_lengths = self.key_lengths.including(key);
        match &mut self.structure {
            StructureBuilder::Hashed(builder) => builder.add_key(key),
            StructureBuilder::Trie(keys, _) => keys.add_key(key),
        }
    }

    /// An estimate of the peak memory of [`Self::finish`] for the keys added so far.
    pub fn memory_bytes(&self) -> u64 {
        match &self.structure {
            StructureBuilder::Hashed(builder) => {
                builder.entry_count() as u64 * BUILD_BYTES_PER_ENTRY
            }
            StructureBuilder::Trie(keys, _) => {
                keys.key_count() as u64 * BUILD_BYTES_PER_ENTRY
                    + keys.memory_bytes()
                    + CODER_TRAINING_BYTES
            }
        }
    }

    /// Returns the serialized filter with all its planes.
    ///
    /// # Errors
    /// [`Error::UnsortedKeys`] if a key was less than its predecessor in the bytes that the design uses.
    pub fn finish(self) -> Result<Vec<u8>> {
        if let Some(index) = self.first_unsorted_index {
            return Err(Error::UnsortedKeys { index });
        }
        let BuiltTrie { bytes: trie, coder_bytes, node_bits, entries } = match self.structure {
            StructureBuilder::Hashed(builder) => {
                BuiltTrie { entries: builder.finish(), ..BuiltTrie::default() }
            }
            StructureBuilder::Trie(keys, parameters) => {
                let mut trie = CodedKeys::new(keys).build_trie(parameters);
                for entry in &mut trie.entries {
                    entry.hash = hash_entry(&self.hasher, 0, entry.hash);
                }
                trie
            }
        };
        let stage = build_verified_stage(entries, self.salt)?;
        let header = RangeHeader {
            hash_kind: self.hasher.kind() as u8,
            hash_seed: self.hasher.seed().to_le_bytes(),
            design: self.design,
            key_count: self.key_count,
            key_lengths: self.key_lengths,
            coder_bytes: coder_bytes as u32,
            node_bits,
            trie_checksum: xxh3_64(&trie).to_le_bytes(),
            stage_identity: StoredStage::parse(&stage)?.identity().to_le_bytes(),
        };
        Ok([header.encode(), trie, stage].concat())
    }
}

/// Returns a stage without planes, which matches every value, if an entry cannot be retrieved. That
/// takes a collision of 64-bit hashes or a hardware fault.
fn build_verified_stage(mut entries: Vec<ValueEntry>, salt: u64) -> Result<Vec<u8>> {
    entries.shrink_to_fit();
    let mut bytes = Vec::new();
    build_ribbon_stage(&entries, salt, &mut bytes);
    let stored = StoredStage::parse(&bytes)?;
    let stage = stored.load(u64::MAX)?;
    if entries.iter().all(|&ValueEntry { hash, value }| stage.retrieve(hash).value == value) {
        return Ok(bytes);
    }
    let mut without_planes = Vec::new();
    stored.write_planes(0, &mut without_planes);
    Ok(without_planes)
}

impl std::fmt::Debug for RangeFilterBuilder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RangeFilterBuilder")
            .field("design", &self.design)
            .field("key_count", &self.key_count)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colliding_hashes_with_different_values_give_a_stage_without_planes() -> Result<()> {
        for entry_count in [1_u64, 150, 5_000] {
            let create_entry =
                |index: u64| ValueEntry { hash: xxh3_64(&index.to_le_bytes()), value: 1 };
            let mut entries: Vec<_> = (0..entry_count).map(create_entry).collect();
            let count_planes = |entries| {
                Ok::<_, Error>(
                    StoredStage::parse(&build_verified_stage(entries, 0)?)?.shape().max_planes,
                )
            };
            assert_eq!(count_planes(entries.clone())?, 24);
            entries.push(ValueEntry { value: 2, ..entries[0] });
            assert_eq!(count_planes(entries)?, 0);
        }
        Ok(())
    }
}
