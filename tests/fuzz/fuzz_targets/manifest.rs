//! Opening a store whose `MANIFEST` or `WEIGHTS` is mutated, with valid checksums, never panics.
#![no_main]

use std::assert_matches;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use serde_json::Value;
use tamis::fuzzing::{Edit, apply};
use tamis::{Db, Error, KeyspaceOptions, Options};
use tamis_tests::disk::{Disk, Image};
use tamis_tests::manifest::{HEADER_BYTES, append_record, split_records};

static FIXTURE_FILES: LazyLock<BTreeMap<String, Vec<u8>>> = LazyLock::new(|| {
    let dir = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/features"));
    let files = dir.unwrap().map(Result::unwrap);
    files
        .map(|f| (f.file_name().into_string().unwrap(), std::fs::read(f.path()).unwrap()))
        .collect()
});

/// The fixture after its upgrade and a few commits, without a close: a manifest with edits.
static UPGRADED_FILES: LazyLock<BTreeMap<String, Vec<u8>>> = LazyLock::new(|| {
    let disk = Disk::from(Image::from_files("/store", &FIXTURE_FILES));
    let db = Db::open("/store", Options::default().file_system(Arc::new(disk.clone()))).unwrap();
    let keyspace = db.create_keyspace("added", KeyspaceOptions::default()).unwrap();
    keyspace.put("key", "value").and_then(|()| db.compact()).unwrap();
    db.ingest([("key", "value")]).and_then(|()| db.settle()).unwrap();
    disk.image().read_files("/store")
});

fn collect_json_pointers(value: &Value, pointer: String, pointers: &mut Vec<String>) {
    match value {
        Value::Array(items) => (0..).zip(items).for_each(|(segment, v)| {
            collect_json_pointers(v, format!("{pointer}/{segment}"), pointers)
        }),
        Value::Object(fields) => fields.iter().for_each(|(segment, v)| {
            collect_json_pointers(v, format!("{pointer}/{segment}"), pointers)
        }),
        _ => {}
    }
    pointers.push(pointer);
}

/// Mutates the JSON tree, because byte-level edits seldom produce valid JSON.
fn mutate_json(document: &mut Value, (index, action, number): (u8, u8, u64)) {
    let mut pointers = Vec::new();
    collect_json_pointers(document, String::new(), &mut pointers);
    let other = document.pointer(&pointers[number as usize % pointers.len()]).unwrap().clone();
    match (
        action % 8,
        document.pointer_mut(&pointers[usize::from(index) % pointers.len()]).unwrap(),
    ) {
        (0, Value::Array(items)) if items.len() < 8 => items.push(other),
        (1, Value::Array(items)) => items.reverse(),
        (2, Value::Array(items)) => drop(items.pop()),
        (3, value) => *value = other,
        (4, value) => *value = f64::from_bits(number).into(),
        (5, value) => *value = (u64::MAX >> (number % 64)).into(),
        (6, value) => *value = (number % 16).into(),
        (_, value) => *value = number.into(),
    }
}

fn run_operations(options: Options) -> tamis::Result<()> {
    let db = Db::open("/store", options)?;
    for name in db.keyspaces() {
        let keyspace = db.keyspace(&name)?;
        keyspace.multi_get(&["é100ü", "é100-", ""])?;
        keyspace.prefix("é10").try_for_each(|entry| entry.map(drop))?;
    }
    db.create_keyspace("new", KeyspaceOptions::default())?.put("key", "value")?;
    db.rebalance()?;
    db.stats();
    db.close()
}

libfuzzer_sys::fuzz_target!(|input: (u8, u8, Vec<(u8, u8, u64)>, Option<Edit>)| {
    let (file_choice, record_choice, json_edits, byte_edit) = input;
    let (mut files, name) = match file_choice % 4 {
        0 => (FIXTURE_FILES.clone(), "WEIGHTS"),
        1 => (FIXTURE_FILES.clone(), "MANIFEST"),
        _ => (UPGRADED_FILES.clone(), "MANIFEST"),
    };
    let must_succeed = name == "WEIGHTS" || json_edits.is_empty() && byte_edit.is_none();
    let original = files.remove(name).unwrap();
    let records = split_records(&original).unwrap();
    let index = usize::from(record_choice) % records.len();
    let mut document = serde_json::from_slice(records[index]).unwrap();
    json_edits.into_iter().take(8).for_each(|edit| mutate_json(&mut document, edit));
    let mut file = original[..HEADER_BYTES].to_vec();
    records[..index].iter().for_each(|record| append_record(&mut file, record));
    file.extend(document.to_string().bytes());
    byte_edit.into_iter().for_each(|edit| apply(&mut file, edit));
    file.extend(crc32fast::hash(&file).to_le_bytes());
    records[index + 1..].iter().for_each(|record| append_record(&mut file, record));
    files.insert(name.into(), file);

    let disk = Disk::from(Image::from_files("/store", &files));
    let options = Options::default().file_system(Arc::new(disk));
    let verified = tamis::verify("/store", options.clone());
    assert_matches!(verified, Ok(_) | Err(Error::NewerFormat { .. } | Error::NotAStore { .. }));
    let outcome = run_operations(options);
    // Weights are only a hint.
    assert!(!must_succeed || outcome.is_ok(), "{outcome:?}");
});
