//! Finds or creates a store in a directory, and opens the tables and logs of its manifest.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::manifest::{LogRecord, Manifest};
use super::manifest_file::{LoadedManifest, read_manifest, write_snapshot};
use super::obsolete_files::{check_manifest_is_current, remove_obsolete_files};
use super::settings::{StoreIdentity, StoreSettings};
use super::table_store::TableStore;
use super::version_set::VersionSet;
use crate::base::error::{Error, Result};
use crate::base::options::Options;
use crate::base::process::generate_random_u64;
use crate::fs::directory::{Directory, DirectoryLock, Listing};
use crate::fs::document::has_magic;
use crate::fs::file_name::FileName;
use crate::wal::{LogEnd, LogSequence};

/// A writer beside a read-only opening may retire files before they are opened. Each attempt needs
/// only a pause between two of its commits.
pub(crate) const READ_ONLY_ATTEMPTS: usize = 200;

pub(crate) struct RecoveredStore {
    /// `None` for a read-only opening.
    pub lock: Option<DirectoryLock>,
    /// For a read-only opening, the manifest that it follows from here on.
    pub followed: Option<LoadedManifest>,
    pub tables: Arc<TableStore>,
    pub versions: VersionSet,
    /// The manifest's logs with their contents, oldest first.
    pub logs: Vec<(LogRecord, Vec<u8>)>,
}

/// Opens the directory at `path`. If it holds no store and `options` allow one, it is created.
pub(crate) fn open_store_directory(path: &Path, options: &Options) -> Result<Directory> {
    let existing = Directory::open(path, options).and_then(|directory| {
        let listing = directory.list_files()?;
        check_not_unfinished(&directory, &listing)?;
        let has_store = contains_store(&directory, &listing)?;
        if has_store { Ok(directory) } else { Err(Error::NoStore { path: directory.root }) }
    });
    match existing {
        Err(Error::NoStore { .. }) if options.create_if_missing && !options.read_only => {
            Directory::create(path, options)
        }
        existing => existing,
    }
}

/// Locks the directory, unless read-only, and opens its store. A writer creates a missing manifest,
/// removes obsolete files and upgrades the format.
pub(crate) fn recover_store(directory: &Directory, options: &Options) -> Result<RecoveredStore> {
    if options.read_only {
        return open_beside_writer(directory);
    }
    let lock = directory.lock()?;
    let listing = directory.list_files()?;
    if !contains_store(directory, &listing)? {
        directory.discard_file(&directory.temp_path(FileName::Manifest));
        let generate = || generate_random_u64(&directory.root);
        let identity = StoreIdentity { store: generate()?, hash_seed: [generate()?, generate()?] };
        let settings = StoreSettings::default().with_overrides(options);
        write_snapshot(directory, &Manifest::new(identity, settings))?;
    }
    let LoadedManifest { manifest, is_compact, needs_upgrade, .. } = read_manifest(directory)?;
    let mut store =
        open_files(directory, manifest, |log| directory.read_file(FileName::Log(log.number)))?;
    if !is_compact {
        // The last edit of a killed process may be unsynced, and files are removed on its authority.
        check_manifest_is_current(directory, store.versions.manifest())?;
        directory.discard_file(&directory.temp_path(FileName::Manifest));
    }
    if needs_upgrade {
        // A store that cannot be opened stays readable by the version that wrote it.
        check_logs(&store.tables, &store.logs)?;
    }
    store.versions.enable_writes(!is_compact)?;
    let next_file_number =
        remove_obsolete_files(&store.tables, store.versions.manifest(), listing)?;
    store.tables.skip_file_numbers_below(next_file_number);
    Ok(RecoveredStore { lock: Some(lock), ..store })
}

/// Fails if replaying `logs` would.
pub(crate) fn check_logs(tables: &TableStore, logs: &[(LogRecord, Vec<u8>)]) -> Result<()> {
    let mut replayer = LogReplayer::new(&tables.directory, &tables.identity);
    logs.iter().try_for_each(|(record, bytes)| {
        replayer.replay_next(*record, bytes, |_, _| Ok(())).map(drop)
    })
}

/// Fails for the target of an unfinished salvage, which may lack the newest writes and deletes.
pub(crate) fn check_not_unfinished(directory: &Directory, listing: &Listing) -> Result<()> {
    if !listing.files.contains(&FileName::Unfinished) {
        return Ok(());
    }
    Err(Error::InvalidArgument(format!(
        "{} holds a salvage that has not finished: if none is running, remove it and salvage again",
        directory.root.display()
    )))
}

/// Whether the directory holds a store or is empty. Any other content is an error.
pub(crate) fn contains_store(directory: &Directory, listing: &Listing) -> Result<bool> {
    let Listing { files, foreign_names, .. } = listing;
    let has_data = files.iter().any(|name| matches!(name, FileName::Table(_) | FileName::Log(_)));
    let path = directory.root.clone();
    if files.contains(&FileName::Manifest) {
        // Other programs write files named MANIFEST and LOCK too.
        let is_own = has_data || files.contains(&FileName::Lock) && foreign_names.is_empty();
        if is_own || has_magic(&directory.read_file(FileName::Manifest)?) {
            return Ok(true);
        }
        return Err(Error::NotAStore { path, found: FileName::Manifest.to_string() });
    }
    if files.iter().any(|name| !matches!(name, FileName::Lock | FileName::Unfinished)) {
        // A listing can miss a name that a running writer is replacing.
        let manifest = directory.read_file(FileName::Manifest);
        return manifest.map(|_| true).or(Err(Error::MissingManifest { path }));
    }
    foreign_names
        .iter()
        .min()
        .cloned()
        .map_or(Ok(false), |found| Err(Error::NotAStore { path, found }))
}

fn open_beside_writer(directory: &Directory) -> Result<RecoveredStore> {
    for _ in 0..READ_ONLY_ATTEMPTS {
        let loaded = read_manifest(directory)?;
        let before = &loaded.manifest;
        let read_log = |log| read_live_log(directory, &before.identity, log);
        let opened = open_files(directory, before.clone(), read_log);
        let after = read_manifest(directory)?.manifest;
        let is_final = match opened {
            // The logs were read later than the manifest. Its tables still fit them, but their last
            // batches may follow the creation or the drop of a keyspace.
            Ok(_) => before.has_same_keyspaces(&after),
            Err(_) => *before == after,
        };
        if is_final {
            let store = check_manifest_is_current(directory, before).and(opened)?;
            return Ok(RecoveredStore { followed: Some(loaded), ..store });
        }
    }
    Err(create_busy_error("open", directory))
}

pub(crate) fn create_busy_error(action: &'static str, directory: &Directory) -> Error {
    let message = format!("a writer changed it during each of {READ_ONLY_ATTEMPTS} attempts");
    let cause = Arc::new(io::Error::new(io::ErrorKind::ResourceBusy, message));
    Error::Io { action, path: directory.root.clone(), cause }
}

/// Reads a log that may be growing. A writer overwrites the zeros at its end in place, so a slow
/// read can see zeros and then later records. Only real corruption is at the same offset twice.
pub(crate) fn read_live_log(
    directory: &Directory,
    identity: &StoreIdentity,
    record: LogRecord,
) -> Result<Vec<u8>> {
    let mut corrupt_offset = None;
    loop {
        let bytes = directory.read_file(FileName::Log(record.number))?;
        match LogReplayer::new(directory, identity).replay_next(record, &bytes, |_, _| Ok(())) {
            Err(Error::Corrupt { offset, .. }) if corrupt_offset < Some(offset) => {
                corrupt_offset = Some(offset);
            }
            _ => return Ok(bytes),
        }
    }
}

fn open_files(
    directory: &Directory,
    manifest: Manifest,
    read_log: impl Fn(LogRecord) -> Result<Vec<u8>>,
) -> Result<RecoveredStore> {
    // Logs are the first files to be retired. The newest is read first, so that every log that has
    // a successor with records is complete when it is read.
    let logs = manifest.logs.iter().rev().map(|&record| Ok((record, read_log(record)?)));
    let mut logs = logs.collect::<Result<Vec<_>>>()?;
    logs.reverse();
    let tables =
        Arc::new(TableStore::new(directory.clone(), manifest.identity, manifest.next_file));
    let versions = VersionSet::open(Arc::clone(&tables), manifest)?;
    Ok(RecoveredStore { lock: None, followed: None, tables, versions, logs })
}

/// Replays a manifest's logs, oldest first.
pub(crate) struct LogReplayer<'a> {
    directory: &'a Directory,
    identity: &'a StoreIdentity,
    sequence: LogSequence,
}

impl<'a> LogReplayer<'a> {
    pub fn new(directory: &'a Directory, identity: &'a StoreIdentity) -> Self {
        Self { directory, identity, sequence: LogSequence::default() }
    }

    /// Visits the batches of the next log, and checks its end against `record`.
    pub fn replay_next(
        &mut self,
        record: LogRecord,
        bytes: &[u8],
        visit: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<LogEnd> {
        let path = self.directory.path(FileName::Log(record.number));
        let identity = self.identity.get_file_identity(record.number);
        let end = self.sequence.replay_next(bytes, &path, identity, visit)?;
        match record.sealed_bytes {
            Some(sealed_bytes) if !end.is_sealed || end.valid_bytes != sealed_bytes => {
                let reason = format!("expected a seal that ends at {sealed_bytes} bytes");
                Err(Error::corrupt(&path, end.valid_bytes, reason))
            }
            _ => Ok(end),
        }
    }
}
