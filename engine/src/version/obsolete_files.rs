//! Classifies and removes the files in a store's directory that its manifest does not name.

use std::collections::HashSet;

use super::manifest::Manifest;
use super::manifest_file::read_manifest;
use super::range_tombstones::RangeTombstones;
use super::table_store::TableStore;
use crate::base::error::{Error, Result};
use crate::blob::BlobReader;
use crate::fs::Access;
use crate::fs::directory::{Directory, Listing};
use crate::fs::file_name::FileName;
use crate::table::Table;
use crate::wal;

#[derive(Clone, Copy, PartialEq)]
enum UnlistedFile {
    /// The remains of a change that was interrupted or has been committed.
    Obsolete,
    /// Not known to have been written by this store.
    Foreign,
    /// It holds entries under a number that the manifest has not allocated. Entries are written only
    /// under a number that a durable manifest has, so this manifest is an outdated copy.
    NewerThanManifest,
}

/// Removes what interrupted work left behind, and returns a file number above all that remain.
/// The manifest's tables must have been opened through `tables`, and `listing` taken under the lock.
pub(crate) fn remove_obsolete_files(
    tables: &TableStore,
    manifest: &Manifest,
    listing: Listing,
) -> Result<u64> {
    let directory = &tables.directory;
    let Listing { mut files, temp_files, .. } = listing;
    let numbers = files.iter().chain(&temp_files).filter_map(|name| name.number());
    let next_file_number = numbers.map(|number| number + 1).fold(manifest.next_file, u64::max);
    files.retain(|name| !matches!(name, FileName::Blob(number) if tables.deleter.blobs.is_referenced(*number)));
    let mut obsolete: Vec<_> = temp_files.iter().map(|name| directory.temp_path(*name)).collect();
    for (name, class) in classify_files(directory, manifest, files) {
        let path = directory.path(name);
        match class? {
            UnlistedFile::Obsolete => obsolete.push(path),
            UnlistedFile::Foreign => {
                tracing::warn!(path = %path.display(), "kept a file that the manifest does not name")
            }
            UnlistedFile::NewerThanManifest => return Err(create_outdated_error(directory, name)),
        }
    }
    // A process that was killed may have left the manifest's name unsynced.
    directory.sync()?;
    obsolete.iter().for_each(|path| directory.discard_file(path));
    Ok(next_file_number)
}

/// Fails if `manifest` is an outdated copy. It changes nothing, and a writer may be running.
pub(crate) fn check_manifest_is_current(directory: &Directory, manifest: &Manifest) -> Result<()> {
    let mut files = directory.list_files()?.files;
    files.retain(|name| !matches!(name, FileName::Blob(_)));
    let mut unlisted = classify_files(directory, manifest, files);
    match unlisted.find(|(_, class)| matches!(class, Ok(UnlistedFile::NewerThanManifest))) {
        // A writer updates the manifest before it writes such a file.
        Some((name, _)) if read_manifest(directory)?.manifest == *manifest => {
            Err(create_outdated_error(directory, name))
        }
        _ => Ok(()),
    }
}

fn create_outdated_error(directory: &Directory, newer_file: FileName) -> Error {
    let reason = format!("it is older than {}", directory.path(newer_file).display());
    Error::corrupt(&directory.path(FileName::Manifest), 0, reason)
}

fn classify_files(
    directory: &Directory,
    manifest: &Manifest,
    files: Vec<FileName>,
) -> impl Iterator<Item = (FileName, Result<UnlistedFile>)> {
    let listed: HashSet<u64> = manifest.file_numbers().collect();
    files.into_iter().filter_map(move |name| {
        let number = name.number().filter(|number| !listed.contains(number))?;
        Some((name, classify_file(directory, manifest, name, number)))
    })
}

fn classify_file(
    directory: &Directory,
    manifest: &Manifest,
    name: FileName,
    number: u64,
) -> Result<UnlistedFile> {
    let (path, identity) = (directory.path(name), manifest.identity.get_file_identity(number));
    Ok(match name {
        FileName::Table(_) => match Table::open(&directory.pool, &path, Some(identity)) {
            Ok(table) if table.recovery_metadata().recency < manifest.next_file => {
                UnlistedFile::Obsolete
            }
            Ok(_) => UnlistedFile::NewerThanManifest,
            Err(_) => UnlistedFile::Foreign,
        },
        FileName::Blob(_) => {
            let file = directory.open_immutable(name, Access::Random);
            match file.and_then(|file| BlobReader::new(file).read_identity()) {
                Ok(found) if found == identity => UnlistedFile::Obsolete,
                _ => UnlistedFile::Foreign,
            }
        }
        FileName::RangeTombstones(_) => {
            match RangeTombstones::read_file(directory, number, Some(identity)) {
                Ok(file) if file.ranges.max_stamp() < manifest.next_file => UnlistedFile::Obsolete,
                Ok(_) => UnlistedFile::NewerThanManifest,
                Err(_) => UnlistedFile::Foreign,
            }
        }
        FileName::Log(_) => {
            let (bytes, mut has_batches) = (directory.read_file(name)?, false);
            let replayed = wal::replay_log(&bytes, &path, identity, |_, _| {
                has_batches = true;
                Ok(())
            });
            match replayed {
                _ if has_batches && number >= manifest.next_file => UnlistedFile::NewerThanManifest,
                Err(_) if bytes.len() > wal::FIRST_RECORD_OFFSET => {
                    // A retired log need not have been synced, so only its header can be trusted.
                    let is_own = wal::read_identity(&bytes, &path) == Some(identity);
                    let is_retired = is_own && number < manifest.next_file;
                    if is_retired { UnlistedFile::Obsolete } else { UnlistedFile::Foreign }
                }
                _ => UnlistedFile::Obsolete,
            }
        }
        _ => UnlistedFile::Obsolete,
    })
}
