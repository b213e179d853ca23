use std::assert_matches;
use std::io::{Seek, SeekFrom, Write};
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::Deref;
use std::sync::Arc;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;
use xxhash_rust::xxh3::xxh3_64;

use super::block::{self, CHECKSUM_BYTES};
use super::properties::TARGET_RANGE_KEYS;
use super::*;
use crate::base::compression::Compression;
use crate::base::cursor::{Cursor, Direction};
use crate::base::entry::Entry;
use crate::base::error::{Error, Result};
use crate::base::limits::MAX_KEY_BYTES;
use crate::base::options::{Options, ReadMode};
use crate::base::testing::{
    Model, OwnedEntry, collect_entries, edge_case_key, seeded_config, to_entry, to_lookup_result,
    to_owned_entry,
};
use crate::fs::OsFileSystem;
use crate::fs::chunked_writer::MAX_FILE_BYTES;
use crate::fs::file_pool::FilePool;
use crate::fs::immutable_file::PAGE_BYTES;

const IDENTITY: u64 = 7;
const COMPRESSIONS: [Compression; 2] = [Compression::None, Compression::Lz4];

const READ_MODES: [ReadMode; 2] = [ReadMode::Mmap, ReadMode::Pread];
const DETAILS: [IndexDetail; 3] = [IndexDetail::Top, IndexDetail::Pages, IndexDetail::Blocks];

/// A table with the directory that holds its file.
struct TableFixture {
    table: Table,
    directory: TempDir,
}

impl Deref for TableFixture {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

impl TableFixture {
    fn read_contents(&self) -> Vec<u8> {
        std::fs::read(self.directory.path().join("t")).unwrap()
    }

    fn list_blocks(&self) -> Vec<Span> {
        let index = self.load_reader(IndexDetail::Blocks).unwrap().index;
        (0..index.span_count()).map(|span_index| index.get_span(span_index)).collect()
    }
}

fn create_writer(dir: &TempDir, compression: Compression) -> TableWriter {
    let metadata = RecoveryMetadata { keyspace_id: 3, keyspace_name: "users".into(), recency: 9 };
    let path = dir.path().join("t");
    TableWriter::create(&OsFileSystem, &path, IDENTITY, compression, &metadata, 1 << 16).unwrap()
}

fn create_pool(mode: ReadMode) -> Arc<FilePool> {
    Arc::new(FilePool::new(Arc::new(OsFileSystem), &Options::default().read_mode(mode)))
}

fn build_table(model: &Model, compression: Compression) -> TableFixture {
    let directory = TempDir::new().unwrap();
    let mut writer = create_writer(&directory, compression);
    for (key, value) in model {
        writer.add(to_entry(key, value)).unwrap();
    }
    let checksum = writer.finish().unwrap();
    let table =
        Table::open(&create_pool(ReadMode::Mmap), &directory.path().join("t"), None).unwrap();
    assert_eq!(table.checksum(), checksum);
    TableFixture { table, directory }
}

fn open_table(contents: &[u8], identity: u64) -> Result<TableFixture> {
    open_table_in_mode(contents, identity, ReadMode::Mmap)
}

fn open_table_in_mode(contents: &[u8], identity: u64, mode: ReadMode) -> Result<TableFixture> {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("t");
    std::fs::write(&path, contents).unwrap();
    Ok(TableFixture { table: Table::open(&create_pool(mode), &path, Some(identity))?, directory })
}

fn create_sequential_model(count: u32, value_bytes: usize) -> Model {
    (0..count).map(|i| (i.to_be_bytes().into(), Some(vec![i as u8; value_bytes]))).collect()
}

fn scan_table(
    table: &Table,
    from: Bound<&[u8]>,
    direction: Direction,
    limit: usize,
) -> Result<Vec<OwnedEntry>> {
    let mut cursor = TableCursor::new(table.reader(), from, direction)?;
    let mut entries = Vec::new();
    while let Some(entry) = cursor.entry().filter(|_| entries.len() < limit) {
        entries.push(to_owned_entry(entry));
        cursor.advance()?;
    }
    Ok(entries)
}

fn assert_matches_model(model: &Model, probe_keys: &[Vec<u8>]) {
    for compression in COMPRESSIONS {
        let contents = build_table(model, compression).read_contents();
        for mode in READ_MODES {
            let table = open_table_in_mode(&contents, IDENTITY, mode).unwrap();
            table.verify().unwrap();
            assert_eq!(table.entry_count(), model.len() as u64);
            assert_eq!(
                table.tombstone_count(),
                model.values().filter(|v| v.is_none()).count() as u64
            );
            assert_eq!(table.first_key(), model.first_key_value().unwrap().0);
            assert_eq!(table.last_key(), model.last_key_value().unwrap().0);
            for detail in
                DETAILS.into_iter().skip(if table.index_sizes().is_some() { 0 } else { 2 })
            {
                table.set_index_detail(detail).unwrap();
                assert_reads_match_model(&table, model, probe_keys);
            }
        }
    }
}

fn assert_reads_match_model(table: &Table, model: &Model, probe_keys: &[Vec<u8>]) {
    let clone_entry = |(key, value): (&Vec<u8>, &Option<Vec<u8>>)| (key.clone(), value.clone());
    let scan_all = |direction| {
        collect_entries(TableCursor::new(table.reader(), Unbounded, direction).unwrap())
    };
    assert!(scan_all(Direction::Forward).into_iter().eq(model.iter().map(clone_entry)));
    assert!(scan_all(Direction::Backward).into_iter().eq(model.iter().rev().map(clone_entry)));
    for key in model.keys().chain(probe_keys) {
        assert_eq!(table.get(key).unwrap(), to_lookup_result(model.get(key)));
        for from in [Included(&key[..]), Excluded(&key[..])] {
            let scan_three = |direction| scan_table(table, from, direction, 3).unwrap().into_iter();
            let expected_forward = model.range::<[u8], _>((from, Unbounded));
            let expected_backward = model.range::<[u8], _>((Unbounded, from)).rev();
            assert!(scan_three(Direction::Forward).eq(expected_forward.take(3).map(clone_entry)));
            assert!(scan_three(Direction::Backward).eq(expected_backward.take(3).map(clone_entry)));
        }
    }
}

#[test]
fn every_index_detail_matches_model_across_index_blocks() {
    for get_value_bytes in [|_| 200, |index| [0, 30, 900, 5000][index as usize % 23 % 4]] {
        let create_entry = |index: u32| {
            ((2 * index).to_be_bytes().to_vec(), Some(vec![index as u8; get_value_bytes(index)]))
        };
        let model: Model = (0..6000).map(create_entry).collect();
        assert!(build_table(&model, Compression::None).reader().index.span_count() > 1);
        let absent_keys = (0..6001_u32).map(|index| (2 * index + 1).to_be_bytes().to_vec());
        assert_matches_model(&model, &absent_keys.collect::<Vec<_>>());
    }
}

#[test]
fn page_index_takes_a_tenth_of_the_block_index_and_its_predicted_size() {
    let table = build_table(&create_sequential_model(100_000, 100), Compression::None);
    let sizes =
        DETAILS.map(|detail| table.set_index_detail(detail).map(|()| table.index_bytes()).unwrap());
    assert_eq!(sizes[..2], table.index_sizes().unwrap()[..2]);
    assert!(sizes[0] < sizes[1] / 20 && sizes[1] < sizes[2] / 10, "{sizes:?}");
}

#[test]
fn corrupt_index_level_fails_verification_and_leaves_the_others_usable() {
    let model = create_sequential_model(3000, 100);
    let original = build_table(&model, Compression::None);
    let index_blocks = original.reader().index.get_extent().range();
    for (offset, corrupt, intact) in [
        (index_blocks.start + 20, IndexDetail::Pages, IndexDetail::Blocks),
        (index_blocks.end + 20, IndexDetail::Blocks, IndexDetail::Pages),
    ] {
        let mut contents = original.read_contents();
        contents[offset] ^= 1;
        let table = open_table(&contents, IDENTITY).unwrap();
        assert_matches!(table.verify(), Err(Error::Corrupt { .. }));
        assert_matches!(table.set_index_detail(corrupt), Err(Error::Corrupt { .. }));
        table.set_index_detail(intact).unwrap();
        assert_reads_match_model(&table, &model, &[]);
        let mut salvaged_count = 0;
        let count_entry = &mut |_: Entry| {
            salvaged_count += 1;
            Ok(())
        };
        assert_eq!(table.salvage(count_entry).unwrap(), []);
        assert_eq!(salvaged_count, model.len());
    }
}

#[test]
fn bit_flip_in_a_page_is_never_read_as_an_absent_key() {
    let model = create_sequential_model(3000, 100);
    let original = build_table(&model, Compression::None);
    let frame_offsets =
        original.list_blocks().into_iter().take(8).flat_map(|b| b.offset..b.offset + 12);
    for (offset, mode) in frame_offsets.flat_map(|offset| READ_MODES.map(|mode| (offset, mode))) {
        let mut contents = original.read_contents();
        contents[offset] ^= 1 << (offset % 3);
        let table = open_table_in_mode(&contents, IDENTITY, mode).unwrap();
        for (key, value) in model.iter().take(50) {
            assert!(
                table.get(key).ok().is_none_or(|actual| actual == to_lookup_result(Some(value)))
            );
        }
        let from = Included(&50_u32.to_be_bytes()[..]);
        assert!(scan_table(&table, from, Direction::Backward, usize::MAX).is_err());
        assert!(scan_table(&table, Unbounded, Direction::Forward, usize::MAX).is_err());
    }
}

fn value_strategy() -> impl Strategy<Value = Option<Vec<u8>>> {
    let repeated_byte =
        |max_len: usize| (any::<u8>(), 0..max_len).prop_map(|(byte, len)| vec![byte; len]);
    proptest::option::weighted(
        0.9,
        prop_oneof![
            20 => vec(any::<u8>(), 0..40),
            8 => repeated_byte(700),
            1 => repeated_byte(20_000),
        ],
    )
}

proptest! {
    #![proptest_config(seeded_config(40))]

    #[test]
    fn reads_match_model(
        prefix_bytes in proptest::sample::select(&[0, 0, 20, 120, 250, 3000]),
        entries in btree_map(edge_case_key(), value_strategy(), 1..200),
        probe_keys in vec(edge_case_key(), 20),
    ) {
        let prefixed = |key: &[u8]| [&vec![b'a'; prefix_bytes], key].concat();
        let model = entries.into_iter().map(|(key, value)| (prefixed(&key), value)).collect();
        let probe_keys: Vec<_> =
            probe_keys.into_iter().flat_map(|key| [prefixed(&key), key]).collect();
        assert_matches_model(&model, &probe_keys);
    }
}

#[test]
fn encoding_matches_test_vector() {
    // Covers tombstones, long tags, prefix compression, padding and unbuffered values.
    let create_entry = |index: usize| {
        let key = format!("tenant/{index:06}{}", "k".repeat(index % 140));
        let value_bytes = if index == 99 { 20_000 } else { index % 50 };
        (key.into_bytes(), (!index.is_multiple_of(7)).then(|| vec![index as u8; value_bytes]))
    };
    let table = build_table(&(0..2000).map(create_entry).collect(), Compression::None);
    assert_eq!(xxh3_64(&table.read_contents()), 0xfe33_bc2c_030f_f9be);
    assert_eq!(&*table.recovery_metadata().keyspace_name, "users");
}

#[test]
fn boundary_key_and_value_sizes_round_trip() {
    let sizes_around =
        |limits: &[usize]| limits.iter().flat_map(|n| n - 2..=n + 2).collect::<Vec<_>>();
    let key_sizes = sizes_around(&[2, 127, 255, 4096, MAX_KEY_BYTES - 2]);
    assert_matches_model(&key_sizes.iter().map(|&n| (vec![1; n], Some(vec![2; 3]))).collect(), &[]);
    assert_matches_model(&key_sizes.iter().map(|&n| (vec![0; n], None)).collect(), &[]);

    let rng = &mut StdRng::seed_from_u64(1);
    let value_sizes = sizes_around(&[2, 126, 512, 4096, 8192, 16 << 10, 1 << 16]);
    let sizes = value_sizes.into_iter().chain([(2 << 20) + 1, 5]);
    let entry = |(i, n)| (vec![i as u8], Some(rng.random_iter().take(n).collect()));
    assert_matches_model(&sizes.enumerate().map(entry).collect(), &[]);
}

#[test]
fn ranges_are_nearly_equal_and_counted_exactly() {
    let model = create_sequential_model(2 * TARGET_RANGE_KEYS as u32 + 1, 0);
    let table = build_table(&model, Compression::None);
    let mut counts = vec![0; 3];
    for key in model.keys() {
        counts[table.range_cuts().partition_point(|cut| **cut <= **key)] += 1;
    }
    assert_eq!(table.range_key_counts(), counts);
    assert!(counts.iter().all(|count| count.abs_diff(table.entry_count() / 3) < 300));
}

#[test]
fn blocks_of_small_entries_never_cross_a_page_boundary() {
    for value_bytes in [0, 8, 100, 200] {
        let table = build_table(&create_sequential_model(3000, value_bytes), Compression::None);
        for block in table.list_blocks().into_iter().map(Span::range) {
            assert_eq!(block.start / PAGE_BYTES, (block.end - 1) / PAGE_BYTES);
        }
    }
}

#[test]
fn lz4_compresses_repetitive_values() {
    let [uncompressed_bytes, compressed_bytes] = COMPRESSIONS.map(|compression| {
        build_table(&create_sequential_model(3000, 100), compression).file_bytes()
    });
    assert!(
        compressed_bytes < uncompressed_bytes / 4,
        "{compressed_bytes} >= {uncompressed_bytes} / 4"
    );
}

#[test]
fn writer_rejects_unsorted_keys_oversized_keys_and_empty_table() {
    let add_after_b = |key: &[u8]| {
        let mut writer = create_writer(&TempDir::new().unwrap(), Compression::None);
        writer.add(Entry::tombstone(b"b")).and_then(|()| writer.add(Entry::tombstone(key)))
    };
    for key in [&b""[..], b"a", b"b"] {
        assert_matches!(add_after_b(key), Err(Error::InvalidArgument(_)));
    }
    assert_matches!(add_after_b(&vec![b'c'; MAX_KEY_BYTES + 1]), Err(Error::TooLarge { .. }));
    let empty = create_writer(&TempDir::new().unwrap(), Compression::None).finish();
    assert_matches!(empty, Err(Error::InvalidArgument(_)));
}

#[test]
fn bit_flip_in_any_byte_is_detected_and_never_returns_wrong_data() {
    let model = create_sequential_model(30, 40);
    for compression in COMPRESSIONS {
        let original = build_table(&model, compression);
        for offset in 0..original.read_contents().len() {
            let mut contents = original.read_contents();
            contents[offset] ^= 1 << (offset % 8);
            let result = open_table(&contents, IDENTITY).and_then(|table| {
                for (key, value) in &model {
                    assert!(
                        table
                            .get(key)
                            .ok()
                            .is_none_or(|actual| actual == to_lookup_result(Some(value)))
                    );
                }
                assert!(scan_table(&table, Unbounded, Direction::Forward, usize::MAX).is_err());
                assert!(scan_table(&table, Unbounded, Direction::Backward, usize::MAX).is_err());
                table.verify()
            });
            assert_matches!(result, Err(Error::Corrupt { .. }), "byte {offset}: {result:?}");
        }
    }
}

#[test]
fn open_rejects_truncation_identity_mismatch_and_newer_format() {
    let mut contents =
        build_table(&create_sequential_model(10, 10), Compression::None).read_contents();
    for len in 0..contents.len() {
        assert_matches!(
            open_table(&contents[..len], IDENTITY).map(drop),
            Err(Error::Corrupt { .. })
        );
    }
    assert_matches!(open_table(&contents, IDENTITY + 1).map(drop), Err(Error::Corrupt { .. }));
    let (offset, version) = (contents.len() - 16, 3u32.to_le_bytes());
    contents
        .splice(offset..offset + 8, [version, crc32fast::hash(&version).to_le_bytes()].concat());
    assert_matches!(
        open_table(&contents, IDENTITY).map(drop),
        Err(Error::NewerFormat { found: 3, .. })
    );
}

#[test]
fn open_rejects_file_of_4_gib() {
    let table = build_table(&create_sequential_model(10, 10), Compression::None);
    let mut file = tempfile::NamedTempFile::new().unwrap();
    // The file is sparse, and ends with a valid footer.
    file.seek(SeekFrom::Start(MAX_FILE_BYTES + 1 - table.file_bytes())).unwrap();
    file.write_all(&table.read_contents()).unwrap();
    let result = Table::open(&create_pool(ReadMode::Mmap), file.path(), None);
    assert_matches!(result, Err(Error::Corrupt { reason, .. }) if reason.contains("too large"));
}

#[test]
fn block_offset_is_the_start_of_the_block_that_holds_the_key() {
    let model = create_sequential_model(100, 40);
    let table = build_table(&model, Compression::None);
    let mut offsets: Vec<_> = model.keys().map(|key| table.block_offset(key)).collect();
    offsets.dedup();
    let blocks = table.list_blocks().into_iter();
    assert_eq!(offsets, blocks.map(|block| block.offset as u64).collect::<Vec<_>>());
}

#[test]
fn buffered_key_bytes_counts_separators_and_samples() {
    let mut writer = create_writer(&TempDir::new().unwrap(), Compression::None);
    // Each key fills a block and differs from its predecessor only in the last byte.
    for last_byte in 0..100 {
        writer.add(Entry::tombstone(&[&[7; 9_999][..], &[last_byte]].concat())).unwrap();
    }
    // 99 separators and one sample.
    assert!((1_000_000..1_001_000).contains(&writer.buffered_key_bytes()));
}

#[test]
fn modified_block_with_valid_checksum_fails_verification_without_panic() {
    let (model, rng) = (create_sequential_model(40, 5), &mut StdRng::seed_from_u64(2));
    for compression in COMPRESSIONS {
        let original = build_table(&model, compression);
        let body = CHECKSUM_BYTES..original.list_blocks()[0].len;
        for offset in body.clone() {
            let mut contents = original.read_contents();
            contents[offset] ^= rng.random_range(1..=u8::MAX);
            let mut hasher = block::create_hasher(IDENTITY, 0);
            hasher.update(&contents[body.clone()]);
            contents[..CHECKSUM_BYTES].copy_from_slice(&hasher.finalize().to_le_bytes());
            let table = open_table(&contents, IDENTITY).unwrap();
            for key in model.keys().step_by(5) {
                let _ = table.get(key);
                let _ = scan_table(&table, Included(key), Direction::Backward, 6);
            }
            assert!(table.verify().is_err());
        }
    }
}

#[test]
fn salvage_recovers_intact_blocks_and_reports_lost_range() {
    let model = create_sequential_model(100, 40);
    let original = build_table(&model, Compression::None);
    for block in original.list_blocks() {
        let mut contents = original.read_contents();
        contents[block.offset] ^= 1;
        let (table, mut salvaged) = (open_table(&contents, IDENTITY).unwrap(), Model::new());
        let lost_ranges = table.salvage(&mut |entry| {
            salvaged.extend([to_owned_entry(entry)]);
            Ok(())
        });
        let [(from, to)] = &lost_ranges.unwrap()[..] else {
            panic!("expected exactly one lost range")
        };
        for (key, value) in &model {
            let is_readable = table.get(key).is_ok();
            assert_eq!(salvaged.get(key), is_readable.then_some(value));
            assert!(is_readable || (from..=to).contains(&key));
        }
    }
}
