//! The time in which a reader catches up with a writer: by `refresh`, and by opening the store again.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use serde::Serialize;
use tamis::{Db, Options};

use super::range_deletes::find_median;
use super::{Scale, StoreFixture, ingest_runs};
use crate::Result;
use crate::workload::KeyGenerator;

const ROUND_COUNT: usize = 9;
const VALUE: &[u8] = &[7; 100];
/// The pause between two refreshes beside a writer that never pauses.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What the writer does between two refreshes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// Its description.
    pub name: &'static str,
    /// `None` for puts without a pause, on another thread.
    #[serde(skip)]
    put_count: Option<usize>,
    #[serde(skip)]
    flushes: bool,
}

/// The first leave the log empty, which is the best case for opening.
const CHANGES: [Change; 5] = [
    Change { name: "nothing", put_count: Some(0), flushes: false },
    Change { name: "1,000 puts and a flush", put_count: Some(1000), flushes: true },
    Change { name: "10 puts", put_count: Some(10), flushes: false },
    Change { name: "1,000 puts", put_count: Some(1000), flushes: false },
    Change { name: "puts at full speed for 10 ms", put_count: None, flushes: false },
];

/// Median times in microseconds.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// What the reader catches up with.
    #[serde(flatten)]
    pub change: Change,
    /// Of `refresh`, which includes loading the new filters.
    pub refresh_micros: f64,
    /// Until a read-only opening returns. A large store has no filters in memory then.
    pub open_micros: f64,
    /// Until it has also loaded its filters and indexes.
    pub loaded_micros: f64,
}

/// Measures each change on one store of `scale`, with the default write buffer.
pub fn run(scale: Scale) -> Result<Vec<Row>> {
    let (store, mut generator) = (StoreFixture::empty(scale.options())?, KeyGenerator::new(1));
    ingest_runs(&store, &generator.generate_stored(scale.key_count()), VALUE)?;
    store.settle()?;
    let reader = Db::open(store.path(), Options::default().read_only(true))?;
    reader.settle()?;
    let mut put_keys =
        |count| generator.generate_stored(count).iter().try_for_each(|key| store.put(key, VALUE));
    let measure_change = |change: Change| {
        let Some(put_count) = change.put_count else {
            let is_finished = AtomicBool::new(false);
            return std::thread::scope(|scope| {
                let writer = scope.spawn(|| {
                    (0..).take_while(|_| !is_finished.load(Relaxed)).try_for_each(|_| put_keys(100))
                });
                let row = measure_rounds(change, &store, &reader, || {
                    std::thread::sleep(POLL_INTERVAL);
                    Ok(())
                });
                is_finished.store(true, Relaxed);
                writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                row
            });
        };
        measure_rounds(change, &store, &reader, || {
            put_keys(put_count)?;
            if change.flushes { store.flush().and_then(|()| store.settle()) } else { Ok(()) }
        })
    };
    CHANGES.into_iter().map(measure_change).collect()
}

fn measure_rounds(
    change: Change,
    store: &StoreFixture,
    reader: &Db,
    mut write: impl FnMut() -> tamis::Result<()>,
) -> Result<Row> {
    let mut times = [const { Vec::new() }; 3];
    let mut record_time =
        |index: usize, start: Instant| times[index].push(1e6 * start.elapsed().as_secs_f64());
    for round in 0..ROUND_COUNT {
        reader.refresh()?;
        write()?;
        let marker = format!("{} {round}", change.name);
        let has_marker = change.put_count != Some(0) && !change.flushes;
        has_marker.then(|| store.put(&marker, "")).transpose()?;
        let start_time = Instant::now();
        reader.refresh()?;
        record_time(0, start_time);
        assert_eq!(reader.contains_key(&marker)?, has_marker, "the reader lacks {marker:?}");

        let start_time = Instant::now();
        let reopened = Db::open(store.path(), Options::default().read_only(true))?;
        record_time(1, start_time);
        reopened.settle()?;
        record_time(2, start_time);
    }
    let [refresh_micros, open_micros, loaded_micros] = times.map(find_median);
    Ok(Row { change, refresh_micros, open_micros, loaded_micros })
}
