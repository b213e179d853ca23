//! The handle of a whole store.

use std::fmt;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use super::{Keyspace, Snapshot, Transaction};
use crate::base::error::{Error, Result};
use crate::base::options::{FilterBudget, KeyspaceOptions, Options};
use crate::base::stats::Stats;
use crate::db::Store;
use crate::filter::service::RebalanceMode;
use crate::read::view::KeyspaceKey;
use crate::version::recovery::open_store_directory;

/// An open store. Clones share it, and it closes when the last handle is dropped.
///
/// It dereferences to its default [`Keyspace`], which has `get`, `put`, `delete` and the scans.
///
/// It is bound to the directory that it opened, even if that is renamed, and to the process that
/// opened it: in a forked child every call that would write fails with [`Error::Forked`].
#[derive(Clone)]
pub struct Db(Keyspace);

impl Db {
    /// Opens the store in a directory, or creates one if the directory is missing or empty.
    pub fn open(path: impl AsRef<Path>, options: Options) -> Result<Self> {
        options.validate()?;
        let store = Store::open(&open_store_directory(path.as_ref(), &options)?, options)?;
        Ok(Self(Keyspace { store: Arc::new(store), key: KeyspaceKey::default() }))
    }

    /// The keyspace of this name, which must exist.
    pub fn keyspace(&self, name: &str) -> Result<Keyspace> {
        Ok(Keyspace { key: self.store.find_keyspace(name)?, store: Arc::clone(&self.store) })
    }

    /// The keyspace of this name, which is created if it does not exist.
    pub fn create_keyspace(&self, name: &str, options: KeyspaceOptions) -> Result<Keyspace> {
        let key = self.store.run_admin_operation(|| self.store.create_keyspace(name, &options))?;
        Ok(Keyspace { key, store: Arc::clone(&self.store) })
    }

    /// Deletes a keyspace with all its entries. Its handles fail from then on.
    pub fn drop_keyspace(&self, name: &str) -> Result<()> {
        self.store.run_admin_operation(|| self.store.drop_keyspace(name))
    }

    /// The names of all keyspaces, in the order of their creation.
    pub fn keyspaces(&self) -> Vec<String> {
        self.store.list_keyspaces()
    }

    /// All keyspaces as they are now. It reads the default one until [`Snapshot::of`] names another.
    pub fn snapshot(&self) -> Snapshot {
        Snapshot::new(Arc::clone(&self.store.reader))
    }

    /// Begins a serializable transaction.
    pub fn transaction(&self) -> Transaction {
        Transaction::new(self.clone())
    }

    /// Catches a read-only store up with its writer, and does nothing in the writer itself.
    ///
    /// Afterwards reads see every write that was acknowledged before the call, and every keyspace
    /// that was created. Open snapshots and iterators keep their state. It reads only what has
    /// changed: manifest edits, the ends of the logs, and new tables with their filters.
    ///
    /// # Errors
    /// If a file cannot be read, or the new entries do not fit in the memory limit, the store keeps
    /// its state and the call can be repeated.
    pub fn refresh(&self) -> Result<()> {
        self.store.run_admin_operation(|| self.store.refresh())
    }

    /// Makes all writes so far survive power loss.
    pub fn sync(&self) -> Result<()> {
        self.store.sync()
    }

    /// Writes the memtables of all keyspaces to tables.
    pub fn flush(&self) -> Result<()> {
        self.store.run_admin_operation(|| self.store.flush())
    }

    /// Completes the flushes, compactions and work on filters that a pause in the writes would cause.
    pub fn settle(&self) -> Result<()> {
        self.store.run_admin_operation(|| self.store.settle())
    }

    /// [`Self::settle`], and also the merges that otherwise wait until the store is read or
    /// scanned. Call it after a load that only read-only openings will read, since they cannot merge.
    pub fn settle_for_reads(&self) -> Result<()> {
        self.store.run_admin_operation(|| self.store.settle_for_reads())
    }

    /// Flushes, then compacts each keyspace into one run with no tombstones or overwritten values.
    pub fn compact(&self) -> Result<()> {
        self.store.run_admin_operation(|| self.store.compact())
    }

    /// Changes the budget, which holds when this returns and is persisted.
    ///
    /// Ribbons are resized at once, with no key read. Bloom filters that do not fit are left out of
    /// memory until they have been rebuilt in the background.
    pub fn set_filter_budget(&self, budget: FilterBudget) -> Result<()> {
        self.store.run_admin_operation(|| self.store.set_filter_budget(budget))
    }

    /// Changes [`Options::memory_limit_bytes`]. The limit is in force when this returns, which for a
    /// lower one waits for a flush and for the compaction step under way. `u64::MAX` removes it.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], with the minimum, if the store cannot work within `bytes`.
    /// If the flush fails, its error is returned and the new limit stays set.
    pub fn set_memory_limit_bytes(&self, bytes: u64) -> Result<()> {
        self.store.run_admin_operation(|| self.store.set_memory_limit(bytes))
    }

    /// Divides the budget now, taking the lookups so far to be like those to come.
    pub fn rebalance(&self) -> Result<()> {
        self.store.run_admin_operation(|| {
            self.store.rebalance_filters(RebalanceMode::TrustMeasurements);
            Ok::<_, Error>(())
        })
    }

    /// From now on the budget is divided only when tables change. It is the baseline of an experiment.
    #[doc(hidden)]
    pub fn disable_live_reallocation(&self) {
        self.store.disable_live_reallocation();
    }

    /// Gives range filters this share of the budget, from 0 to 1, whatever is measured. `None` ends that.
    /// It is the baseline of an experiment, and holds from the next rebalance on.
    #[doc(hidden)]
    pub fn fix_range_filter_share(&self, share: Option<f64>) {
        self.store.fix_range_filter_share(share);
    }

    /// Builds every table's filter again, trained on the absent keys that were looked up recently.
    /// No table is rewritten, and reads and writes continue.
    pub fn rebuild_filters(&self) -> Result<()> {
        self.store.run_admin_operation(|| self.store.rebuild_filters(None))
    }

    /// Makes a directory, which must be missing or empty, a store of its own with the current
    /// entries. Tables are hard links where the file system allows it.
    pub fn checkpoint(&self, dir: impl AsRef<Path>) -> Result<()> {
        self.store.run_admin_operation(|| self.store.create_checkpoint(dir.as_ref()))
    }

    /// Counters, sizes and rates.
    pub fn stats(&self) -> Stats {
        self.store.collect_stats()
    }

    /// Closes the store as dropping the last handle does, but reports errors. Other handles fail
    /// with [`Error::Closed`] from then on.
    pub fn close(self) -> Result<()> {
        self.store.close()
    }
}

impl Deref for Db {
    type Target = Keyspace;

    #[inline]
    fn deref(&self) -> &Keyspace {
        &self.0
    }
}

impl fmt::Debug for Db {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Db")
            .field("path", &self.store.tables.directory.root)
            .finish_non_exhaustive()
    }
}
