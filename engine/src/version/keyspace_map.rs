//! A copy-on-write map by keyspace id.

use std::sync::Arc;

/// Ids that differ only in these low bits share a chunk.
const CHUNK_BITS: u32 = 6;

type Chunk<T> = Arc<[(u32, T)]>;

/// A clone shares its chunks, so cloning and then changing one entry is about 64 times cheaper than
/// it is for a flat array.
#[derive(Clone)]
pub(crate) struct KeyspaceMap<T> {
    /// Sorted by `id >> CHUNK_BITS`. Each chunk is sorted by id and not empty.
    chunks: Vec<(u32, Chunk<T>)>,
}

impl<T> Default for KeyspaceMap<T> {
    fn default() -> Self {
        Self { chunks: Vec::new() }
    }
}

impl<T: Clone> KeyspaceMap<T> {
    #[inline(always)]
    pub fn get(&self, id: u32) -> Option<&T> {
        match self.chunks.first()?.1.first()? {
            (first_id, value) if *first_id == id => Some(value),
            _ => self.search(id),
        }
    }

    #[inline]
    fn search(&self, id: u32) -> Option<&T> {
        let chunk = &self.chunks[self.find_chunk(id).ok()?].1;
        Some(&chunk[chunk.binary_search_by_key(&id, |entry| entry.0).ok()?].1)
    }

    #[inline]
    fn find_chunk(&self, id: u32) -> Result<usize, usize> {
        self.chunks.binary_search_by_key(&(id >> CHUNK_BITS), |chunk| chunk.0)
    }

    /// Inserts or replaces the entry of `id`, or with `None` removes it.
    pub fn set(&mut self, id: u32, value: Option<T>) {
        let index = self.find_chunk(id).unwrap_or_else(|index| {
            self.chunks.insert(index, (id >> CHUNK_BITS, Arc::default()));
            index
        });
        let chunk = &mut self.chunks[index].1;
        match (chunk.binary_search_by_key(&id, |entry| entry.0), value) {
            (Ok(offset), Some(value)) => Arc::make_mut(chunk)[offset].1 = value,
            (Ok(offset) | Err(offset), value) => {
                let later = chunk[offset..].iter().filter(|entry| entry.0 != id).cloned();
                let entries = chunk[..offset].iter().cloned().chain(value.map(|value| (id, value)));
                *chunk = entries.chain(later).collect();
            }
        }
        if chunk.is_empty() {
            self.chunks.remove(index);
        }
    }

    /// In the order of their ids.
    pub fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.chunks.iter().flat_map(|chunk| chunk.1.iter()).map(|entry| &entry.1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded_config;

    proptest! {
        #![proptest_config(seeded_config(100))]

        #[test]
        fn matches_a_btree_map_and_leaves_clones_unchanged(
            changes in prop::collection::vec((0..200u32, any::<Option<u8>>()), 0..300),
        ) {
            let (mut map, mut expected) = (KeyspaceMap::default(), BTreeMap::new());
            for (id, value) in changes {
                let before = map.clone();
                map.set(id, value);
                prop_assert!(before.values().eq(expected.values()));
                expected.remove(&id);
                expected.extend(value.map(|value| (id, value)));
                prop_assert!((0..200).all(|id| map.get(id) == expected.get(&id)));
            }
        }
    }
}
