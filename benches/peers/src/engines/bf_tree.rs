//! Bf-Tree. Its recovery from a log is unfinished, so it runs without one, and `flush` takes a
//! snapshot. An open tree modifies the snapshot that it was opened from, so it gets a copy.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use bf_tree::{BfTree, Config, LeafInsertResult, LeafReadResult, ScanReturnField};

use super::{CACHE_BYTES, Engine, GetCallback, ScanCallback, WriteOp};

const SNAPSHOT_FILE: &str = "snapshot";
const PAGES_FILE: &str = "pages";
/// Larger than Bf-Tree's largest record.
const BUFFER_BYTES: usize = 4 << 10;

pub struct SnapshottedBfTree {
    tree: BfTree,
    dir: PathBuf,
}

impl SnapshottedBfTree {
    pub fn open(dir: &Path) -> Result<Self> {
        let (snapshot_path, pages_path) = (dir.join(SNAPSHOT_FILE), dir.join(PAGES_FILE));
        let tree = if snapshot_path.exists() {
            fs::copy(snapshot_path, &pages_path)?;
            BfTree::new_from_cpr_snapshot(pages_path, false, None, None, None)
        } else {
            // The cache holds all the data, so every page that is read stays in it.
            let mut config = Config::new(pages_path, CACHE_BYTES as usize);
            config.use_snapshot(true).read_record_cache(false);
            config.read_promotion_rate(100).scan_promotion_rate(100);
            BfTree::with_config(config, None)
        };
        Ok(Self { tree: tree.map_err(|error| anyhow!("{error:?}"))?, dir: dir.into() })
    }
}

impl Drop for SnapshottedBfTree {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(self.dir.join(PAGES_FILE)) {
            eprintln!("removing Bf-Tree's {PAGES_FILE:?} failed: {error}");
        }
    }
}

impl Engine for SnapshottedBfTree {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        for &(key, value) in writes {
            match value.map(|value| self.tree.insert(key, value)) {
                Some(LeafInsertResult::Success) => {}
                Some(LeafInsertResult::InvalidKV(message)) => bail!(message),
                None => self.tree.delete(key),
            }
        }
        Ok(())
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        let mut buffer = [0; BUFFER_BYTES];
        for key in keys {
            match self.tree.read(key, &mut buffer) {
                LeafReadResult::Found(length) => on_result(key, Some(&buffer[..length as usize])),
                LeafReadResult::NotFound | LeafReadResult::Deleted => on_result(key, None),
                LeafReadResult::InvalidKey => bail!("invalid key {key:?}"),
            }
        }
        Ok(())
    }

    fn scan_each(&self, starts: &[&[u8]], limit: usize, visit: ScanCallback) -> Result<()> {
        let mut buffer = [0; BUFFER_BYTES];
        for start in starts {
            let entries = self.tree.scan_with_count(start, limit, ScanReturnField::KeyAndValue);
            let mut entries = entries.map_err(|error| anyhow!("{error:?}"))?;
            for position in 0..limit {
                let Some((key_bytes, value_bytes)) = entries.next(&mut buffer) else { break };
                visit(position, &buffer[..key_bytes], &buffer[key_bytes..][..value_bytes]);
            }
        }
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.tree.cpr_snapshot(self.dir.join(SNAPSHOT_FILE));
        Ok(())
    }
}
