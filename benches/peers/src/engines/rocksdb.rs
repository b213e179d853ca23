//! RocksDB, tuned for cached point reads or configured by a tuning.

use std::path::Path;

use anyhow::{Context, Result};
use rocksdb::statistics::Ticker;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DataBlockIndexType, IngestExternalFileOptions,
    Options, ReadOptions, SstFileWriter, WaitForCompactOptions, WriteBatch, WriteOptions,
};
use serde::Deserialize;

use super::{
    CACHE_BYTES, End, Engine, EngineConfig, GetCallback, HASH_RATIO, KeyRange, ScanCallback,
    SortedEntries, WriteOp,
};

/// Ribbon is sized by the Bloom filter of equal accuracy. This takes 10 real bits a key.
const RIBBON_BLOOM_EQUIVALENT_BITS: f64 = 14.6;
const FAMILY: &str = rocksdb::DEFAULT_COLUMN_FAMILY_NAME;

const INGESTED_FILE_BYTES: u64 = 64 << 20;

/// Changes to RocksDB's defaults. Compression is always off.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RocksdbSettings {
    /// RocksDB option strings, or names of shared ones, applied in order.
    pub options: Vec<String>,
    /// The size of one HyperClockCache for blocks and blobs.
    cache_bytes: Option<usize>,
    #[serde(default)]
    async_io: bool,
    /// Pops with `SingleDelete`, which disappears together with its put.
    #[serde(default)]
    single_delete: bool,
    /// Uses optimistic transactions, instead of locks.
    #[serde(default)]
    pub is_optimistic: bool,
    /// Filters hold key prefixes of this length.
    prefix_bytes: Option<u32>,
    /// Scans a range with one seek for each prefix in it, so that the filters apply to each.
    #[serde(default)]
    pub splits_ranges: bool,
}

impl RocksdbSettings {
    pub fn create_options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_compression_type(DBCompressionType::None);
        if let Some(bytes) = self.cache_bytes {
            let cache = Cache::new_hyper_clock_cache(bytes, 0);
            let mut table = BlockBasedOptions::default();
            table.set_block_cache(&cache);
            options.set_block_based_table_factory(&table);
            options.set_blob_cache(&cache);
        }
        let prefix_option =
            self.prefix_bytes.map(|bytes| format!("prefix_extractor=fixed:{bytes}"));
        for text in self.options.iter().chain(&prefix_option) {
            options = options.get_options_from_string(text).with_context(|| text.clone())?;
        }
        Ok(options)
    }
}

/// The options of the cases without tunings. The Ribbon variant is the one for reads from the disk,
/// so it also aligns its blocks to pages, which costs space.
pub fn create_general_options(config: EngineConfig, ribbon: bool) -> Result<Options> {
    let mut table = BlockBasedOptions::default();
    table.set_block_cache(&Cache::new_hyper_clock_cache(CACHE_BYTES as usize, 0));
    table.set_data_block_index_type(DataBlockIndexType::BinaryAndHash);
    table.set_data_block_hash_ratio(1.0 / f64::from(HASH_RATIO));
    if ribbon {
        table.set_ribbon_filter(RIBBON_BLOOM_EQUIVALENT_BITS);
    } else {
        table.set_bloom_filter(10.0, false);
    }
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_memtable_whole_key_filtering(true);
    options.set_compression_type(match config.lz4 {
        true => DBCompressionType::Lz4,
        false => DBCompressionType::None,
    });
    if ribbon {
        options =
            options.get_options_from_string("block_based_table_factory={block_align=true}")?;
    }
    if config.collects_statistics {
        options.enable_statistics();
    }
    Ok(options)
}

pub struct Rocks {
    db: DB,
    options: Options,
    read: ReadOptions,
    write: WriteOptions,
    settings: Option<&'static RocksdbSettings>,
}

impl Rocks {
    pub fn open(dir: &Path, config: EngineConfig, ribbon: bool) -> Result<Self> {
        Self::open_with_options(dir, create_general_options(config, ribbon)?, None)
    }

    pub fn open_tuned(dir: &Path, settings: &'static RocksdbSettings) -> Result<Self> {
        Self::open_with_options(dir, settings.create_options()?, Some(settings))
    }

    fn open_with_options(
        dir: &Path,
        options: Options,
        settings: Option<&'static RocksdbSettings>,
    ) -> Result<Self> {
        let mut read = ReadOptions::default();
        read.set_async_io(settings.is_some_and(|settings| settings.async_io));
        let db = DB::open_cf_with_opts(&options, dir, [(FAMILY, options.clone())])?;
        Ok(Self { db, options, read, write: WriteOptions::default(), settings })
    }
}

impl Engine for Rocks {
    fn write(&self, writes: &[WriteOp]) -> Result<()> {
        let mut batch = WriteBatch::default();
        for &(key, value) in writes {
            match value {
                Some(value) => batch.put(key, value),
                None => batch.delete(key),
            }
        }
        Ok(self.db.write_opt(batch, &self.write)?)
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.db.put_opt(key, value, &self.write)?)
    }

    fn ingest_sorted(&self, entries: SortedEntries) -> Result<()> {
        let (mut entries, mut paths) = (entries.peekable(), Vec::new());
        while entries.peek().is_some() {
            let path = self.db.path().join(format!("{}.ingested", paths.len()));
            let mut writer = SstFileWriter::create(&self.options);
            writer.open(&path)?;
            while writer.file_size() < INGESTED_FILE_BYTES
                && let Some((key, value)) = entries.next()
            {
                writer.put(key, value)?;
            }
            writer.finish()?;
            paths.push(path);
        }
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        Ok(self.db.ingest_external_file_opts(&options, paths)?)
    }

    fn pop(&self, end: End, on_result: GetCallback) -> Result<()> {
        let mut entries = self.db.raw_iterator();
        match end {
            End::First => entries.seek_to_first(),
            End::Last => entries.seek_to_last(),
        }
        entries.status()?;
        let (key, value) = entries.item().context("the store is empty")?;
        on_result(key, Some(value));
        let mut batch = WriteBatch::default();
        if self.settings.is_some_and(|settings| settings.single_delete) {
            batch.single_delete(key)
        } else {
            batch.delete(key)
        }
        Ok(self.db.write_opt(batch, &self.write)?)
    }

    fn get_each(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        for key in keys {
            on_result(key, self.db.get_pinned_opt(key, &self.read)?.as_deref());
        }
        Ok(())
    }

    fn multi_get(&self, keys: &[&[u8]], on_result: GetCallback) -> Result<()> {
        let family = self.db.cf_handle(FAMILY).context("no default column family")?;
        let values = self.db.batched_multi_get_cf_opt(family, keys, false, &self.read);
        for (key, value) in keys.iter().zip(values) {
            on_result(key, value?.as_deref());
        }
        Ok(())
    }

    fn scan_each(&self, starts: &[&[u8]], limit: usize, visit: ScanCallback) -> Result<()> {
        let mut entries = self.db.raw_iterator();
        for start in starts {
            for position in 0..limit {
                if position == 0 {
                    entries.seek(start)
                } else {
                    entries.next()
                }
                let Some((key, value)) = entries.item() else { break };
                visit(position, key, value);
            }
            entries.status()?;
        }
        Ok(())
    }

    /// A range within one prefix is checked against the filters. Any other takes a total-order
    /// seek, unless the settings split it.
    fn count_entries(&self, ranges: &[KeyRange]) -> Result<usize> {
        let settings = self.settings.context("count_entries requires a tuning")?;
        let prefix_bytes = settings.prefix_bytes.context("count_entries requires prefix_bytes")?;
        let suffix_mask = (1u128 << (128 - 8 * prefix_bytes)) - 1;
        let [mut prefix_entries, mut all_entries] = [true, false].map(|is_prefix_mode| {
            let mut read = ReadOptions::default();
            read.set_prefix_same_as_start(is_prefix_mode);
            read.set_total_order_seek(!is_prefix_mode);
            self.db.raw_iterator_opt(read)
        });
        let mut entry_count = 0;
        for &KeyRange { mut start, end } in ranges {
            while start < end {
                let prefix_end = (start | suffix_mask) + 1;
                let (entries, seek_end) = match settings.splits_ranges || end <= prefix_end {
                    true => (&mut prefix_entries, end.min(prefix_end)),
                    false => (&mut all_entries, end),
                };
                entries.seek(start.to_be_bytes());
                while entries.key().is_some_and(|key| *key < seek_end.to_be_bytes()[..]) {
                    entry_count += 1;
                    entries.next();
                }
                entries.status()?;
                start = seek_end;
            }
        }
        Ok(entry_count)
    }

    fn flush(&self) -> Result<()> {
        Ok(self.db.flush()?)
    }

    fn compact(&self) -> Result<()> {
        self.db.compact_range::<&[u8], &[u8]>(None, None);
        Ok(())
    }

    fn settle(&self) -> Result<()> {
        Ok(self.db.wait_for_compact(&WaitForCompactOptions::default())?)
    }

    fn wasted_probes(&self) -> Option<u64> {
        let count = |ticker| self.options.get_ticker_count(ticker);
        Some(count(Ticker::BloomFilterFullPositive) - count(Ticker::BloomFilterFullTruePositive))
    }

    fn filter_bytes(&self) -> Option<u64> {
        let properties = self.db.property_value("rocksdb.aggregated-table-properties").ok()??;
        properties.split("; ").find_map(|p| p.strip_prefix("filter block size="))?.parse().ok()
    }
}
