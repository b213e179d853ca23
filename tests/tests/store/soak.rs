//! Soak test: concurrent reads, writes, compactions and rebalancing, with resource leak checks.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use rand::prelude::*;
use tamis::hooks::Event;
use tamis::{Db, FilterBudget, Value};

use crate::support::heap::HEAP;
use crate::support::{buffered_options, child, is_full_run, key, select_size};

const WRITER_COUNT: u64 = 2;
const MIN_FLUSH_COUNT: u64 = 60;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// Each key goes through numbered versions, of which every third is a delete.
struct SoakTest {
    db: Db,
    /// For each key, the version whose write has begun and the one whose write has returned.
    versions: Vec<[AtomicU64; 2]>,
    stopped: AtomicBool,
}

fn is_delete(version: u64) -> bool {
    version.is_multiple_of(3)
}

impl SoakTest {
    fn key_count(&self) -> u64 {
        self.versions.len() as u64
    }

    fn write(&self, writer: u64, rng: &mut StdRng) {
        let number = rng.random_range(0..self.key_count() / WRITER_COUNT) * WRITER_COUNT + writer;
        let [started, returned] = &self.versions[number as usize];
        let version = started.fetch_add(1, SeqCst) + 1;
        match is_delete(version) {
            true => self.db.delete(key(number)).unwrap(),
            false => self.db.put(key(number), version.to_le_bytes().repeat(8)).unwrap(),
        }
        returned.store(version, SeqCst);
    }

    fn read(&self, rng: &mut StdRng) {
        let start = rng.random_range(0..self.key_count() - 16);
        let keys: Vec<_> = (start..start + 16).map(key).collect();
        let versions = &self.versions[start as usize..][..16];
        let oldest: Vec<_> = versions.iter().map(|[_, returned]| returned.load(SeqCst)).collect();
        let found: Vec<Option<Value>> = match rng.random_range(0..4) {
            0 => keys.iter().map(|key| self.db.get(key).unwrap()).collect(),
            1 => self.db.multi_get(&keys).unwrap(),
            2 => self.db.snapshot().multi_get(&keys).unwrap(),
            _ => {
                let mut scan =
                    self.db.range(key(start)..key(start + 16)).map(Result::unwrap).peekable();
                keys.iter().map(|key| Some(scan.next_if(|entry| *entry.0 == **key)?.1)).collect()
            }
        };
        for ((found, oldest), [started, _]) in found.into_iter().zip(oldest).zip(versions) {
            let found = found.map(|value| u64::from_le_bytes(*value.first_chunk().unwrap()));
            let mut allowed = (oldest..=started.load(SeqCst)).map(|v| (!is_delete(v)).then_some(v));
            assert!(allowed.any(|version| version == found), "{found:?} after version {oldest}");
        }
        assert!(!self.db.contains_key([&keys[0][..], b"/absent"].concat()).unwrap());
    }

    fn run_maintenance(&self, rng: &mut StdRng) {
        thread::sleep(SAMPLE_INTERVAL);
        let budget = FilterBudget::BitsPerKey(rng.random_range(0.0..20.0));
        match rng.random_range(0..20) {
            0 => self.db.compact().unwrap(),
            1 => self.db.rebuild_filters().unwrap(),
            2 => {
                let temporary = self.db.create_keyspace("temporary", Default::default()).unwrap();
                temporary.ingest((0..1_000).map(|number| (key(number), ""))).unwrap();
                temporary.put("logged", "").unwrap();
                self.db.drop_keyspace("temporary").unwrap();
            }
            3..8 => self.db.set_filter_budget(budget).unwrap(),
            _ => self.db.rebalance().unwrap(),
        }
        let stats = self.db.stats();
        assert!(stats.filter_bytes <= stats.filter_budget_bytes);
    }

    fn run_role(&self, role: u64) -> usize {
        let rng = &mut StdRng::seed_from_u64(role);
        let run_operation = |_| match role {
            0..WRITER_COUNT => self.write(role, rng),
            WRITER_COUNT => self.run_maintenance(rng),
            _ => self.read(rng),
        };
        (0u64..).take_while(|_| !self.stopped.load(SeqCst)).map(run_operation).count()
    }
}

const RESOURCE_NAMES: [&str; 5] =
    ["KiB of live heap", "KiB of resident heap", "open files", "mapped files", "KiB on disk"];

fn measure_resources(dir: &Path) -> [u64; 5] {
    let read_proc_file =
        |name| std::fs::read_to_string(Path::new("/proc/self").join(name)).unwrap();
    let status = read_proc_file("status");
    let heap = status.split_whitespace().skip_while(|word| *word != "RssAnon:").nth(1);
    let sizes =
        dir.read_dir().unwrap().filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len()));
    [
        HEAP.allocated() as u64 >> 10,
        heap.unwrap().parse().unwrap(),
        std::fs::read_dir("/proc/self/fd").unwrap().count() as u64,
        read_proc_file("maps").matches(dir.file_name().unwrap().to_str().unwrap()).count() as u64,
        sizes.sum::<u64>() >> 10,
    ]
}

/// The allowed growth of each resource in an idle, compacted store. A leak of one memtable, file
/// descriptor, mapping or table per flush exceeds it within `MIN_FLUSH_COUNT` flushes.
fn get_idle_limits(key_count: u64) -> [u64; 5] {
    let data_kib = key_count * 100 / 1024;
    [2048 + data_kib, 64 << 10, 8, 8 + data_kib / 4, 256 + 2 * data_kib]
}

/// Asserts that no resource's mean in the last fifth of `samples` is 1.5 times that in the second.
fn assert_no_growth(samples: &[[u64; 5]]) {
    let mut growing: Vec<&&str> = Vec::new();
    for (index, name) in RESOURCE_NAMES.iter().enumerate() {
        let mean =
            |part: &[[u64; 5]]| part.iter().map(|s| s[index]).sum::<u64>() / part.len() as u64;
        let quintile_means: Vec<_> = samples.chunks(samples.len() / 5).map(mean).collect();
        eprintln!("{name} in each fifth of the run: {quintile_means:?}");
        growing.extend((quintile_means[4] > quintile_means[1] * 3 / 2 + 2).then_some(name));
    }
    assert!(growing.is_empty(), "{growing:?} keep growing");
}

#[test]
#[cfg(target_os = "linux")]
fn readers_see_acknowledged_writes_and_resource_use_is_bounded() {
    child::run_isolated("", |dir| {
        let options = buffered_options()
            .write_buffer_bytes(select_size(32 << 10, 256 << 10))
            .table_bytes(128 << 10);
        let flush_count = Arc::new(AtomicU64::new(0));
        let listener_count = flush_count.clone();
        let options = options.listener(move |event: &Event| {
            listener_count.fetch_add(matches!(event, Event::Flush { .. }).into(), SeqCst);
        });
        let soak = &SoakTest {
            db: Db::open(dir, options.clone()).unwrap(),
            versions: (0..select_size(2_000, 30_000)).map(|_| Default::default()).collect(),
            stopped: AtomicBool::new(false),
        };
        let (initial, mut samples) = (measure_resources(dir), Vec::new());
        let counts = thread::scope(|scope| {
            let threads = [0, 1, 2, 3, 4].map(|role| scope.spawn(move || soak.run_role(role)));
            // Counting samples excludes any time during which the process is suspended.
            while (samples.len() < select_size(30, 6_000)
                || flush_count.load(SeqCst) < MIN_FLUSH_COUNT)
                && !threads.iter().any(|t| t.is_finished())
            {
                thread::sleep(SAMPLE_INTERVAL);
                samples.push(measure_resources(dir));
            }
            soak.stopped.store(true, SeqCst);
            threads.map(|thread| thread.join().unwrap())
        });
        eprintln!("operations by role (2 writers, maintenance, 2 readers): {counts:?}");
        assert!(counts[WRITER_COUNT as usize] >= select_size(1, 400), "writers starve maintenance");
        // A quick run is too short for a trend, so it relies on the idle limits alone.
        if is_full_run() {
            assert_no_growth(&samples);
        }
        soak.db.compact().and_then(|()| soak.db.settle()).unwrap();
        drop(samples);
        let (idle, flush_count) = (measure_resources(dir), flush_count.load(SeqCst));
        eprintln!(
            "after {flush_count} flushes, {RESOURCE_NAMES:?}: {idle:?}, initially {initial:?}"
        );
        for (index, limit) in get_idle_limits(soak.key_count()).into_iter().enumerate() {
            let (name, growth) =
                (RESOURCE_NAMES[index], idle[index].saturating_sub(initial[index]));
            assert!(growth <= limit, "{name} grew by {growth}, expected at most {limit}");
        }
        soak.db.clone().close().unwrap();
        assert!(tamis::verify(dir, options).unwrap().is_sound());
    });
}
