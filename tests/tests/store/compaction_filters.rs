//! A compaction filter that is set for one keyspace.

use tamis::hooks::{Event, HookResult, Verdict};
use tamis::{Db, Keyspace, KeyspaceOptions};

use crate::support::{buffered_options, create_store, key, put_all, record_events};

fn drop_odd_keys(_keyspace: &str, key: &[u8], _value: &[u8]) -> HookResult<Verdict> {
    Ok(if key[key.len() - 1] % 2 == 1 { Verdict::Drop } else { Verdict::Keep })
}

/// Writes 4,000 keys in four runs with disjoint key ranges, which a compaction can move.
fn write_disjoint_runs(db: &Db, name: &str) -> Keyspace {
    let keyspace = db.create_keyspace(name, KeyspaceOptions::default()).unwrap();
    for start in (0..4_000).step_by(1_000) {
        put_all(&keyspace, db, (start..start + 1_000).map(key));
        db.flush().and_then(|()| db.settle()).unwrap();
    }
    keyspace
}

#[test]
fn filter_applies_only_to_its_keyspace() {
    let replace = |_: &str, _: &[u8], _: &[u8]| Ok(Verdict::Replace(b"replaced".into()));
    let options = buffered_options()
        .keyspace_compaction_filter("halved", drop_odd_keys)
        .keyspace_compaction_filter(String::from("replaced"), replace);
    let db = create_store(&options);
    let [halved, replaced, unfiltered] =
        ["halved", "replaced", "unfiltered"].map(|name| write_disjoint_runs(&db, name));
    db.compact().unwrap();
    let read_values = |keyspace: Keyspace| keyspace.iter().map(|entry| entry.unwrap().1.to_vec());
    assert!(read_values(halved).eq((0..4_000).step_by(2).map(key)));
    assert!(read_values(replaced).eq([b"replaced"; 4_000]));
    assert!(read_values(unfiltered).eq((0..4_000).map(key)));
}

#[test]
fn other_keyspaces_still_move_tables() {
    let options = buffered_options().table_bytes(8 << 10);
    let (options, events) =
        record_events(options.keyspace_compaction_filter("filtered", drop_odd_keys));
    let db = create_store(&options);
    write_disjoint_runs(&db, "filtered");
    write_disjoint_runs(&db, "unfiltered");
    db.close().unwrap();
    let has_moved_tables = |name: &str| {
        events.lock().iter().any(|event| {
            matches!(event, Event::Compaction { keyspace, tables_moved: 1.., .. } if keyspace == name)
        })
    };
    assert_eq!(["filtered", "unfiltered"].map(has_moved_tables), [false, true]);
}
