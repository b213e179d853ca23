//! The state of a simulated disk, and the effect of a power loss on its unsynced part.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{ErrorKind, Result};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rand::prelude::*;

/// Smaller than a real sector, so that short writes also span several sectors.
const SECTOR_BYTES: usize = 32;

/// The effect of a power loss on unsynced data or directory entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CrashOutcome {
    /// All unsynced changes persist.
    Kept,
    /// No unsynced change persists.
    Dropped,
    /// A random subset of directory changes persists. Unsynced file data is truncated or corrupted.
    Randomized,
}

impl CrashOutcome {
    /// All variants.
    pub const ALL: [Self; 3] = [Self::Kept, Self::Dropped, Self::Randomized];
}

#[derive(Debug, Clone, Default)]
pub(super) struct File {
    pub bytes: Arc<Vec<u8>>,
    pub synced_bytes: usize,
    /// Byte ranges whose sync failed. They remain readable, but no later sync persists them.
    pub failed_sync_ranges: Vec<Range<usize>>,
    /// The length up to which zeros follow `bytes`, now and as of the last sync.
    pub reserved_bytes: usize,
    pub synced_reserved_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Node {
    File(usize),
    Directory,
}

/// Directory entry updates that persist atomically.
type DirectoryChange = Vec<(String, Option<Node>)>;

#[derive(Debug, Clone, Default)]
struct Directory {
    names: BTreeMap<String, Node>,
    synced_names: BTreeMap<String, Node>,
    unsynced: Vec<DirectoryChange>,
}

/// A snapshot of a disk's synced and unsynced state. Clones share file contents.
#[derive(Debug, Clone)]
pub struct Image {
    pub(super) files: Vec<File>,
    directories: BTreeMap<PathBuf, Directory>,
}

impl Default for Image {
    fn default() -> Self {
        Self { files: Vec::new(), directories: [("/".into(), Directory::default())].into() }
    }
}

impl Image {
    /// Returns the image after a power loss, given the outcomes for file `data` and entry `names`.
    pub fn after_power_loss(
        &self,
        data: CrashOutcome,
        names: CrashOutcome,
        rng: &mut impl RngExt,
    ) -> Self {
        let mut recovered = Self { files: Vec::new(), directories: BTreeMap::new() };
        let mut renumbered = BTreeMap::new();
        let mut reachable = vec![PathBuf::from("/")];
        while let Some(path) = reachable.pop() {
            let mut directory = self.directories[&path].after_power_loss(names, rng);
            for (name, node) in &mut directory.names {
                match node {
                    Node::Directory => reachable.push(path.join(name)),
                    Node::File(inode) => {
                        *inode = *renumbered.entry(*inode).or_insert_with(|| {
                            recovered.files.push(self.files[*inode].after_power_loss(data, rng));
                            recovered.files.len() - 1
                        });
                    }
                }
            }
            directory.synced_names = directory.names.clone();
            recovered.directories.insert(path, directory);
        }
        recovered
    }

    /// Returns the files in `dir` by name, or an empty map if `dir` does not exist.
    pub fn read_files(&self, dir: impl AsRef<Path>) -> BTreeMap<String, Vec<u8>> {
        let names = self.directories.get(dir.as_ref()).into_iter().flat_map(|dir| &dir.names);
        let file = |(name, node): (&String, &Node)| match node {
            Node::File(inode) => Some((name.clone(), self.files[*inode].read_contents())),
            Node::Directory => None,
        };
        names.filter_map(file).collect()
    }

    /// Creates an image with `files`, all synced, in `dir`, which must be a child of the root.
    pub fn from_files(dir: &str, files: &BTreeMap<String, Vec<u8>>) -> Self {
        let mut image = Self::default();
        let mut directory = Directory::default();
        for (name, bytes) in files {
            directory.names.insert(name.clone(), Node::File(image.files.len()));
            let (bytes, synced_bytes) = (Arc::new(bytes.clone()), bytes.len());
            image.files.push(File { bytes, synced_bytes, ..File::default() });
        }
        let names = [(dir.trim_start_matches('/').to_owned(), Node::Directory)].into();
        let root = Directory { names, ..Directory::default() };
        image.directories = [("/".into(), root), (dir.into(), directory)].into();
        image.directories.values_mut().for_each(Directory::sync);
        image
    }

    /// The total length of the files that have a name.
    pub fn sum_file_bytes(&self) -> usize {
        let nodes = self.directories.values().flat_map(|directory| directory.names.values());
        nodes
            .map(|node| if let Node::File(inode) = node { self.files[*inode].len() } else { 0 })
            .sum()
    }

    pub(super) fn list(&mut self, dir: &Path) -> Result<Vec<String>> {
        Ok(self.get_directory(dir)?.names.keys().cloned().collect())
    }

    pub(super) fn sync_dir(&mut self, dir: &Path) -> Result<()> {
        self.get_directory(dir).map(Directory::sync)
    }

    pub(super) fn get_inode(&mut self, path: &Path) -> Result<usize> {
        let (directory, name) = self.get_parent(path)?;
        match directory.names.get(&name) {
            Some(Node::File(inode)) => Ok(*inode),
            Some(Node::Directory) => Err(ErrorKind::IsADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    pub(super) fn create(&mut self, path: &Path) -> Result<usize> {
        self.link(path, Node::File(self.files.len()))?;
        self.files.push(File::default());
        Ok(self.files.len() - 1)
    }

    pub(super) fn link(&mut self, path: &Path, node: Node) -> Result<()> {
        let (directory, name) = self.get_parent(path)?;
        if directory.names.contains_key(&name) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        directory.record_change(vec![(name, Some(node))]);
        if node == Node::Directory {
            self.directories.insert(path.to_owned(), Directory::default());
        }
        Ok(())
    }

    /// Unlinks the file at `path`.
    pub fn remove(&mut self, path: &Path) -> Result<()> {
        self.get_inode(path)?;
        self.get_parent(path).map(|(directory, name)| directory.record_change(vec![(name, None)]))
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> Result<()> {
        if from.parent() != to.parent() {
            return Err(ErrorKind::CrossesDevices.into());
        }
        let (file, old_name) = (Node::File(self.get_inode(from)?), self.get_parent(from)?.1);
        let (directory, new_name) = self.get_parent(to)?;
        directory.record_change(vec![(old_name, None), (new_name, Some(file))]);
        Ok(())
    }

    fn get_directory(&mut self, dir: &Path) -> Result<&mut Directory> {
        self.directories.get_mut(dir).ok_or(ErrorKind::NotFound.into())
    }

    fn get_parent(&mut self, path: &Path) -> Result<(&mut Directory, String)> {
        let name = path.file_name().and_then(OsStr::to_str);
        let (parent, name) = path.parent().zip(name).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.get_directory(parent)?, name.to_owned()))
    }
}

impl Directory {
    fn record_change(&mut self, change: DirectoryChange) {
        apply_change(&mut self.names, &change);
        self.unsynced.push(change);
    }

    fn sync(&mut self) {
        self.synced_names = self.names.clone();
        self.unsynced.clear();
    }

    fn after_power_loss(&self, outcome: CrashOutcome, rng: &mut impl RngExt) -> Self {
        let mut names = self.synced_names.clone();
        for change in &self.unsynced {
            if outcome == CrashOutcome::Kept || outcome == CrashOutcome::Randomized && rng.random()
            {
                apply_change(&mut names, change);
            }
        }
        Self { names, ..Self::default() }
    }
}

fn apply_change(names: &mut BTreeMap<String, Node>, change: &DirectoryChange) {
    for (name, node) in change {
        match node {
            Some(node) => names.insert(name.clone(), *node),
            None => names.remove(name),
        };
    }
}

impl File {
    pub fn len(&self) -> usize {
        self.bytes.len().max(self.reserved_bytes)
    }

    /// Takes effect durably at once.
    pub fn truncate(&mut self, len: usize) {
        Arc::make_mut(&mut self.bytes).truncate(len);
        for end in
            [&mut self.synced_bytes, &mut self.reserved_bytes, &mut self.synced_reserved_bytes]
        {
            *end = len.min(*end);
        }
        self.failed_sync_ranges
            .iter_mut()
            .for_each(|range| *range = range.start.min(len)..range.end.min(len));
    }

    pub fn read_contents(&self) -> Vec<u8> {
        let mut bytes = self.bytes.to_vec();
        bytes.resize(self.len(), 0);
        bytes
    }

    fn after_power_loss(&self, outcome: CrashOutcome, rng: &mut impl RngExt) -> Self {
        let mut bytes = self.bytes.clone();
        for range in &self.failed_sync_ranges {
            Arc::make_mut(&mut bytes)[range.clone()].fill(0);
        }
        if self.synced_bytes < bytes.len() {
            match outcome {
                CrashOutcome::Kept => {}
                CrashOutcome::Dropped => Arc::make_mut(&mut bytes).truncate(self.synced_bytes),
                CrashOutcome::Randomized => {
                    corrupt_unsynced_bytes(Arc::make_mut(&mut bytes), self.synced_bytes, rng)
                }
            }
        }
        let reserved_bytes = if outcome == CrashOutcome::Dropped {
            self.synced_reserved_bytes
        } else {
            self.reserved_bytes
        };
        Self {
            synced_bytes: bytes.len(),
            bytes,
            failed_sync_ranges: Vec::new(),
            reserved_bytes,
            synced_reserved_bytes: reserved_bytes,
        }
    }
}

fn corrupt_unsynced_bytes(bytes: &mut Vec<u8>, start: usize, rng: &mut impl RngExt) {
    let offset = rng.random_range(start..bytes.len());
    match rng.random_range(0..3) {
        0 => bytes.truncate(offset),
        1 => bytes[offset] ^= 1 << rng.random_range(0..8),
        _ => {
            for sector in bytes[start..].chunks_mut(SECTOR_BYTES) {
                match rng.random_range(0..6) {
                    0 => sector.fill(0),
                    1 => rng.fill(sector),
                    _ => {}
                }
            }
        }
    }
}
