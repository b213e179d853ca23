//! The step of a script that deletes a range: alone, or between writes of a batch or transaction.

use std::ops::RangeBounds;

use rand::prelude::*;
use tamis::{Batch, Db, Result};

use super::StoreContents;
use super::reading::{Bounds, check_scan, random_bounds, select_entries};
use super::script::{Write, random_write};

#[derive(Debug, Clone)]
pub struct RangeDelete {
    keyspace: String,
    bounds: Bounds,
    /// The writes before and after it.
    writes: [Vec<Write>; 2],
    is_transaction: bool,
}

impl RangeDelete {
    pub fn random(rng: &mut StdRng, contents: &StoreContents) -> Self {
        let (keyspace, entries) = contents.iter().choose(rng).unwrap();
        let count = rng.random_range(0..3) * 4;
        let writes = [(); 2].map(|()| (0..count).map(|_| random_write(rng, contents)).collect());
        let (bounds, is_transaction) = (random_bounds(rng, entries), rng.random_ratio(1, 3));
        Self { keyspace: keyspace.clone(), bounds, writes, is_transaction }
    }

    pub fn new(keyspace: &str, bounds: Bounds) -> Self {
        Self {
            keyspace: keyspace.into(),
            bounds,
            writes: Default::default(),
            is_transaction: false,
        }
    }

    pub fn apply(&self, contents: &mut StoreContents) {
        self.writes[0].iter().for_each(|write| write.apply(contents));
        contents.get_mut(&self.keyspace).unwrap().retain(|key, _| !self.bounds.contains(key));
        self.writes[1].iter().for_each(|write| write.apply(contents));
    }

    /// Runs on a store that holds `before`. A transaction must read its own writes.
    pub fn run(&self, db: &Db, before: &StoreContents) -> Result<()> {
        let keyspace = db.keyspace(&self.keyspace)?;
        // A batch and a transaction have the same writing methods, and no trait for them.
        macro_rules! add_operations {
            ($target:expr) => {
                for (index, writes) in self.writes.iter().enumerate() {
                    if index == 1 {
                        $target.delete_range_in(&keyspace, self.bounds.clone());
                    }
                    for Write { keyspace, key, value } in writes {
                        match value {
                            Some(value) => $target.put_in(&db.keyspace(keyspace)?, key, value),
                            None => $target.delete_in(&db.keyspace(keyspace)?, key),
                        }
                    }
                }
            };
        }
        if self.is_transaction {
            let (mut transaction, mut after) = (db.transaction(), before.clone());
            add_operations!(transaction);
            self.apply(&mut after);
            let entries = &after[&self.keyspace];
            let rng = &mut StdRng::seed_from_u64(entries.len() as u64);
            check_scan(transaction.range_in(&keyspace, ..), select_entries(entries, |_| true), rng);
            for key in before[&self.keyspace].keys() {
                let found = transaction.get_in(&keyspace, key)?;
                assert_eq!(found.as_deref(), entries.get(key).map(|value| &**value));
            }
            transaction.commit()
        } else if self.writes[0].is_empty() {
            keyspace.delete_range(self.bounds.clone())
        } else {
            let mut batch = Batch::new();
            add_operations!(batch);
            db.write(batch)
        }
    }
}
