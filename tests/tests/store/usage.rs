//! API ergonomics: each method compiles and works with the common key types.

use std::error::Error;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use tamis::{Allocation, Batch, Db, Durability, FilterBudget, FilterKind, Iter, Options, Value};

fn concat_keys(scan: Iter) -> String {
    scan.map(|entry| String::from_utf8(entry.unwrap().0.into()).unwrap()).collect()
}

#[test]
fn methods_accept_common_key_and_value_types() -> Result<(), Box<dyn Error + Send + Sync>> {
    let dir = tempfile::tempdir()?;
    let options = Options::default()
        .filter_budget(FilterBudget::BitsPerKey(10.0))
        .filter_kind(FilterKind::Auto)
        .allocation(Allocation::Adaptive)
        .durability(Durability::Sync)
        .write_buffer_bytes(64 << 20);
    let db = Db::open(dir.path().join("missing/parents/store"), options)?;
    let strings = vec![String::from("a"), String::from("absent")];
    let vectors: Vec<Vec<u8>> = strings.iter().map(|key| key.clone().into()).collect();
    let slices: Vec<&[u8]> = vectors.iter().map(Vec::as_slice).collect();

    db.put(&strings[0], b"one")?;
    db.put(vec![b'b'], String::from("two"))?;
    db.put(b"c", [])?;
    db.put(7u32.to_be_bytes(), slices[0])?;
    let mut batch = Batch::new();
    batch.put("d", &vectors[0]);
    batch.delete([0, 0, 0, 7]);
    db.write(batch)?;
    db.delete(b"d".as_slice())?;
    assert!(db.contains_key(&vectors[0])? && !db.insert_if_absent("a", "")?);

    let value = db.get("a")?.ok_or("absent")?;
    assert!(value == "one" && value == b"one" && value == b"one".to_vec() && *value == *b"one");
    assert_eq!((format!("{value:?}"), str::from_utf8(&value)?), (r#"b"one""#.into(), "one"));
    assert_eq!(db.get("a")?, Some("one".into()));
    assert_eq!(db.get("a")?, Some(b"one".to_vec().into()));
    assert_eq!(db.get(&value)?, None);
    let found = [Some(value), None];
    assert_eq!(db.multi_get(&strings)?, found);
    assert_eq!(db.multi_get(&vectors)?, found);
    assert_eq!(db.multi_get(&slices)?, found);

    db.sync()?;
    db.flush()?;
    db.settle()?;
    db.compact()?;
    db.set_filter_budget(FilterBudget::Bytes(1 << 20))?;
    db.rebalance()?;
    db.rebuild_filters()?;
    db.tune(&strings)?;
    db.tune(&vectors)?;
    db.tune(&slices)?;
    db.tune(&slices[..0])?;
    assert_eq!(concat_keys(db.iter()), "abc");
    assert_eq!(db.stats().runs.len(), 1);
    Ok(db.close()?)
}

#[test]
fn range_arguments_need_no_type_annotation() -> Result<(), Box<dyn Error>> {
    fn scan_generic_range(db: &Db, range: impl RangeBounds<Vec<u8>>) -> Iter {
        db.range((range.start_bound(), range.end_bound()))
    }
    let dir = tempfile::tempdir()?;
    let db = Db::open(&dir, Options::default())?;
    db.ingest(["a", "b", "c", "d"].map(|key| (key, "")))?;
    let (b, d) = (b"b".to_vec(), b"d".to_vec());
    let from_b_to_d = [
        db.range("b".."d"),
        db.range(b"b"..b"d"),
        db.range(*b"b"..=*b"c"),
        db.range(&b..&d),
        db.range(b.as_slice()..d.as_slice()),
        db.range(String::from("b")..String::from("d")),
        db.range((Excluded("a"), Included("c"))),
        db.range(std::range::Range { start: "b", end: "d" }),
        db.range((Included(&b), Excluded(&d))),
        db.range((Included(&b[..]), Excluded(&d[..]))),
        db.snapshot().range(b"b"..b"d"),
        scan_generic_range(&db, b.clone()..d.clone()),
    ];
    from_b_to_d.into_iter().for_each(|scan| assert_eq!(concat_keys(scan), "bc"));
    assert_eq!(concat_keys(db.range(..)), "abcd");
    assert_eq!(concat_keys(db.range(b"c"..)), "cd");
    assert_eq!(concat_keys(db.range(..&b)), "a");
    assert_eq!(concat_keys(db.range(..=b.clone())), "ab");
    assert_eq!(concat_keys(db.range((Excluded(b), Unbounded))), "cd");
    assert_eq!(concat_keys(db.range("d".."a")), "");
    assert_eq!(db.transaction().range(..).count(), 4);
    Ok(())
}

#[test]
fn public_types_are_send_and_sync() {
    fn assert_send_sync<T: Send + Sync + 'static>() {}
    assert_send_sync::<(Db, tamis::Keyspace, tamis::Snapshot, tamis::Transaction, Iter)>();
    assert_send_sync::<(Options, Batch, Value, tamis::Stats, tamis::Error)>();
}
