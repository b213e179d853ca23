//! A store whose tables can be moved into and out of the page cache.

use std::ops::RangeBounds;
use std::sync::Arc;

use tamis::Options;

use super::page_cache::{EvictingFileSystem, read_major_fault_count};
use super::{LookupStats, StoreFixture};
use crate::{Error, Result};

pub(crate) struct EvictableStore {
    pub fixture: StoreFixture,
    file_system: Arc<EvictingFileSystem>,
    options: Options,
}

impl EvictableStore {
    /// See [`StoreFixture::with_entries`].
    pub fn with_entries<K: AsRef<[u8]>>(
        options: Options,
        keys: &[K],
        value: &[u8],
    ) -> Result<Self> {
        let file_system = Arc::new(EvictingFileSystem::default());
        let options = options.file_system(file_system.clone());
        let fixture = StoreFixture::with_entries(options.clone(), keys, value)?;
        Ok(Self { fixture, file_system, options })
    }

    /// Closes the store and opens it again.
    pub fn reopen(self) -> Result<Self> {
        Ok(Self { fixture: self.fixture.reopen(self.options.clone())?, ..self })
    }

    /// Returns the table numbers of `runs`, indexed from the newest run.
    pub fn list_tables(&self, runs: impl RangeBounds<usize>) -> Vec<u64> {
        let selected = (0..).zip(self.fixture.stats().runs).filter(|(run, _)| runs.contains(run));
        selected.flat_map(|(_, run)| run.tables).map(|table| table.number).collect()
    }

    /// Reads every page of `runs` into the page cache.
    pub fn prefault_runs(&self, runs: impl RangeBounds<usize>) {
        self.list_tables(runs).into_iter().for_each(|table| self.file_system.prefault_table(table));
    }

    /// Removes `tables` from the page cache.
    pub fn evict_tables(&self, tables: &[u64]) -> Result<()> {
        Ok(tables.iter().try_for_each(|&table| self.file_system.evict_table(table))?)
    }

    /// Evicts `tables`, then looks up `keys`. Also returns the major page faults of the lookups.
    pub fn replay_after_eviction<K: AsRef<[u8]>>(
        &self,
        tables: &[u64],
        keys: &[K],
    ) -> Result<(LookupStats, u64)> {
        self.evict_tables(tables)?;
        let initial_fault_count = read_major_fault_count()?;
        let stats = self.fixture.replay_lookups(keys)?;
        Ok((stats, read_major_fault_count()? - initial_fault_count))
    }

    /// Looks up `keys`, and evicts `tables` before every `slice_len` of them.
    ///
    /// # Errors
    /// If the system cannot evict pages.
    pub fn replay_cold<K: AsRef<[u8]>>(
        &self,
        tables: &[u64],
        keys: &[K],
        slice_len: usize,
    ) -> Result<LookupStats> {
        let slices = keys.chunks(slice_len).map(|slice| self.replay_after_eviction(tables, slice));
        slices.map(|result| Ok(result?.0)).sum()
    }

    /// Fails unless looking up `stored_keys` after an eviction reads from the disk.
    pub fn check_eviction<K: AsRef<[u8]>>(&self, stored_keys: &[K]) -> Result<()> {
        let tables = self.list_tables(..);
        self.evict_tables(&tables)?;
        let initial_fault_count = read_major_fault_count()?;
        for key in stored_keys.iter().take(16) {
            self.fixture.get_uncounted(key)?;
        }
        if read_major_fault_count()? == initial_fault_count {
            let message = "no major page fault occurred: set TMPDIR to a disk-backed directory";
            return Err(Error::InvalidSettings(message.into()));
        }
        Ok(())
    }
}
