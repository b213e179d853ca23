use std::sync::Arc;

use super::job::{Ingestion, flush_memtables};
use crate::base::entry::Entry;
use crate::base::error::Error;
use crate::base::options::Options;
use crate::filter::testing::ComponentFixture;
use crate::memtable::{ImmutableMemtables, Memtable};
use crate::version::edit::EditOperation;

#[test]
fn a_flush_adds_one_run_for_each_live_keyspace_and_retires_its_log() {
    let mut fixture = ComponentFixture::new(Options::default());
    let memtable = Arc::new(Memtable::new(1024));
    for (sequence, value) in [(1, b"old"), (2, b"new")] {
        memtable.writer().insert(Entry::put(b"key", value), 7, sequence);
    }
    let memtables = vec![(0, Arc::clone(&memtable)), (9, memtable)];
    let buffer = ImmutableMemtables { memtables, log_number: 5, completes_log: true };
    let output = flush_memtables(
        &fixture.filters,
        fixture.versions.current(),
        &buffer,
        &Default::default(),
        1 << 20,
        0,
    )
    .unwrap();
    std::assert_matches!(
        output.edit.operations[..],
        [EditOperation::AddRun { keyspace: 0, .. }, EditOperation::RetireLogs { number: 5 }]
    );
    fixture.commit(output.edit, output.filters);
    assert_eq!(fixture.read_values(), [(b"key".to_vec(), b"new".to_vec())].into());
}

#[test]
fn an_abandoned_ingestion_leaves_no_file() {
    let fixture = ComponentFixture::new(Options::default());
    let (keyspace, count_files) =
        (fixture.get_keyspace(), || std::fs::read_dir(&fixture.directory).unwrap().count());
    let initial_count = count_files();
    let mut ingestion = Ingestion::new(&fixture.filters, &keyspace, 0, 100);
    (0..50u8).for_each(|key| ingestion.add_entry(Entry::put(&[key], b"value")).unwrap());
    assert!(fixture.count_table_files() > 2);
    std::assert_matches!(
        ingestion.add_entry(Entry::put(&[49], b"")),
        Err(Error::InvalidArgument(_))
    );
    drop(ingestion);
    assert_eq!(count_files(), initial_count);
}
