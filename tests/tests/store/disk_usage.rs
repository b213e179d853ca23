//! The reported size on disk, and the temporary space that a compaction needs.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tamis::{CompactionStyle, Db, Options, PrefixLength};
use tamis_tests::disk::{Call, Disk, Image};

use crate::support::{STORE_PATH, buffered_options, key, put_all, read_files, with_disk};

#[test]
fn disk_bytes_counts_every_file() {
    let dir = tempfile::tempdir().unwrap();
    let check = |db: &Db| {
        let expected: usize = read_files(dir.path()).values().map(Vec::len).sum();
        assert_eq!(db.stats().disk_bytes, expected as u64);
    };
    let options = Options::default().table_bytes(16 << 10).prefix_length(PrefixLength::Fixed(11));
    let db = Db::open(&dir, options.clone()).unwrap();
    put_all(&db, &db, (0..2_000).map(key));
    db.flush().unwrap();
    db.put(key(0), "in the log").and_then(|()| db.settle()).unwrap();
    check(&db);
    std::fs::write(dir.path().join("notes.txt"), "unrelated").unwrap();
    db.compact().and_then(|()| db.settle()).unwrap();
    check(&db);
    db.close().unwrap();
    check(&Db::open(&dir, options.read_only(true)).unwrap());
}

fn sum_table_bytes(image: &Image) -> usize {
    let files = image.read_files(STORE_PATH);
    files.iter().filter(|(name, _)| name.contains(".table")).map(|(_, bytes)| bytes.len()).sum()
}

#[test]
fn compaction_needs_space_for_only_a_few_tables() {
    const TABLE_BYTES: usize = 16 << 10;
    const KEY_COUNT: u64 = 10_000;
    // Each run has every `stride`th key. At 200, a single table spans the whole key range.
    for strides in [[1, 1], [1, 7], [7, 1], [1, 200], [200, 1]] {
        let disk = Disk::default();
        let options = buffered_options().compaction(CompactionStyle::Tiered);
        let options = with_disk(&disk, &options.table_bytes(TABLE_BYTES as u64));
        let db = Db::open(STORE_PATH, options).unwrap();
        // The runs interleave and share no key, since garbage would have them merged at once.
        for (parity, stride) in (0..).zip(strides) {
            let keys = (0..KEY_COUNT).step_by(stride).map(|number| key(2 * number + parity));
            db.ingest(keys.map(|key| (key, [1; 100]))).unwrap();
        }
        db.settle().unwrap();
        let entry_count = db.stats().entries;
        assert_eq!(db.stats().runs.len(), 2);

        let input_bytes = sum_table_bytes(&disk.image());
        let peak_bytes = Arc::new(AtomicUsize::new(0));
        let peak = peak_bytes.clone();
        disk.set_observer(move |call, _, image| {
            if call == Call::Sync {
                peak.fetch_max(sum_table_bytes(image), SeqCst);
            }
        });
        db.compact().unwrap();
        assert_eq!((db.stats().runs.len(), db.stats().entries), (1, entry_count));
        let extra_tables = (peak_bytes.load(SeqCst) - input_bytes).div_ceil(TABLE_BYTES);
        assert!(extra_tables <= 8, "{strides:?}: {extra_tables} extra tables, expected at most 8");
    }
}
