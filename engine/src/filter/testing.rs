//! A version set with its filters and no store around them, for the tests of the components.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use tempfile::TempDir;

use super::filter_set::{PendingTableFilters, RouteUpdates};
use super::run_writer::{RunSpec, RunWriter};
use super::service::FilterService;
use crate::base::cursor::Direction;
use crate::base::entry::Entry;
use crate::base::hooks::BuildCause;
use crate::base::merge::MergeCursor;
use crate::base::options::Options;
use crate::base::testing::collect_entries;
use crate::fs::directory::Directory;
use crate::version::KeyspaceVersion;
use crate::version::edit::VersionEdit;
use crate::version::recovery::recover_store;
use crate::version::run_cursor::RunCursor;
use crate::version::settings::DEFAULT_KEYSPACE_ID;
use crate::version::version_set::VersionSet;

pub(crate) struct ComponentFixture {
    pub options: Options,
    pub versions: VersionSet,
    pub filters: FilterService,
    pub directory: TempDir,
}

impl ComponentFixture {
    pub fn new(options: Options) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let store =
            recover_store(&Directory::open(directory.path(), &options).unwrap(), &options).unwrap();
        let version = store.versions.current().clone();
        let filters = FilterService::new(store.tables, &version.settings, &options, Arc::default());
        filters.register_version(version, true);
        Self { options, versions: store.versions, filters, directory }
    }

    pub fn get_keyspace(&self) -> Arc<KeyspaceVersion> {
        Arc::clone(self.versions.current().keyspaces.get(DEFAULT_KEYSPACE_ID).unwrap())
    }

    pub fn commit(&mut self, edit: VersionEdit, filters: Vec<PendingTableFilters>) -> RouteUpdates {
        let change = self.versions.log_and_apply(edit).unwrap();
        let mut set = self.filters.set.lock();
        set.apply_change(&change, filters, &[]);
        set.load_new_filters()
    }

    /// Adds a newest run with these keys, each with `value` or, for `None`, with a tombstone.
    pub fn add_run(
        &mut self,
        keys: impl IntoIterator<Item = u32>,
        value: Option<&[u8]>,
    ) -> RouteUpdates {
        let spec = RunSpec {
            keyspace: &self.get_keyspace(),
            cause: BuildCause::Flush,
            level: 0,
            recency: 0,
            max_table_bytes: self.options.table_bytes,
            expected_bytes: 0,
            expected_entry_count: 0,
        };
        let mut writer = RunWriter::new(&self.filters, spec);
        for key in keys.into_iter().map(u32::to_be_bytes) {
            writer
                .add_entry(value.map_or(Entry::tombstone(&key), |value| Entry::put(&key, value)))
                .unwrap();
        }
        let (written, mut edit) = (writer.finish().unwrap(), VersionEdit::default());
        edit.add_run(DEFAULT_KEYSPACE_ID, written.tables);
        self.commit(edit, written.filters)
    }

    /// Returns the values of the default keyspace, after checking that both directions agree.
    pub fn read_values(&self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let [forward, mut backward] = [Direction::Forward, Direction::Backward].map(|direction| {
            let runs = &self.get_keyspace().runs;
            let cursors = runs.iter().map(|run| {
                RunCursor::new(run, 0..run.tables.len(), Bound::Unbounded, direction).unwrap()
            });
            collect_entries(MergeCursor::new(cursors.collect(), direction))
        });
        backward.reverse();
        assert_eq!(forward, backward);
        forward.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    pub fn count_table_files(&self) -> usize {
        let paths =
            std::fs::read_dir(self.directory.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|extension| extension == "table")).count()
    }
}
