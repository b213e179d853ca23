//! Write amplification and peak heap of a large ingestion.

use serde::Serialize;
use tamis::{Compression, Options};

use super::monitor::poll_maximum;
use super::{check_range, generate_sorted_keys};
use crate::Result;
use crate::store::StoreFixture;
use crate::workload::Key;

const MAX_INGEST_BYTES: u64 = 1 << 40;
const MAX_KEY_COUNT: u64 = 100_000_000;
const VALUE: &[u8] = &[7; 100];
const ENTRY_BYTES: u64 = (size_of::<Key>() + VALUE.len()) as u64;
const LONG_KEY_BYTES: usize = 1 << 10;

/// The bytes written for an ingestion between two stored keys.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct IngestWrites {
    /// Total size of the ingested keys and values.
    pub ingested_bytes: u64,
    /// Bytes written to tables and filter files until the store has settled.
    pub bytes_written: u64,
    /// `bytes_written / ingested_bytes`.
    pub write_amplification: f64,
}

/// The memory used by an ingestion of long, compressible keys.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct IngestHeap {
    /// Number of ingested 1 KiB keys.
    pub key_count: u64,
    /// Total size of the resulting tables.
    pub table_bytes: u64,
    /// Maximum heap growth over the empty store, sampled every millisecond.
    pub peak_heap_bytes: u64,
}

/// Flushes the minimum and maximum key, then ingests `ingest_bytes` of entries between them.
///
/// # Errors
/// If `ingest_bytes` is 0 or above 1 TiB, or the store fails.
pub fn measure_ingest_writes(ingest_bytes: u64) -> Result<IngestWrites> {
    check_range("ingest_bytes", ingest_bytes, MAX_INGEST_BYTES)?;
    let db = StoreFixture::empty(Options::default())?;
    db.put(u128::MIN.to_be_bytes(), VALUE)?;
    db.put(u128::MAX.to_be_bytes(), VALUE)?;
    db.flush()?;
    db.settle()?;

    let (written_before, key_count) =
        (db.stats().bytes_written, ingest_bytes.div_ceil(ENTRY_BYTES));
    db.ingest(generate_sorted_keys(key_count).map(|key| (key, VALUE)))?;
    db.settle()?;
    let bytes_written = db.stats().bytes_written - written_before;
    let ingested_bytes = key_count * ENTRY_BYTES;
    let write_amplification = bytes_written as f64 / ingested_bytes as f64;
    Ok(IngestWrites { ingested_bytes, bytes_written, write_amplification })
}

/// Ingests `key_count` 1 KiB keys with LZ4. `heap_bytes` returns the process's live heap size.
///
/// # Errors
/// If `key_count` is not in `1..=100_000_000`, or the store fails.
pub fn measure_ingest_heap(key_count: u64, heap_bytes: fn() -> usize) -> Result<IngestHeap> {
    check_range("key_count", key_count, MAX_KEY_COUNT)?;
    let db = StoreFixture::empty(Options::default().compression(Compression::Lz4))?;
    // The zero padding is a suffix, so that LZ4 removes it and prefix compression cannot.
    let entries = (0..key_count).map(|index| {
        let mut key = [0; LONG_KEY_BYTES];
        key[..size_of::<u64>()].copy_from_slice(&index.to_be_bytes());
        (key, [])
    });
    let heap_before = heap_bytes();
    let run_ingest = || Ok(db.ingest(entries).and_then(|()| db.settle())?);
    let peak_heap_bytes =
        poll_maximum(|| Ok(heap_bytes()), run_ingest)?.saturating_sub(heap_before);
    Ok(IngestHeap {
        key_count,
        table_bytes: db.stats().table_bytes,
        peak_heap_bytes: peak_heap_bytes as u64,
    })
}
