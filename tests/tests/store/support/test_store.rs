//! Checks that a store with one corrupt file reports that file and returns no wrong data.

use std::path::Path;

use rand::prelude::*;
use tamis::{Compression, Db, Error, FilterKind, KeyspaceOptions, Options, PrefixLength, Salvage};
use tamis_tests::disk::{Disk, Image};

use super::reading::{collect_keys, read_contents, to_owned_entry};
use super::scanning::{scan_beside_keys, with_probe_cost};
use super::script::LONG_TTL;
use super::{
    Files, STORE_PATH, StoreContents, buffered_options, close_with_log, key, put_all, with_disk,
};

/// The files of a store, its expected contents, and the keys to look up.
pub struct TestStore {
    pub files: Files,
    pub contents: StoreContents,
    pub keys: Vec<Vec<u8>>,
}

impl TestStore {
    /// Creates a store with several runs, overwrites, point and range tombstones, both compressions, fixed
    /// and designed range filters, a model, blob files, expiring entries and a log.
    ///
    /// Retries, because the random seed decides whether it gets a model.
    pub fn new() -> Self {
        (0..50).find_map(|_| Self::try_create_with_model()).unwrap()
    }

    fn try_create_with_model() -> Option<Self> {
        let disk = Disk::default();
        let options = with_disk(
            &disk,
            &with_probe_cost(buffered_options(), 1000.0)
                .table_bytes(3_000)
                .large_value_bytes(100)
                .filter_kind(FilterKind::Sandwich),
        );
        let db = Db::open(STORE_PATH, options).unwrap();
        let compressed = KeyspaceOptions::default().compression(Compression::Lz4);
        let compressed = db.create_keyspace(
            "compressed",
            compressed.large_value_bytes(100).prefix_length(PrefixLength::Fixed(12)),
        );
        let compressed = compressed.unwrap();
        put_all(&db, &db, (0..250).map(key));
        put_all(&compressed, &db, (0..60).map(key));
        db.put(key(7), [7; 150]).unwrap();
        db.put_with_ttl(key(8), [8; 150], LONG_TTL).unwrap();
        compressed.put(key(9), [9; 500]).unwrap();
        db.flush().unwrap();
        for number in (0..250).step_by(25) {
            db.delete(key(number)).unwrap();
            db.put(key(number + 1), "overwritten").unwrap();
        }
        db.delete_range(key(210)..key(215)).unwrap();
        db.flush().unwrap();
        let absent: Vec<_> =
            (0..2_000).map(|n| [key(n % 250), n.to_string().into()].concat()).collect();
        db.tune(&absent).unwrap();
        let entries = db.iter().map(|entry| to_owned_entry(entry.unwrap())).collect();
        scan_beside_keys(&db, &entries, 3_000, false, &mut StdRng::seed_from_u64(1));
        db.settle().unwrap();
        assert!(db.stats().keyspaces[0].prefix_filter_bytes > 0);
        db.delete(key(2)).unwrap();
        db.delete_range(key(220)..key(223)).unwrap();
        put_all(&compressed, &db, (60..63).map(key));
        db.put_with_ttl(key(3), "only in the log", LONG_TTL).unwrap();
        let stats = db.stats();
        stats
            .runs
            .iter()
            .flat_map(|run| &run.tables)
            .find(|t| t.kind == Some(FilterKind::Sandwich))?;
        let contents = read_contents(&db, &[key(0)]);
        Some(Self { files: close_with_log(db, &disk), contents, keys: (0..251).map(key).collect() })
    }

    /// Returns the files with `name` replaced by `bytes`, or removed if `bytes` is `None`.
    pub fn replace_file(&self, name: &str, bytes: Option<Vec<u8>>) -> Files {
        let mut files = self.files.clone();
        files.remove(name);
        files.extend(bytes.map(|bytes| (name.to_owned(), bytes)));
        files
    }

    pub fn check_simulated(&self, name: &str, bytes: Option<Vec<u8>>, salvage: bool) {
        let disk = Disk::from(Image::from_files(STORE_PATH, &self.replace_file(name, bytes)));
        let options = with_disk(&disk, &buffered_options());
        if salvage {
            let report = tamis::salvage(STORE_PATH, "/salvaged", options.clone()).unwrap();
            self.check_salvaged(&Db::open("/salvaged", options.clone()).unwrap(), &report, name);
        }
        self.check(Path::new(STORE_PATH), options, name);
    }

    /// Asserts that `verify` reports `name`, and that each read is correct or fails with that path.
    pub fn check(&self, dir: &Path, options: Options, name: &str) {
        let report = tamis::verify(dir, options.clone()).unwrap();
        assert!(
            report.damage.iter().map(|damage| &damage.path).eq([&dir.join(name)]),
            "{report:?}"
        );
        let check_error = |error: Error| {
            assert!(is_data_file(name), "{error}");
            match &error {
                Error::Corrupt { path, .. } | Error::Io { path, .. } => {
                    assert!(path.ends_with(name))
                }
                Error::MissingManifest { .. } => assert_eq!(name, "MANIFEST"),
                _ => panic!("{error}"),
            }
        };
        let Ok(db) = Db::open(dir, options).map_err(check_error) else { return };
        for (keyspace, entries) in &self.contents {
            let keyspace = db.keyspace(keyspace).unwrap();
            for key in &self.keys {
                if let Ok(found) = keyspace.get(key).map_err(check_error) {
                    assert_eq!(found.as_deref(), entries.get(key).map(|value| &**value));
                }
            }
            let (mut expected, mut failed) = (entries.clone().into_iter(), false);
            for found in keyspace.iter() {
                match found.map_err(check_error) {
                    Ok(found) => assert_eq!(Some(to_owned_entry(found)), expected.next()),
                    Err(()) => failed = true,
                }
            }
            assert!(failed || expected.next().is_none(), "a scan ended early without an error");
        }
    }

    fn check_salvaged(&self, salvaged: &Db, report: &Salvage, name: &str) {
        let found = read_contents(salvaged, &collect_keys(std::slice::from_ref(&self.contents)));
        assert_eq!(report.entries, found.values().flatten().count() as u64);
        // No value depends on the footer of a blob file.
        let has_loss =
            if name.ends_with(".blob") { found != self.contents } else { is_data_file(name) };
        assert_eq!(report.damage.len(), usize::from(has_loss), "{report:?}");
        assert_eq!(report.doubts.is_empty(), !has_loss, "{report:?}");
        if name == "MANIFEST" {
            assert!(found == self.contents, "tables and logs must suffice to restore the contents");
        }
        for (keyspace, entries) in &self.contents {
            for key in self.keys.iter().filter(|key| found[keyspace].get(*key) != entries.get(*key))
            {
                let is_in_reported_range = report.doubts.iter().any(|doubt| {
                    doubt.keyspace == *keyspace
                        && doubt.first_key.as_ref().is_none_or(|first| first <= key)
                        && doubt.last_key.as_ref().is_none_or(|last| key <= last)
                });
                assert!(is_in_reported_range, "{} changed outside {report:?}", key.escape_ascii());
            }
        }
    }
}

fn is_data_file(name: &str) -> bool {
    name == "MANIFEST"
        || [".table", ".blob", ".log", ".deletes"].iter().any(|suffix| name.ends_with(suffix))
}
