//! The manifest on disk: a snapshot followed by a log of edits.
//!
//! A truncated or corrupt edit looks like one that a power loss has torn. To tell them apart, the
//! name of an empty marker file holds the number of edits that are known to be durable.

use serde::{Deserialize, Serialize};

use super::edit::EditOperation;
use super::manifest::Manifest;
use crate::base::error::{Error, IoContext, Result};
use crate::fs::directory::Directory;
use crate::fs::document::{
    DocumentPosition, DocumentReader, DocumentTail, DocumentWriter, read_tail,
};
use crate::fs::file_name::FileName;

const FORMAT_VERSION: u32 = 2;
/// The edits are folded into a new snapshot once they exceed both this size and the old snapshot's,
/// so the amortized cost of a commit is proportional to its edit.
const MIN_EDIT_LOG_BYTES: usize = 32 << 10;

#[derive(Serialize, Deserialize)]
struct EditRecord<Operations> {
    /// The identity of the store.
    store: u64,
    /// [`Manifest::edit_count`] after the edit.
    edit_count: u64,
    next_file: u64,
    operations: Operations,
}

/// A manifest with all its edits applied.
pub(crate) struct LoadedManifest {
    pub manifest: Manifest,
    /// Whether the file is a single snapshot of the current format version, with no marker.
    pub is_compact: bool,
    pub needs_upgrade: bool,
    position: DocumentPosition,
}

fn list_commit_markers(directory: &Directory) -> Result<Vec<u64>> {
    let get_edit_count = |name| if let FileName::CommitMarker(n) = name { Some(n) } else { None };
    Ok(directory.list_files()?.files.into_iter().filter_map(get_edit_count).collect())
}

pub(crate) fn read_manifest(directory: &Directory) -> Result<LoadedManifest> {
    // Listed first, so that a running writer cannot put the marker ahead of what is read.
    let durable_edit_count = list_commit_markers(directory)?.into_iter().max();
    let (mut manifest, mut reader) =
        DocumentReader::open::<Manifest>(directory, FileName::Manifest, FORMAT_VERSION)?;
    let is_compact =
        reader.version == FORMAT_VERSION && reader.is_at_end() && durable_edit_count.is_none();
    let needs_upgrade = reader.version < FORMAT_VERSION;
    if needs_upgrade {
        manifest.assign_run_ids();
    }
    let position = apply_edits(&mut manifest, &mut reader)?;
    if let Some(expected) = durable_edit_count.filter(|&count| count > manifest.edit_count) {
        let reason = format!("expected at least {expected} edits, found {}", manifest.edit_count);
        return Err(reader.create_error(reason));
    }
    Ok(LoadedManifest { manifest, is_compact, needs_upgrade, position })
}

/// Applies the edits that `reader` has left, and returns the position after the last.
fn apply_edits(manifest: &mut Manifest, reader: &mut DocumentReader) -> Result<DocumentPosition> {
    let mut position = reader.get_position();
    // Stale disk blocks in a torn end can hold edits of an earlier manifest or of another store.
    while let Some(edit) = reader.read_record::<EditRecord<Vec<EditOperation>>>()?
        && edit.store == manifest.identity.store
        && Some(edit.edit_count) == manifest.edit_count.checked_add(1)
    {
        (manifest.edit_count, manifest.next_file) = (edit.edit_count, edit.next_file);
        for operation in &edit.operations {
            manifest.apply_operation(operation).map_err(|reason| reader.create_error(reason))?;
        }
        position = reader.get_position();
    }
    manifest.validate_invariants().map_err(|reason| reader.create_error(reason))?;
    Ok(position)
}

impl LoadedManifest {
    /// Returns the current manifest, or `None` if the file has not changed. Unless it has been
    /// replaced, only the new edits are read.
    pub fn read_update(&self, directory: &Directory) -> Result<Option<Self>> {
        if let Some(mut reader) =
            DocumentReader::resume(directory, FileName::Manifest, &self.position)?
        {
            if reader.is_at_end() {
                return Ok(None);
            }
            let mut manifest = self.manifest.clone();
            let position = apply_edits(&mut manifest, &mut reader)?;
            // Otherwise only the commit marker can tell a torn edit from a corrupt one.
            if reader.is_at_end() {
                return Ok(Some(Self { manifest, is_compact: false, position, ..*self }));
            }
        }
        read_manifest(directory).map(Some)
    }
}

/// Atomically and durably replaces the manifest with a snapshot.
pub(crate) fn write_snapshot(directory: &Directory, manifest: &Manifest) -> Result<DocumentWriter> {
    let writer = DocumentWriter::create(directory, FileName::Manifest, FORMAT_VERSION, manifest)?;
    directory.sync().map(|()| writer)
}

/// Whether a write of the manifest that failed with `error` is known to have had no effect, and may
/// succeed later.
pub(crate) fn is_edit_discarded(error: &Error) -> bool {
    error.is_resource_exhaustion() && !matches!(error, Error::Io { action: "rename", .. })
}

/// Persists the edits of one opening. After an error it must not be used again, unless
/// [`is_edit_discarded`] holds for it.
pub(crate) struct ManifestWriter {
    /// The last bytes of the file when the store was opened. `None` after a partial append.
    initial_tail: Option<DocumentTail>,
    /// `None` until the first snapshot, since an existing file cannot be opened for appending.
    document: Option<DocumentWriter>,
    /// The edit count in the marker's name.
    marker: Option<u64>,
}

impl ManifestWriter {
    pub fn open(directory: &Directory) -> Result<Self> {
        let initial_tail = Some(read_tail(directory, FileName::Manifest)?);
        Ok(Self { initial_tail, document: None, marker: None })
    }

    /// Fails if the file is not the one that this writer opened or wrote, as after a backup has been
    /// restored into the directory.
    fn replace_snapshot(&mut self, directory: &Directory, manifest: &Manifest) -> Result<()> {
        let expected = self.document.as_ref().map(|document| document.tail).or(self.initial_tail);
        if let Some(expected) = expected
            && read_tail(directory, FileName::Manifest)? != expected
        {
            let error = std::io::Error::other("another program has replaced the file");
            return Err(error).with_io_context("write", &directory.path(FileName::Manifest));
        }
        write_snapshot(directory, manifest).map(|document| self.document = Some(document))
    }

    /// Makes `operations` durable. `manifest` has them applied already.
    pub fn write_edit(
        &mut self,
        directory: &Directory,
        manifest: &Manifest,
        operations: &[EditOperation],
    ) -> Result<()> {
        let Manifest { edit_count, next_file, .. } = *manifest;
        let has_room = |document: &&mut DocumentWriter| {
            document.appended_bytes < document.initial_bytes.max(MIN_EDIT_LOG_BYTES)
        };
        let Some(document) = self.document.as_mut().filter(has_room) else {
            return self.replace_snapshot(directory, manifest);
        };
        let store = manifest.identity.store;
        if let Err(error) =
            document.append_record(&EditRecord { store, edit_count, next_file, operations })
        {
            // Nothing can follow a partial record, so the next edit writes a snapshot.
            (self.document, self.initial_tail) = (None, None);
            return Err(error);
        }

        let name = FileName::CommitMarker(edit_count);
        let marked = match self.marker.take() {
            Some(old) => directory.rename_file(&directory.path(FileName::CommitMarker(old)), name),
            None => directory.create_marker(name),
        };
        match marked {
            // The edit is durable, and an older marker is still true.
            Err(error) if error.is_resource_exhaustion() => Ok(()),
            marked => {
                self.marker = Some(edit_count);
                marked.and_then(|()| directory.sync())
            }
        }
    }

    /// Replaces a manifest that an earlier opening left with edits, or in an older format.
    pub fn rewrite(&mut self, directory: &Directory, manifest: &Manifest) -> Result<()> {
        self.replace_snapshot(directory, manifest)?;
        for edit_count in list_commit_markers(directory)? {
            directory.discard_file(&directory.path(FileName::CommitMarker(edit_count)));
        }
        Ok(())
    }

    /// Leaves a single snapshot and no marker.
    pub fn close(mut self, directory: &Directory, manifest: &Manifest) -> Result<()> {
        if self.marker.is_some() { self.rewrite(directory, manifest) } else { Ok(()) }
    }
}
