//! Copies what can be read of a store into a new one, oldest entries first.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::Damage;
use super::blob_values::BlobChecker;
use super::inventory::{FoundKeyspace, FoundLog, StoreInventory, name_lost_keyspace};
use crate::base::entry::Entry;
use crate::base::envelope::{Envelope, Payload};
use crate::base::error::{Error, IoContext, Result};
use crate::base::options::{Durability, KeyspaceOptions, Options};
use crate::db::{Store, StoreOwner};
use crate::fs::directory::Directory;
use crate::fs::file_name::FileName;
use crate::read::view::KeyspaceKey;
use crate::version::recovery::{check_not_unfinished, contains_store};
use crate::version::settings::{DEFAULT_KEYSPACE_ID, StoreSettings};
use crate::wal::batch::{Batch, IMPLICIT_KEYSPACE_ID, decode_operations};
use crate::wal::{read_identity, salvage_log};

/// Large enough that a write call costs nothing beside it.
const BATCH_BYTES: u64 = 1 << 20;

/// What [`salvage`] saved, and what may be wrong in the copy.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Salvage {
    /// The keys in the new store.
    pub entries: u64,
    /// The corrupt or missing manifest, tables, blob files, range tombstones and logs. Filters are not
    /// read, since they are built again.
    pub damage: Vec<Damage>,
    /// Outside these ranges the new store holds exactly what the old one did.
    pub doubts: Vec<Doubt>,
    /// The length of a log's torn end, which is dropped as opening would drop it.
    pub torn_log_bytes: u64,
}

/// A range in which a key may be missing, have an older value, or be back after it was deleted.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Doubt {
    /// The name of its keyspace.
    pub keyspace: String,
    /// Its smallest key, or `None` if it has no lower bound.
    pub first_key: Option<Vec<u8>>,
    /// Its largest key, or `None` if it has no upper bound.
    pub last_key: Option<Vec<u8>>,
}

/// Copies all that is readable of the store at `from` into a new store at `to`, and reports which key
/// ranges are in doubt. The old store is not changed.
///
/// The new store has the old one's settings, except for those that `options` sets. If the manifest
/// is lost, everything is in doubt, and a keyspace whose name is lost too is called `salvaged-N`.
///
/// # Errors
/// If there is no store at `from`, if `to` is not empty, or if the new store cannot be written.
/// What a salvage that fails or is interrupted leaves at `to` does not open.
pub fn salvage(from: impl AsRef<Path>, to: impl AsRef<Path>, options: Options) -> Result<Salvage> {
    let mut inventory = StoreInventory::scan_directory(from.as_ref(), &options)?;
    let settings =
        inventory.manifest.as_ref().map(|manifest| manifest.settings).unwrap_or_default();
    let default_keyspace = options.default_keyspace;
    let mut options = apply_settings(settings.with_overrides(&options), options);
    options.validate()?;
    // Copied entries keep their own expiry, so default times to live are set last.
    options.default_keyspace.ttl = None;
    let mut default_ttls = Vec::new();
    let target = create_target(to.as_ref(), &options)?;
    let store = Store::open(&target, options)?;
    let mut copier = StoreCopier {
        store,
        keyspaces: BTreeMap::new(),
        batch: Batch::new(),
        doubts: Vec::new(),
        blobs: BlobChecker::default(),
    };
    for mut found in std::mem::take(&mut inventory.keyspaces) {
        if found.id == DEFAULT_KEYSPACE_ID {
            found.settings = found.settings.with_overrides(&default_keyspace);
        }
        default_ttls.extend(found.settings.ttl_millis.map(|millis| (found.id, millis)));
        copier.copy_tables(&mut inventory, found)?;
    }
    let are_logs_intact =
        inventory.manifest.is_some() && inventory.logs.iter().all(|log| log.end.is_some());
    for log in &inventory.logs {
        copier.copy_log(&inventory, log, are_logs_intact)?;
    }

    let StoreCopier { store, batch, mut doubts, keyspaces, .. } = copier;
    store.write_batch(&KeyspaceKey::default(), batch)?;
    for (id, millis) in default_ttls {
        let options = KeyspaceOptions::default().ttl(Duration::from_millis(millis));
        store.create_keyspace(&keyspaces[&id].name, &options)?;
    }
    store.run_admin_operation(|| store.compact())?;
    if !are_logs_intact {
        let doubt_all_keys = |keyspace| Doubt { keyspace, first_key: None, last_key: None };
        doubts = store.list_keyspaces().into_iter().map(doubt_all_keys).collect();
    }
    doubts.sort();
    doubts.dedup();
    let entries = store.collect_stats().entries;
    store.close()?;
    let marker = target.path(FileName::Unfinished);
    target.fs.remove(&marker).with_io_context("remove", &marker).and_then(|()| target.sync())?;
    let torn_log_bytes = inventory.logs.iter().filter_map(|log| Some(log.end?.dropped_bytes)).sum();
    Ok(Salvage { entries, damage: inventory.damage, doubts, torn_log_bytes })
}

fn apply_settings(settings: StoreSettings, options: Options) -> Options {
    let StoreSettings {
        filter_budget,
        is_filter_budget_set,
        filter_kind,
        allocation,
        keyed_hash,
        compaction,
    } = settings;
    let options =
        Options { filter_budget: is_filter_budget_set.then_some(filter_budget), ..options }
            .filter_kind(filter_kind);
    let options = options.allocation(allocation).keyed_hash(keyed_hash).compaction(compaction);
    options.durability(Durability::Buffered).create_if_missing(true).read_only(false)
}

/// Creates an empty directory with the marker that keeps it from opening.
fn create_target(path: &Path, options: &Options) -> Result<Directory> {
    let target = Directory::create(path, options)?;
    let listing = target.list_files()?;
    check_not_unfinished(&target, &listing)?;
    if contains_store(&target, &listing)? {
        let message =
            format!("{} holds a store: salvage into a new directory", target.root.display());
        return Err(Error::InvalidArgument(message));
    }
    target.discard_file(&target.temp_path(FileName::Unfinished));
    target.replace_file(FileName::Unfinished, &[])?;
    target.sync().map(|()| target)
}

struct StoreCopier {
    store: StoreOwner,
    /// By their ids in the old store.
    keyspaces: BTreeMap<u32, KeyspaceKey>,
    batch: Batch,
    doubts: Vec<Doubt>,
    blobs: BlobChecker,
}

impl StoreCopier {
    fn copy_tables(&mut self, inventory: &mut StoreInventory, found: FoundKeyspace) -> Result<()> {
        let options = KeyspaceOptions::default().compression(found.settings.compression);
        let mut options = options.prefix_length(found.settings.prefix_length);
        options.large_value_bytes = found.settings.large_value_bytes.map(|bytes| bytes as usize);
        let keyspace = self.add_keyspace(found.id, found.name, &options)?;
        let create_doubt =
            |first_key, last_key| Doubt { keyspace: keyspace.clone(), first_key, last_key };
        self.doubts.extend(found.has_lost_deletes.then(|| create_doubt(None, None)));
        for run in found.runs.iter().rev() {
            for (index, table) in run.iter().enumerate() {
                let Some(table) = table else {
                    let before = run[..index].iter().flatten().last().map(|t| t.max_key().into());
                    let after = run[index..].iter().flatten().next().map(|t| t.min_key().into());
                    self.doubts.push(create_doubt(before, after));
                    continue;
                };
                let min_key = table.min_key();
                let (mut buffer, mut is_previous_lost) = (Vec::new(), false);
                let lost = table.file.salvage(&mut |entry| {
                    if entry.key < min_key || table.is_key_deleted(entry.key) {
                        return Ok(());
                    }
                    let follows_lost_value = std::mem::take(&mut is_previous_lost);
                    let Envelope { expiry, payload: Payload::Blob(pointer) } = entry.envelope()
                    else {
                        return self.add_entry(found.id, entry);
                    };
                    if let Some(value) = self.blobs.read_value(inventory, &table.file, pointer) {
                        let envelope = Envelope { expiry, payload: Payload::Inline(&*value) };
                        return self.add_entry(
                            found.id,
                            Entry::from_envelope(entry.key, envelope, &mut buffer),
                        );
                    }
                    let previous = self.doubts.pop_if(|_| follows_lost_value);
                    let first_key =
                        previous.map_or(Some(entry.key.into()), |doubt| doubt.first_key);
                    self.doubts.push(create_doubt(first_key, Some(entry.key.into())));
                    is_previous_lost = true;
                    Ok(())
                })?;
                table.file.release_blob_pages();
                if !lost.is_empty() {
                    inventory
                        .record_result(FileName::Table(table.file.number), table.file.verify());
                }
                let lost = lost.into_iter().filter(|(_, last)| **last >= *min_key);
                self.doubts.extend(lost.map(|(first, last)| create_doubt(Some(first), Some(last))));
            }
        }
        Ok(())
    }

    /// If all logs are intact, it copies only what opening would replay, so that the copy is a prefix
    /// of the writes. Otherwise it copies every readable batch.
    fn copy_log(
        &mut self,
        inventory: &StoreInventory,
        log: &FoundLog,
        are_logs_intact: bool,
    ) -> Result<()> {
        let path = inventory.tables.directory.path(FileName::Log(log.number));
        let is_foreign = (inventory.manifest.as_ref().zip(read_identity(&log.bytes, &path)))
            .is_some_and(|(manifest, found)| {
                manifest
                    .logs
                    .iter()
                    .all(|own| manifest.identity.get_file_identity(own.number) != found)
            });
        let bytes = match log.end {
            _ if is_foreign => return Ok(()),
            Some(end) if are_logs_intact => &log.bytes[..end.valid_bytes as usize],
            _ => &log.bytes,
        };
        let copy_batch = |implicit_id, payload: &[u8]| {
            decode_operations(payload).try_for_each(|(id, entry)| {
                let id = if id == IMPLICIT_KEYSPACE_ID { implicit_id } else { id };
                if inventory.manifest.is_none() && !self.keyspaces.contains_key(&id) {
                    self.add_keyspace(id, name_lost_keyspace(id), &KeyspaceOptions::default())?;
                }
                self.add_entry(id, entry)
            })
        };
        salvage_log(bytes, &path, copy_batch).map(drop)
    }

    /// Returns the name that it got, which is longer if an earlier salvage has used this one.
    fn add_keyspace(
        &mut self,
        id: u32,
        mut name: String,
        options: &KeyspaceOptions,
    ) -> Result<String> {
        while self.keyspaces.values().any(|other| *other.name == name) {
            name.push('+');
        }
        self.keyspaces.insert(id, self.store.create_keyspace(&name, options)?);
        Ok(name)
    }

    /// Skips an entry of a keyspace that has been dropped.
    fn add_entry(&mut self, id: u32, entry: Entry) -> Result<()> {
        if let Some(keyspace) = self.keyspaces.get(&id) {
            self.batch.push(keyspace.id, entry);
        }
        if self.batch.size_bytes() < BATCH_BYTES.min(self.store.get_max_batch_bytes()) {
            return Ok(());
        }
        self.store.write_batch(&KeyspaceKey::default(), std::mem::take(&mut self.batch))
    }
}
