//! A seeded stream of operations, applied both to a store and to a reference model.

use std::collections::HashSet;
use std::mem::discriminant;
use std::ops::Bound;
use std::thread;
use std::time::Duration;

use rand::prelude::*;
use tamis::{
    Batch, Compression, DEFAULT_KEYSPACE, Db, Durability, Error, FilterBudget, KeyspaceOptions,
    Options, PrefixLength, Result, Transaction,
};

use super::range_delete::RangeDelete;
use super::reading::{Bounds, random_bounds};
use super::{Entries, STORE_PATH, StoreContents};

const OTHER_KEYSPACES: [&str; 2] = ["second", "third"];
/// No test runs this long.
pub const LONG_TTL: Duration = Duration::from_hours(1_000);

#[derive(Debug, Clone)]
pub struct Write {
    pub keyspace: String,
    pub key: Vec<u8>,
    /// `None` deletes.
    pub value: Option<Vec<u8>>,
}

#[derive(Debug, Clone)]
pub enum Step {
    Write(Write),
    Batch(Vec<Write>),
    Transaction(Vec<Write>),
    DeleteRange(RangeDelete),
    InsertIfAbsent(String, Vec<(Vec<u8>, Vec<u8>)>),
    Ingest(String, Entries),
    TryIngest(String, Entries),
    /// `try_ingest` from a source that fails after these entries.
    AbortedIngest(String, Entries),
    CreateKeyspace(String, KeyspaceOptions),
    DropKeyspace(String),
    Sync,
    Flush,
    Compact,
    CompactRange(String, Bounds),
    RebuildFilters,
    Tune(String, Vec<Vec<u8>>),
    SetBudget(FilterBudget),
    Rebalance,
    Checkpoint(String),
    Reopen,
    /// Closes the store once a compaction has written a table, which can leave table slices.
    ReopenDuringCompaction,
}

/// Steps, and the contents before each of them and after the last.
pub struct Script {
    pub steps: Vec<Step>,
    pub history: Vec<StoreContents>,
}

impl Script {
    /// Generates a short script with every `Step` variant. Every third step is of a missing
    /// variant.
    pub fn new(seed: u64) -> Self {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut kinds = HashSet::new();
        let mut script = Self { steps: Vec::new(), history: vec![empty_contents()] };
        while kinds.len() < Step::VARIANT_COUNT {
            let attempts = if script.steps.len() % 3 == 2 { 200 } else { 0 };
            let mut generate_step = || Step::random(rng, script.history.last().unwrap(), 30);
            let new = (0..attempts)
                .map(|_| generate_step())
                .find(|step| !kinds.contains(&discriminant(step)));
            let step = new.unwrap_or_else(generate_step);
            kinds.insert(discriminant(&step));
            script.push(step);
        }
        // A random range delete may cover no table, and then no range tombstone file is written.
        let entries = (b'a'..b'e').map(|byte| (vec![b'~', byte], vec![byte]));
        script.push(Step::Ingest(DEFAULT_KEYSPACE.into(), entries.collect()));
        for start in [b"~c".to_vec(), b"~".to_vec()] {
            let bounds = (Bound::Included(start), Bound::Unbounded);
            script.push(Step::DeleteRange(RangeDelete::new(DEFAULT_KEYSPACE, bounds)));
            script.push(Step::Flush);
        }
        script
    }

    pub fn push(&mut self, step: Step) {
        let mut contents = self.history.last().unwrap().clone();
        step.apply(&mut contents);
        self.steps.push(step);
        self.history.push(contents);
    }
}

pub fn empty_contents() -> StoreContents {
    [(DEFAULT_KEYSPACE.into(), Entries::new())].into()
}

/// Keys that often repeat, share long prefixes, are prefixes of others or hold 0x00 and 0xff.
pub fn random_key(rng: &mut impl RngExt) -> Vec<u8> {
    let fragments: [&[u8]; 5] = [b"\0", b"t", b"\xff", b"\xff\xff\xff\xff", b"t03/"];
    match rng.random_range(0..10) {
        0..5 => format!("t{:02}/{:02}", rng.random_range(0..8), rng.random_range(0..40)).into(),
        5..7 => (0..rng.random_range(0..4))
            .flat_map(|_| *fragments.choose(rng).unwrap())
            .copied()
            .collect(),
        7 => [&[b'p'; 300][..], &[rng.random_range(0..20)]].concat(),
        _ => format!("t{:02}/word{}", rng.random_range(0..50), rng.random_range(0..500)).into(),
    }
}

/// Returns a key that is never stored, lies within the stored range, and is separable by a model.
pub fn random_absent_key(rng: &mut impl RngExt) -> Vec<u8> {
    format!("t{:02}/ZZ-{:X}", rng.random_range(0..60), rng.random::<u32>()).into()
}

/// Returns a value that is usually short, and occasionally exceeds one of the engine's size
/// thresholds.
fn random_value(rng: &mut impl RngExt) -> Vec<u8> {
    let bytes = match rng.random_range(0..400) {
        0 => *[5_000, 20_000, 70_000].choose(rng).unwrap(),
        1..40 => rng.random_range(100..200),
        _ => rng.random_range(0..16),
    };
    rng.random::<[u8; 5]>().into_iter().cycle().take(bytes).collect()
}

fn random_keyspace(rng: &mut impl RngExt, contents: &StoreContents) -> String {
    contents.keys().choose(rng).unwrap().clone()
}

pub fn random_write(rng: &mut impl RngExt, contents: &StoreContents) -> Write {
    let keyspace = random_keyspace(rng, contents);
    let mut key = random_key(rng);
    if rng.random() {
        key = contents[&keyspace].range(key.clone()..).next().map_or(key, |(key, _)| key.clone());
    }
    Write { keyspace, key, value: rng.random_ratio(2, 3).then(|| random_value(rng)) }
}

impl Write {
    pub fn apply(&self, contents: &mut StoreContents) {
        let entries = contents.get_mut(&self.keyspace).unwrap();
        match &self.value {
            Some(value) => entries.insert(self.key.clone(), value.clone()),
            None => entries.remove(&self.key),
        };
    }
}

impl Step {
    const VARIANT_COUNT: usize = 21;

    /// Generates a step that is valid for `contents`, with fewer than `max_batch_size` writes.
    pub fn random(rng: &mut StdRng, contents: &StoreContents, max_batch_size: usize) -> Self {
        let keyspace = random_keyspace(rng, contents);
        let count =
            if rng.random() { rng.random_range(0..5) } else { rng.random_range(0..max_batch_size) };
        let writes = |rng: &mut StdRng| (0..count).map(|_| random_write(rng, contents)).collect();
        let entry = |rng: &mut StdRng| (random_key(rng), random_value(rng));
        match rng.random_range(0..100) {
            0..7 => Self::DeleteRange(RangeDelete::random(rng, contents)),
            7..20 => Self::Write(random_write(rng, contents)),
            20..46 => Self::Batch(writes(rng)),
            46..51 => Self::Transaction(writes(rng)),
            51..56 => Self::InsertIfAbsent(keyspace, (0..count).map(|_| entry(rng)).collect()),
            56..58 => Self::Ingest(keyspace, (0..count).map(|_| entry(rng)).collect()),
            58..60 => Self::TryIngest(keyspace, (0..count).map(|_| entry(rng)).collect()),
            60 => Self::AbortedIngest(keyspace, (0..count).map(|_| entry(rng)).collect()),
            61..63 if keyspace != DEFAULT_KEYSPACE => Self::DropKeyspace(keyspace),
            61..68 => {
                let options = KeyspaceOptions::default()
                    .compression(*[Compression::None, Compression::Lz4].choose(rng).unwrap())
                    .prefix_length(PrefixLength::Fixed(rng.random_range(1..7)));
                let options = options.large_value_bytes(*[4, 100, 4096].choose(rng).unwrap());
                Self::CreateKeyspace((*OTHER_KEYSPACES.choose(rng).unwrap()).into(), options)
            }
            68..72 => Self::Sync,
            72..81 => Self::Flush,
            81..84 => {
                Self::CompactRange(keyspace.clone(), random_bounds(rng, &contents[&keyspace]))
            }
            84..86 => Self::Compact,
            86..88 => Self::RebuildFilters,
            88..91 => Self::Tune(
                keyspace,
                (0..4 * max_batch_size).map(|_| random_absent_key(rng)).collect(),
            ),
            91 => Self::SetBudget(FilterBudget::BitsPerKey(rng.random_range(0.0..30.0))),
            92..94 => Self::Rebalance,
            94..96 => Self::Checkpoint(format!("/copy{}", rng.random::<u64>())),
            96..98 => Self::ReopenDuringCompaction,
            _ => Self::Reopen,
        }
    }

    pub fn apply(&self, contents: &mut StoreContents) {
        match self {
            Self::Write(write) => write.apply(contents),
            Self::DeleteRange(delete) => delete.apply(contents),
            Self::Batch(writes) | Self::Transaction(writes) => {
                writes.iter().for_each(|write| write.apply(contents));
            }
            Self::InsertIfAbsent(keyspace, entries) => {
                for (key, value) in entries.iter().cloned() {
                    contents.get_mut(keyspace).unwrap().entry(key).or_insert(value);
                }
            }
            Self::Ingest(name, entries) | Self::TryIngest(name, entries) => {
                contents.get_mut(name).unwrap().extend(entries.clone())
            }
            Self::CreateKeyspace(name, _) => _ = contents.entry(name.clone()).or_default(),
            Self::DropKeyspace(name) => _ = contents.remove(name),
            _ => {}
        }
    }

    /// Whether all earlier writes, including buffered ones, are durable once the step returns.
    pub fn is_durability_barrier(&self) -> bool {
        let is_synced_batch = matches!(self, Self::Batch(writes) if writes.len() % 4 == 1);
        matches!(self, Self::Sync | Self::Flush) || is_synced_batch || self.is_reopen()
    }

    pub fn is_reopen(&self) -> bool {
        matches!(self, Self::Reopen | Self::ReopenDuringCompaction)
    }

    /// Runs the step on a store that holds `before`. If reopening fails, `slot` is left empty.
    pub fn run(
        &self,
        slot: &mut Option<Db>,
        options: &Options,
        before: &StoreContents,
    ) -> Result<()> {
        let db = slot.as_ref().unwrap();
        match self {
            Self::Write(write) if write.key.len() % 3 == 0 => run_swap(db, write, before),
            Self::Write(Write { keyspace, key, value }) => match value {
                Some(value) => db.keyspace(keyspace)?.put(key, value),
                // An entry that has expired must hide older values as a tombstone does.
                None if key.len() % 2 == 0 => {
                    db.keyspace(keyspace)?.put_with_ttl(key, [0; 200], Duration::ZERO)
                }
                None => db.keyspace(keyspace)?.delete(key),
            },
            Self::Batch(writes) => {
                let mut batch = Batch::new();
                if self.is_durability_barrier() {
                    batch.set_durability(Durability::Sync);
                }
                for Write { keyspace, key, value } in writes {
                    match (&**keyspace, value) {
                        (DEFAULT_KEYSPACE, Some(value)) if value.len() % 3 == 0 => {
                            batch.put_with_ttl(key, value, LONG_TTL)
                        }
                        (DEFAULT_KEYSPACE, Some(value)) => batch.put(key, value),
                        (DEFAULT_KEYSPACE, None) => batch.delete(key),
                        (_, Some(value)) => batch.put_in(&db.keyspace(keyspace)?, key, value),
                        (_, None) => batch.delete_in(&db.keyspace(keyspace)?, key),
                    }
                }
                db.write(batch)
            }
            Self::DeleteRange(delete) => delete.run(db, before),
            Self::Transaction(writes) if writes.len() % 2 == 0 => {
                db.run_transaction(|transaction| add_writes(db, transaction, writes, before))
            }
            Self::Transaction(writes) => {
                let mut transaction = db.transaction();
                add_writes(db, &mut transaction, writes, before).and_then(|()| transaction.commit())
            }
            Self::InsertIfAbsent(name, entries) => {
                let inserted = match &entries[..] {
                    [(key, value)] => vec![db.keyspace(name)?.insert_if_absent(key, value)?],
                    _ => db.keyspace(name)?.insert_many_if_absent(entries)?,
                };
                let is_new = |(index, (key, _)): (usize, &(Vec<u8>, _))| {
                    !before[name].contains_key(key) && entries[..index].iter().all(|e| e.0 != *key)
                };
                assert_eq!(inserted, entries.iter().enumerate().map(is_new).collect::<Vec<_>>());
                Ok(())
            }
            Self::Ingest(keyspace, entries) => db.keyspace(keyspace)?.ingest(entries),
            Self::TryIngest(name, entries) => db.keyspace(name)?.try_ingest(entries.iter().map(Ok)),
            Self::AbortedIngest(name, entries) => {
                // `None` is the source's error, and `Some` an error of the store.
                let source = entries.iter().map(Ok).chain([Err(None)]);
                db.keyspace(name)?.try_ingest(source).unwrap_err().map_or(Ok(()), Err)
            }
            Self::CreateKeyspace(name, options) => db.create_keyspace(name, *options).map(drop),
            Self::DropKeyspace(name) => db.drop_keyspace(name),
            Self::Sync => db.sync(),
            Self::Flush => db.flush(),
            Self::Compact => db.compact(),
            Self::CompactRange(name, bounds) => db.keyspace(name)?.compact_range(bounds.clone()),
            Self::RebuildFilters => db.rebuild_filters(),
            Self::Tune(keyspace, absent) => db.keyspace(keyspace)?.tune(absent),
            Self::SetBudget(budget) => db.set_filter_budget(*budget),
            Self::Rebalance => db.rebalance(),
            Self::Checkpoint(dir) => db.checkpoint(dir),
            Self::Reopen | Self::ReopenDuringCompaction => {
                match self {
                    Self::Reopen => slot.take().unwrap().close()?,
                    _ => close_during_compaction(&slot.take().unwrap())?,
                }
                *slot = Some(Db::open(STORE_PATH, options.clone())?);
                Ok(())
            }
        }
    }
}

fn close_during_compaction(db: &Db) -> Result<()> {
    db.flush()?;
    let initial_bytes = db.stats().bytes_written;
    thread::scope(|scope| {
        let compaction = scope.spawn(|| db.compact());
        while db.stats().bytes_written == initial_bytes && !compaction.is_finished() {
            thread::yield_now();
        }
        let close_result = db.clone().close();
        match compaction.join().unwrap() {
            Ok(()) | Err(Error::Closed) => close_result,
            Err(error) => Err(error),
        }
    })
}

/// Runs `write` as an `update` or a `compare_and_swap`, asserting that it sees the old value.
fn run_swap(db: &Db, Write { keyspace, key, value }: &Write, before: &StoreContents) -> Result<()> {
    let (old, keyspace) = (before[keyspace].get(key).map(|old| &**old), db.keyspace(keyspace)?);
    assert!(!keyspace.compare_and_swap(key, Some(b"never stored"), None)?);
    if key.len() % 2 == 0 {
        assert!(keyspace.compare_and_swap(key, old, value.as_deref())?);
    } else {
        let new = keyspace.update(key, |found| {
            assert_eq!(found, old);
            value.clone()
        })?;
        assert_eq!(new.as_deref(), value.as_deref());
    }
    Ok(())
}

/// Adds `writes` to `transaction`, asserting that it reads its own writes.
fn add_writes(
    db: &Db,
    transaction: &mut Transaction,
    writes: &[Write],
    before: &StoreContents,
) -> Result<()> {
    let mut contents = before.clone();
    for write in writes {
        let keyspace = db.keyspace(&write.keyspace)?;
        let found = transaction.get_in(&keyspace, &write.key)?;
        assert_eq!(found.as_deref(), contents[&write.keyspace].get(&write.key).map(|v| &**v));
        assert_eq!(transaction.contains_key_in(&keyspace, &write.key)?, found.is_some());
        assert_eq!(transaction.multi_get_in(&keyspace, &[&write.key])?, [found]);
        match &write.value {
            Some(value) => transaction.put_in(&keyspace, &write.key, value),
            None => transaction.delete_in(&keyspace, &write.key),
        }
        write.apply(&mut contents);
    }
    let rng = &mut StdRng::seed_from_u64(writes.len() as u64);
    for (name, entries) in &contents {
        let bounds = random_bounds(rng, entries);
        let found = transaction.range_in(&db.keyspace(name)?, bounds.clone());
        super::reading::check_scan(found, super::reading::select_range(entries, &bounds), rng);
    }
    Ok(())
}
