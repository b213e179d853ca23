//! Brings the version of a read-only store up to date with a manifest that its writer has changed.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::manifest::{KeyspaceRecord, Manifest, RunRecord};
use super::settings::{DEFAULT_KEYSPACE_ID, StoreSettings};
use super::version_set::{InsertedTable, VersionChange, VersionSet};
use crate::base::error::Result;
use crate::base::options::Options;

fn get_keyspace(manifest: &Manifest, id: u32) -> Option<&KeyspaceRecord> {
    manifest.find_keyspace(id).map(|index| &manifest.keyspaces[index])
}

/// The runs of `keyspace` that `other` does not have in the same form.
fn find_different_runs<'a>(
    keyspace: Option<&'a KeyspaceRecord>,
    other: Option<&KeyspaceRecord>,
) -> impl Iterator<Item = &'a RunRecord> {
    let runs = keyspace.into_iter().flat_map(|keyspace| &keyspace.runs);
    runs.filter(move |run| other.is_none_or(|other| !other.runs.contains(run)))
}

impl Manifest {
    /// Whether no keyspace has been created or dropped between the two manifests.
    pub fn has_same_keyspaces(&self, other: &Self) -> bool {
        self.next_keyspace == other.next_keyspace && self.keyspace_ids().eq(other.keyspace_ids())
    }
}

impl VersionSet {
    /// Returns `stored` with the settings that this reader is to use. It keeps its own unless the
    /// writer has changed them since `previous`, and it always keeps those of `options` and its hash.
    pub fn merge_settings(
        &self,
        stored: &Manifest,
        previous: &Manifest,
        options: &Options,
    ) -> Manifest {
        let (mut merged, own) = (stored.clone(), self.manifest());
        let keyed_hash = own.settings.keyed_hash;
        merged.settings = match stored.settings == previous.settings {
            true => own.settings,
            false => StoreSettings { keyed_hash, ..stored.settings.with_overrides(options) },
        };
        for KeyspaceRecord { id, settings, .. } in &mut merged.keyspaces {
            match get_keyspace(previous, *id).zip(get_keyspace(own, *id)) {
                Some((previous, own)) if previous.settings == *settings => *settings = own.settings,
                _ if *id == DEFAULT_KEYSPACE_ID => {
                    *settings = settings.with_overrides(&options.default_keyspace)
                }
                _ => {}
            }
        }
        merged
    }

    /// Switches to `manifest`, and opens only the files that are new. It deletes none. After an error
    /// it has had no effect.
    pub fn catch_up(&mut self, manifest: Manifest) -> Result<VersionChange> {
        let mut change = VersionChange::default();
        let (mut changed_runs, mut retired, mut new_tables) =
            (HashSet::new(), BTreeSet::new(), Vec::new());
        let ids: BTreeSet<u32> =
            self.manifest.keyspace_ids().chain(manifest.keyspace_ids()).collect();
        for keyspace_id in ids {
            let [old, new] = [&self.manifest, &manifest].map(|m| get_keyspace(m, keyspace_id));
            if old == new {
                continue;
            }
            change.keyspace_ids.push(keyspace_id);
            retired.extend(
                find_different_runs(old, new).flat_map(|run| &run.tables).map(|t| t.number),
            );
            for run in find_different_runs(new, old) {
                changed_runs.insert(run.id);
                for table in &run.tables {
                    let (run_id, number) = (run.id, table.number);
                    change.inserted_tables.push(InsertedTable { keyspace_id, run_id, number });
                    retired.remove(&number);
                    new_tables.extend((!self.files.contains_key(&number)).then_some(table));
                }
            }
        }
        let new_numbers: Vec<u64> = new_tables.iter().map(|table| table.number).collect();
        let opened = self.tables.open_tables(&new_tables);
        let previous = (std::mem::replace(&mut self.manifest, manifest), self.current.clone());
        let result = opened.and_then(|files: HashMap<_, _>| {
            files.values().for_each(|file| file.set_blobs_live(true));
            self.files.extend(files);
            change
                .keyspace_ids
                .iter()
                .try_for_each(|&id| self.rebuild_keyspace(id, &changed_runs, &[]))
        });
        if let Err(error) = result {
            (self.manifest, self.current) = previous;
            self.forget_tables(&new_numbers);
            return Err(error);
        }
        change.retired_tables.extend(retired);
        self.forget_tables(&change.retired_tables);
        // A checkpoint numbers its log above all files.
        self.tables.skip_file_numbers_below(self.manifest.next_file);
        self.current.settings = self.manifest.settings;
        Ok(VersionChange { version: self.current.clone(), ..change })
    }

    fn forget_tables(&mut self, numbers: &[u64]) {
        for &number in numbers {
            self.files.remove(&number).inspect(|file| file.set_blobs_live(false));
            self.tables.deleter.blobs.release_table(number);
        }
    }
}
