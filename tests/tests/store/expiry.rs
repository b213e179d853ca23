//! Expiry: its effect on each read, the clock, and the return of space.

use std::assert_matches;
use std::time::Duration;

use tamis::hooks::{Clock, Verdict};
use tamis::{Batch, Db, Error, Keyspace, KeyspaceOptions, Options};
use tamis_tests::disk::Disk;

use crate::support::blocking::wait_until;
use crate::support::clock::SimulatedClock;
use crate::support::{STORE_PATH, buffered_options, key, put_all, with_disk};

const MINUTE: Duration = Duration::from_secs(60);
const MILLISECOND: Duration = Duration::from_millis(1);

struct ExpiryFixture {
    disk: Disk,
    clock: SimulatedClock,
    options: Options,
}

impl ExpiryFixture {
    fn new() -> Self {
        let (disk, clock) = (Disk::default(), SimulatedClock::new());
        let options = with_disk(&disk, &buffered_options().clock(clock.clone()));
        Self { disk, clock, options }
    }

    fn count_disk_bytes(&self) -> usize {
        self.disk.image().read_files(STORE_PATH).values().map(Vec::len).sum()
    }

    fn open(&self, configure: impl FnOnce(Options) -> Options) -> Db {
        Db::open(STORE_PATH, configure(self.options.clone())).unwrap()
    }
}

fn list_keys(keyspace: &Keyspace) -> Vec<String> {
    keyspace.iter().keys().map(|key| String::from_utf8(key.unwrap().into()).unwrap()).collect()
}

#[test]
fn expired_key_is_absent_for_every_read_and_hides_older_value() {
    for (is_flushed, value_len) in [(false, 1), (true, 1), (true, 10_000)] {
        let fixture = ExpiryFixture::new();
        let db = fixture.open(|options| options);
        db.put("key", "older").and_then(|()| db.flush()).unwrap();
        db.put_with_ttl("key", vec![1; value_len], MINUTE).unwrap();
        is_flushed.then(|| db.flush().unwrap());

        fixture.clock.advance(MINUTE - MILLISECOND);
        assert_eq!(db.get("key").unwrap().unwrap(), vec![1; value_len]);
        assert!(!db.insert_if_absent("key", "").unwrap());
        let (snapshot, entries, transaction) = (db.snapshot(), db.iter(), db.transaction());

        fixture.clock.advance(MILLISECOND);
        assert_eq!(db.get("key").unwrap(), None);
        assert_eq!(db.multi_get(&["key"]).unwrap(), [None]);
        assert_eq!(db.get_value_len("key").unwrap(), None);
        assert!(!db.contains_key("key").unwrap() && !db.snapshot().contains_key("key").unwrap());
        assert!(db.iter().next().is_none() && db.prefix("k").next_back().is_none());

        db.compact().unwrap();
        assert_eq!(db.stats().entries, 0);
        assert_eq!(snapshot.get_value_len("key").unwrap(), Some(value_len));
        assert!(entries.count() == 1 && transaction.get("key").unwrap().is_some());
    }
}

#[test]
fn default_ttl_applies_to_every_kind_of_write_and_is_persisted() {
    let fixture = ExpiryFixture::new();
    let db = fixture.open(|options| options);
    db.put("earlier", "").and_then(|()| db.close()).unwrap();
    fixture.open(|options| options.ttl(MINUTE)).close().unwrap();

    let db = fixture.open(|options| options);
    let plain = db.create_keyspace("plain", KeyspaceOptions::default()).unwrap();
    let (mut batch, mut transaction) = (Batch::new(), db.transaction());
    batch.put("plain", "");
    batch.put_in(&db, "batch", "");
    batch.put_with_ttl_in(&db, "longer", "", 2 * MINUTE);
    // A time to live counts from the write, not from the creation of the batch.
    fixture.clock.advance(MINUTE);
    transaction.put("transaction", "");
    transaction.commit().and_then(|()| plain.write(batch)).unwrap();
    db.put("put", "").and_then(|()| db.ingest([("ingested", "")])).unwrap();
    db.put_with_ttl("never", "", Duration::MAX).unwrap();
    assert!(db.insert_if_absent("inserted", "").unwrap());
    assert_eq!(db.get_expiry("put").unwrap(), Some(fixture.clock.now() + MINUTE));
    assert_eq!((list_keys(&db).len(), db.get_expiry("never").unwrap()), (8, None));

    fixture.clock.advance(MINUTE);
    assert_eq!(list_keys(&db), ["earlier", "longer", "never"]);
    assert_eq!(list_keys(&plain), ["plain"]);
    assert_eq!(db.insert_many_if_absent(&[("put", ""), ("longer", "")]).unwrap(), [true, false]);

    db.create_keyspace("default", KeyspaceOptions::default().ttl(Duration::MAX)).unwrap();
    db.put("later", "").unwrap();
    fixture.clock.advance(MINUTE);
    assert_eq!(list_keys(&db), ["earlier", "later", "never"]);
    let result = db.create_keyspace("zero", KeyspaceOptions::default().ttl(Duration::ZERO));
    assert_matches!(result, Err(Error::InvalidArgument(_)));
}

#[test]
fn clock_that_steps_back_never_reveals_older_value() {
    let fixture = ExpiryFixture::new();
    let db = fixture.open(|options| options);
    db.put("key", "older").and_then(|()| db.flush()).unwrap();
    db.put_with_ttl("key", "newer", MINUTE).and_then(|()| db.close()).unwrap();

    let db = fixture.open(|options| options.read_only(true));
    fixture.clock.advance(MINUTE);
    assert_eq!(db.get("key").unwrap(), None);
    fixture.clock.step_back(MINUTE);
    assert_eq!(db.get("key").unwrap(), None);

    let db = fixture.open(|options| options);
    assert_eq!(db.get("key").unwrap().unwrap(), "newer");
    fixture.clock.advance(MINUTE);
    db.compact().and_then(|()| db.close()).unwrap();
    fixture.clock.step_back(MINUTE);
    assert_eq!(fixture.open(|options| options).get("key").unwrap(), None);
}

#[test]
fn transaction_conflicts_only_if_key_that_it_read_expires() {
    let fixture = ExpiryFixture::new();
    let db = fixture.open(|options| options);
    db.put_with_ttl("lease", "", MINUTE).unwrap();
    let mut holder = db.transaction();
    assert!(holder.get("lease").unwrap().is_some());
    holder.put("result", "");
    let mut unrelated = db.transaction();
    unrelated.put("other", "");
    fixture.clock.advance(MINUTE);
    assert_matches!(holder.commit(), Err(Error::Conflict));
    unrelated.commit().unwrap();
}

#[test]
fn compaction_filter_sees_values_and_replacement_keeps_expiry() {
    let fixture = ExpiryFixture::new();
    let repeat_value = |_: &str, _: &[u8], value: &[u8]| Ok(Verdict::Replace(value.repeat(2)));
    let db = fixture.open(|options| options.compaction_filter(repeat_value));
    db.put_with_ttl("key", "ab", MINUTE).and_then(|()| db.compact()).unwrap();
    assert_eq!(db.get("key").unwrap().unwrap(), "abab");
    assert_eq!(db.get_expiry("key").unwrap(), Some(fixture.clock.now() + MINUTE));
}

#[test]
fn checkpoint_and_salvage_keep_each_expiry_and_the_default() {
    let fixture = ExpiryFixture::new();
    let db = fixture.open(|options| options);
    db.put("permanent", "").unwrap();
    db.create_keyspace("default", KeyspaceOptions::default().ttl(MINUTE)).unwrap();
    db.put("in a table", [1; 10_000]).and_then(|()| db.flush()).unwrap();
    db.put_with_ttl("in the log", "", 2 * MINUTE).unwrap();
    let read_entries = |db: &Db| db.iter().with_expiry().map(Result::unwrap).collect::<Vec<_>>();
    let expected = read_entries(&db);

    fixture.clock.advance(MILLISECOND);
    db.checkpoint("/copy").unwrap();
    tamis::salvage(STORE_PATH, "/salvaged", fixture.options.clone()).unwrap();
    for path in ["/copy", "/salvaged"] {
        let copy = Db::open(path, fixture.options.clone()).unwrap();
        assert!(read_entries(&copy) == expected, "{path}");
        copy.put("new", "").unwrap();
        assert_eq!(copy.get_expiry("new").unwrap(), Some(fixture.clock.now() + MINUTE));
    }
}

#[test]
fn seen_set_levels_off_and_empties() {
    const KEYS_PER_ROUND: u64 = 1_000;
    const LIVE_ROUNDS: u32 = 10;
    let fixture = ExpiryFixture::new();
    let db = fixture.open(|options| options.ttl(LIVE_ROUNDS * MINUTE).write_buffer_bytes(64 << 10));
    for round in 0..6 * u64::from(LIVE_ROUNDS) {
        let numbers = round * KEYS_PER_ROUND..(round + 1) * KEYS_PER_ROUND;
        put_all(&db, &db, numbers.map(|number| key(number * 7_919 % 1_000_003)));
        fixture.clock.advance(MINUTE);
        db.settle().unwrap();
        let entries = db.stats().entries;
        assert!(entries <= 3 * KEYS_PER_ROUND * u64::from(LIVE_ROUNDS) / 2, "{round}: {entries}");
    }
    fixture.clock.advance(LIVE_ROUNDS * MINUTE);
    db.settle().unwrap();
    let stats = db.stats();
    assert_eq!((stats.entries, stats.filter_bytes, stats.memtable_bytes), (0, 0, 0));
}

#[test]
fn idle_store_frees_expired_data_with_no_call() {
    for (is_flushed, value_len) in [(false, 100), (true, 100), (true, 10_000)] {
        let fixture = ExpiryFixture::new();
        let db = fixture.open(|options| options.ttl(Duration::from_secs(1)));
        (0..2_000_000 / value_len)
            .for_each(|n| db.put(key(n), vec![1; value_len as usize]).unwrap());
        is_flushed.then(|| db.flush().and_then(|()| db.settle()).unwrap());
        fixture.clock.advance(Duration::from_secs(1));
        wait_until("expired data to be freed", || fixture.count_disk_bytes() < 10_000);
    }
}
