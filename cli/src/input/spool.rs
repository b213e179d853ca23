//! Buffers parsed records, so that `load` writes nothing until the whole input is valid.
//!
//! A record is a little-endian `u16` key length, a `u32` value length, the key and the value.
//! Records fill a chunk in memory. A full chunk goes to an anonymous temporary file, after its
//! `u64` length.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Record;

/// Fits in the CPU cache. An input below this size needs no file.
const CHUNK_BYTES: usize = 256 << 10;
/// The value length of a `Record::Keyspace`, whose name takes the place of the key.
const KEYSPACE_TAG: u32 = u32::MAX;
/// The value length of a `Record::Expiry`, whose `u64` takes the place of the key.
const EXPIRY_TAG: u32 = u32::MAX - 1;
/// The value length of a `Record::Settings`, whose text takes the place of the key.
const SETTINGS_TAG: u32 = u32::MAX - 2;

/// A first-in, first-out buffer of records with bounded memory.
pub struct RecordSpool {
    directory: PathBuf,
    file: Option<File>,
    spilled_chunk_count: u64,
    chunk: Vec<u8>,
}

impl RecordSpool {
    /// Creates a spool in the nearest existing directory of `store_path`. That file system must
    /// hold the data anyway, whereas the system's temporary directory may be in memory.
    pub fn new(store_path: &Path) -> Self {
        let directory = store_path.ancestors().find(|path| path.is_dir()).unwrap_or(Path::new("."));
        Self { directory: directory.into(), file: None, spilled_chunk_count: 0, chunk: Vec::new() }
    }

    /// Appends `record`.
    #[inline]
    pub fn push(&mut self, record: Record) -> Result<()> {
        let (key, value, value_length) = match record {
            Record::Entry { key, value } => (key, value, u32::try_from(value.len())?),
            Record::Keyspace(name) => (name.as_bytes(), &[][..], KEYSPACE_TAG),
            Record::Expiry(millis) => (&millis.to_le_bytes()[..], &[][..], EXPIRY_TAG),
            Record::Settings(text) => (text, &[][..], SETTINGS_TAG),
        };
        let ([k0, k1], [v0, v1, v2, v3]) =
            (u16::try_from(key.len())?.to_le_bytes(), value_length.to_le_bytes());
        let header = [k0, k1, v0, v1, v2, v3];
        self.chunk.try_reserve(header.len() + key.len() + value.len())?;
        self.chunk.extend_from_slice(&header);
        self.chunk.extend_from_slice(key);
        if !value.is_empty() {
            self.chunk.extend_from_slice(value);
        }
        if self.chunk.len() >= CHUNK_BYTES {
            self.spill_chunk().with_context(|| {
                format!("cannot write a temporary file in {}", self.directory.display())
            })?;
        }
        Ok(())
    }

    /// Calls `callback` for every record in order.
    pub fn replay(self, mut callback: impl FnMut(Record) -> Result<()>) -> Result<()> {
        if let Some(mut file) = self.file {
            file.rewind()?;
            let (mut length, mut chunk) = ([0; 8], Vec::new());
            for _ in 0..self.spilled_chunk_count {
                file.read_exact(&mut length)?;
                chunk.resize(u64::from_le_bytes(length).try_into()?, 0);
                file.read_exact(&mut chunk)?;
                replay_chunk(&chunk, &mut callback)?;
            }
        }
        replay_chunk(&self.chunk, &mut callback)
    }

    #[cold]
    fn spill_chunk(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile_in(&self.directory)?),
        };
        file.write_all(&(self.chunk.len() as u64).to_le_bytes())?;
        file.write_all(&self.chunk)?;
        self.spilled_chunk_count += 1;
        self.chunk.clear();
        Ok(())
    }
}

fn replay_chunk(mut chunk: &[u8], callback: &mut impl FnMut(Record) -> Result<()>) -> Result<()> {
    while let [k0, k1, v0, v1, v2, v3, ref rest @ ..] = *chunk {
        chunk = rest;
        let mut take_bytes = |length| chunk.split_off(..length).context("truncated spool record");
        let key = take_bytes(usize::from(u16::from_le_bytes([k0, k1])))?;
        callback(match u32::from_le_bytes([v0, v1, v2, v3]) {
            KEYSPACE_TAG => Record::Keyspace(str::from_utf8(key)?),
            EXPIRY_TAG => Record::Expiry(u64::from_le_bytes(key.try_into()?)),
            SETTINGS_TAG => Record::Settings(key),
            length => Record::Entry { key, value: take_bytes(length as usize)? },
        })?;
    }
    Ok(())
}
