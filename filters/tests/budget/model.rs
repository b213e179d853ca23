//! Random sequences of operations, checked against a model of the files and the probe counts.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tamis_filters::FilterKind;
use tamis_filters::budget::{Allocation, ProbeCounts};

use crate::fixtures::{DataFile, EngineFixture, encode_key};

const ID_COUNT: u64 = 40;

/// The expected avoided, wasted and useful probes.
type ExpectedCounts = [u64; 3];

fn to_array(counts: ProbeCounts) -> ExpectedCounts {
    [counts.avoided, counts.wasted, counts.useful]
}

struct ModelTest<'a> {
    /// Each group has one file of every kind over the same keys.
    file_groups: &'a [Vec<DataFile>],
    random: SmallRng,
    engine: EngineFixture,
    counts_by_id: BTreeMap<u64, ExpectedCounts>,
    total_counts: ExpectedCounts,
}

impl ModelTest<'_> {
    fn run_step(&mut self) {
        let Self { random, engine, .. } = self;
        let id = random.random_range(0..ID_COUNT);
        match random.random_range(0..20) {
            0..5 => {
                let file = self.file_groups.choose(random).unwrap().choose(random).unwrap();
                let predecessors = [(); 3].map(|()| random.random_range(0..ID_COUNT));
                engine.register_file(id, random.random_range(0..4), file, &predecessors);
                self.counts_by_id.insert(id, [0; 3]);
            }
            5..7 => {
                let Some(file) = engine.source.files.get_mut(&id) else { return };
                let group = self.file_groups.iter().find(|group| group[0].numbers == file.numbers);
                *file = group.unwrap().choose(random).unwrap().clone();
                engine.manager.replace_filter(id, &file.parse_filter());
            }
            7 => engine.manager.move_filter(id, random.random_range(0..4)),
            8..10 => {
                engine.retire_file(id);
                self.counts_by_id.remove(&id);
            }
            10 => {
                let max_bytes = *[0, 300, 5_000, 40_000, 40_000, 400_000].choose(random).unwrap();
                engine.manager.set_budget_bytes(random.random_range(0..=max_bytes));
            }
            11 => {
                use Allocation::{Adaptive, Monkey, Uniform};
                let allocation = *[Adaptive, Adaptive, Monkey, Uniform].choose(random).unwrap();
                engine.manager.set_allocation(allocation);
            }
            12..16 => self.resize_filters(),
            _ => self.run_lookups(id),
        }
    }

    fn resize_filters(&mut self) {
        let Self { random, engine, .. } = self;
        let failing_id = random.random_range(0..4 * ID_COUNT);
        engine.source.failing_ids = BTreeSet::from([failing_id]);
        engine.source.resized_ids.clear();
        let before = engine.manager.collect_stats();
        let report =
            if random.random() { engine.load_new_filters() } else { engine.rebalance_filters() };
        assert!(report.failures.iter().all(|failure| failure.0 == failing_id), "{report:?}");

        let after = engine.manager.collect_stats();
        let filter_bytes: u64 = after.values().map(|stats| stats.resident_bytes).sum();
        assert_eq!(filter_bytes + engine.manager.cache_bytes(), engine.manager.resident_bytes());
        for (id, stats) in &after {
            let has_changed = stats.resident_bytes != before[id].resident_bytes;
            assert!(!has_changed || engine.source.resized_ids.contains(id), "unreported id {id}");
            assert!((0.0..1.000_001).contains(&stats.predicted_rate), "{stats:?}");
        }
        let counts = after.iter().map(|(&id, stats)| (id, to_array(stats.probe_counts)));
        assert_eq!(counts.collect::<BTreeMap<_, _>>(), self.counts_by_id);
        assert_eq!(to_array(engine.manager.probe_counts()), self.total_counts);
    }

    fn run_lookups(&mut self, id: u64) {
        let Some(file) = self.engine.source.files.get(&id) else { return };
        // Few distinct keys, so that the cache has hits. Many are stored in other files.
        let numbers = file.numbers.start.saturating_sub(50)..file.numbers.end + 50;
        for _ in 0..self.random.random_range(0..3000) {
            let number = self.random.random_range(numbers.clone());
            let key = encode_key(number, self.random.random_range(0..2));
            let outcome_index =
                usize::from(self.engine.lookup_key(id, key)) + usize::from(file.contains_key(key));
            self.counts_by_id.get_mut(&id).unwrap()[outcome_index] += 1;
            self.total_counts[outcome_index] += 1;
        }
    }
}

#[test]
fn random_operations_keep_the_budget_the_keys_and_exact_counts() {
    let create_group = |numbers: std::ops::Range<u32>| -> Vec<DataFile> {
        FilterKind::ALL.iter().map(|&kind| DataFile::new(kind, numbers.clone())).collect()
    };
    let file_groups = [7..7, 30..31, 0..60, 40..1500, 1000..4000].map(create_group);
    for (file, &kind) in file_groups[4].iter().zip(FilterKind::ALL).skip(1) {
        assert_eq!(file.parse_filter().layout().kind(), kind);
    }

    let mut cache_hit_count = 0;
    for seed in 0..12 {
        println!("seed {seed}");
        let mut test = ModelTest {
            file_groups: &file_groups,
            random: SmallRng::seed_from_u64(seed),
            engine: EngineFixture::new(30_000),
            counts_by_id: BTreeMap::new(),
            total_counts: [0; 3],
        };
        (0..600).for_each(|_| test.run_step());
        test.engine.assert_no_false_negatives();
        assert!(test.total_counts.iter().all(|&count| count > 0), "{:?}", test.total_counts);
        cache_hit_count += test.engine.manager.probe_context().cache_hit_count();

        (0..ID_COUNT).for_each(|id| test.engine.retire_file(id));
        test.engine.rebalance_filters();
        assert_eq!(test.engine.manager.resident_bytes(), 0);
    }
    assert!(cache_hit_count > 0);
}
