//! Checks whether cold tables are still cold.
//!
//! A cold table gets a large filter and so hardly any probes. Without a check of its own, the store
//! would waste many probes on other tables before it saw that this one is cached again.

use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

use super::service::FilterService;

/// Enough fast reads in a row to end the cold state, unless most of the table was cached already.
const MAX_READ_COUNT: usize = 16;

impl FilterService {
    /// Times reads of random blocks of one cold table, up to the first that is slow. Tables are chosen
    /// by their keys, as the bytes that a wrong cost misplaces are.
    pub(super) fn check_cold_table(&self) {
        let random = RandomState::new();
        let set = self.set.lock();
        let Some((id, handle)) = set.manager.select_cold_filter(random.hash_one(())) else {
            return;
        };
        let Some(table) = set.registry.tables.get(&id) else { return };
        let file = table.file.clone();
        drop(set);
        for index in 0..MAX_READ_COUNT {
            let offset = random.hash_one(index) % file.data_bytes().max(1);
            let start_time = Instant::now();
            // A read error is reported to whatever needs that block.
            if file.visit_entries_at(offset, |_| {}).is_err()
                || !handle.record_test_read(start_time.elapsed())
            {
                return;
            }
        }
    }
}
