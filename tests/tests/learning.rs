//! Learned filters in the store, with keys from two synthetic word distributions.

#![allow(clippy::unwrap_used, missing_docs, reason = "a panic in a helper fails the test")]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis::hooks::{FilterChoice, FilterRequest, TableInfo};
use tamis::{Allocation, Db, FilterBudget, FilterKind, Model, Models, Options};
use tamis_bench::store::{Scale, StoreFixture, WordLists, policy, tuned};

const BUDGET: FilterBudget = FilterBudget::BitsPerKey(5.0);
/// The false-positive rate of a plain ribbon filter at `BUDGET`.
const RIBBON_RATE: f64 = 1.0 / 32.0;

/// Generates words of seven syllables, which makes duplicates improbable. The two distributions
/// share half of their consonants.
fn generate_words(consonants: &[u8], count: usize, seed: u64) -> Vec<Vec<u8>> {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut pick_letter = |letters: &[u8]| letters[rng.random_range(0..letters.len())];
    let mut word = |_| {
        // The first letter has one distribution, so key ranges cannot separate the two sets.
        let first = pick_letter(b"bcdfglmnprstvwxz");
        [first]
            .into_iter()
            .chain((0..7).flat_map(|_| [pick_letter(b"aeiou"), pick_letter(consonants)]))
            .collect()
    };
    (0..count).map(&mut word).collect()
}

fn generate_members(count: usize, seed: u64) -> Vec<Vec<u8>> {
    generate_words(b"bcdfglmnprs", count, seed)
}

fn generate_non_members(count: usize, seed: u64) -> Vec<Vec<u8>> {
    generate_words(b"lmnprstvwxz", count, seed)
}

fn budget_options() -> Options {
    Options::default().filter_budget(BUDGET)
}

/// While `is_cold` is set, a probe costs as much as on a spinning disk.
fn options_with_cold_flag(is_cold: &Arc<AtomicBool>) -> Options {
    let is_cold = Arc::clone(is_cold);
    budget_options()
        .probe_cost(move |_: &TableInfo| Ok(if is_cold.load(Relaxed) { 1e4 } else { 1.0 }))
}

/// Adds one run.
fn ingest(db: &Db, keys: &[Vec<u8>]) {
    let mut keys = keys.to_vec();
    keys.sort();
    db.ingest(keys.iter().map(|key| (key, ""))).unwrap();
}

fn create_store(options: Options, keys: &[Vec<u8>]) -> StoreFixture {
    let store = StoreFixture::empty(options).unwrap();
    ingest(&store, keys);
    store
}

fn get_filter_kinds(db: &Db) -> Vec<FilterKind> {
    db.stats().runs.iter().flat_map(|run| &run.tables).map(|table| table.kind.unwrap()).collect()
}

fn assert_finds_all(store: &StoreFixture, keys: &[Vec<u8>]) {
    assert!(keys.iter().all(|key| store.get_uncounted(key).unwrap().is_some()));
}

fn measure_waste(store: &StoreFixture, absent: &[Vec<u8>]) -> f64 {
    store.replay_lookups(absent).unwrap().wasted_probe_rate()
}

#[test]
fn learned_filters_persist_across_flush_compaction_and_reopen() {
    let stored = generate_members(30_000, 1);
    for kind in [FilterKind::Learned, FilterKind::Sandwich, FilterKind::Partitioned] {
        let options = budget_options().filter_kind(kind).allocation(Allocation::Monkey);
        let store = create_store(options.clone(), &stored[..25_000]);
        assert_eq!(get_filter_kinds(&store), [FilterKind::Ribbon], "there is no sample yet");
        store.tune(&generate_non_members(5000, 2)).unwrap();
        stored[25_000..].iter().for_each(|key| store.put(key, "").unwrap());
        store.flush().unwrap();
        assert_eq!(get_filter_kinds(&store), [kind; 2]);
        assert_finds_all(&store, &stored);

        let store = store.reopen(options).unwrap();
        store.compact().unwrap();
        store.rebuild_filters().unwrap();
        assert_eq!(get_filter_kinds(&store), [kind]);
        assert_finds_all(&store, &stored);
        assert!(measure_waste(&store, &generate_non_members(20_000, 3)) < RIBBON_RATE / 2.0);
    }
}

#[test]
fn tuning_persists_and_allocation_is_locally_optimal() {
    let (stored, absent) = (generate_members(100_000, 1), generate_non_members(60_000, 2));
    let found = tuned::run(&WordLists::new(&stored, &absent).unwrap(), BUDGET, 1 << 20).unwrap();
    for tuned::LifecycleStage { name, tuned, plain } in &found.stages {
        assert!(8 * tuned.probes.probes_wasted < plain.probes.probes_wasted, "{name}");
    }
    let has_model = found.divided.runs.iter().map(|run| run.model_bytes > 0);
    assert!(has_model.eq([false, true, false, true]));
    for moved in &found.moves {
        let [before, after] = [moved.before, moved.after]
            .map(|[source, target]| (source.probes_wasted + target.probes_wasted) as f64);
        assert!(moved.after[1].filter_bytes > moved.before[1].filter_bytes, "{moved:?}");
        assert!(after >= before - 4.0 * before.sqrt(), "{moved:?}");
    }
}

#[test]
fn shared_model_is_inherited_by_compaction_output() {
    let stored = generate_members(60_000, 1);
    let store = create_store(budget_options().table_bytes(128 << 10), &stored);
    store.tune(&generate_non_members(2500, 2)).unwrap();
    assert!(
        get_filter_kinds(&store).len() > 5,
        "each table's own sample must be too small to train on"
    );
    assert!(measure_waste(&store, &generate_non_members(20_000, 3)) < RIBBON_RATE / 4.0);

    let store = store.reopen(budget_options()).unwrap();
    ingest(&store, &generate_members(2000, 4));
    store.compact().unwrap();
    assert_eq!(get_filter_kinds(&store), [FilterKind::Partitioned]);
    assert!(measure_waste(&store, &generate_non_members(20_000, 5)) < RIBBON_RATE / 4.0);
    assert_finds_all(&store, &stored);
}

#[test]
fn sequential_lookups_do_not_starve_sampled_tables() {
    let [mut stored, mut sorted_lookups] =
        [generate_members(40_000, 1), generate_non_members(120_000, 3)];
    stored.sort();
    sorted_lookups.sort();
    let store = create_store(budget_options(), &stored[..34_000]);
    ingest(&store, &stored[34_000..]);
    store.tune(&generate_non_members(120_000, 2)).unwrap();
    let store = store.reopen(budget_options()).unwrap();
    let get_unvisited_run_bits = || store.stats().runs[0].bits_per_key;
    let before = get_unvisited_run_bits();
    for keys in sorted_lookups[..80_000].chunks(10_000) {
        store.replay_lookups(keys).unwrap();
        store.settle().unwrap();
    }
    assert!(
        get_unvisited_run_bits() > before - 4.0,
        "{} bits, down from {before}",
        get_unvisited_run_bits()
    );
}

#[test]
fn inseparable_samples_train_no_model() {
    let stored = generate_members(20_000, 1);
    let store = create_store(budget_options(), &stored);
    for sample in [&generate_members(20_000, 2), &stored, &Vec::new()] {
        store.tune(sample).unwrap();
        assert_eq!(get_filter_kinds(&store), [FilterKind::Ribbon]);
    }
}

#[test]
fn model_is_trained_dropped_and_retrained_as_lookups_shift() {
    let stored = generate_members(50_000, 1);
    let store = create_store(options_with_cold_flag(&Arc::new(true.into())), &stored);
    // Runs one round of lookups and `settle` per seed. Returns each round's wasted probe rate.
    let run_rounds = |generate_keys: fn(usize, u64) -> Vec<Vec<u8>>, seeds: Range<u64>| {
        let run_round = |seed| {
            let rate = measure_waste(&store, &generate_keys(20_000, seed));
            store.settle().unwrap();
            assert_finds_all(&store, &stored);
            rate
        };
        seeds.map(run_round).collect::<Vec<_>>()
    };
    let rates = run_rounds(generate_non_members, 10..15);
    assert!(rates[4] < RIBBON_RATE / 10.0, "{rates:?}");
    let rates = run_rounds(generate_members, 20..24);
    assert!(rates[3] < 1.5 * RIBBON_RATE, "{rates:?}");
    assert_eq!(get_filter_kinds(&store), [FilterKind::Ribbon]);
    // Training backs off after failed attempts. Once retrained, the model must stay in use.
    let rates = run_rounds(generate_non_members, 30..45);
    assert!(rates[10..].iter().all(|rate| *rate < RIBBON_RATE / 10.0), "{rates:?}");
}

/// Looks up 20,000 learnable keys for each seed, and returns the resident bytes of models.
fn run_learnable_rounds(store: &StoreFixture, seeds: Range<u64>) -> u64 {
    for seed in seeds {
        store.replay_lookups(generate_non_members(20_000, seed)).unwrap();
        store.settle().unwrap();
    }
    store.stats().runs.iter().map(|run| run.model_bytes).sum()
}

#[test]
fn automatic_model_is_used_only_while_probes_are_expensive() {
    let (stored, is_cold) = (generate_members(30_000, 1), Arc::new(AtomicBool::new(false)));
    let store = create_store(options_with_cold_flag(&is_cold), &stored);
    run_learnable_rounds(&store, 10..20);
    assert_eq!(get_filter_kinds(&store), [FilterKind::Ribbon]);
    is_cold.store(true, Relaxed);
    assert!(run_learnable_rounds(&store, 20..24) > 0);
    ingest(&store, &generate_members(2000, 2));
    assert_eq!(get_filter_kinds(&store), [FilterKind::Ribbon, FilterKind::Partitioned]);
    store.compact().unwrap();
    assert_eq!(get_filter_kinds(&store), [FilterKind::Partitioned]);

    // The model is suspended and resumed with no rebuild, also after a restart.
    let store = store.reopen(options_with_cold_flag(&is_cold)).unwrap();
    for (seed, expected_use) in [(30, false), (31, true), (32, false)] {
        is_cold.store(expected_use, Relaxed);
        assert_eq!(run_learnable_rounds(&store, seed..seed + 1) > 0, expected_use);
        assert_eq!(get_filter_kinds(&store), [FilterKind::Partitioned]);
        assert!(measure_waste(&store, &generate_non_members(10_000, 3)) < 1.5 * RIBBON_RATE);
        assert_finds_all(&store, &stored);
    }
    run_learnable_rounds(&store, 40..47);
    assert_eq!(get_filter_kinds(&store), [FilterKind::Ribbon]);
    assert_finds_all(&store, &stored);
}

#[test]
fn tuned_and_forced_models_are_used_on_cached_tables() {
    let stored = generate_members(20_000, 1);
    let tuned = create_store(budget_options(), &stored);
    tuned.tune(&generate_non_members(5000, 2)).unwrap();
    let forced = create_store(budget_options().filter_kind(FilterKind::Partitioned), &stored);
    for store in [tuned.reopen(budget_options()).unwrap(), forced] {
        assert!(run_learnable_rounds(&store, 10..17) > 0);
        assert!(measure_waste(&store, &generate_non_members(20_000, 3)) < RIBBON_RATE / 4.0);
    }
}

/// A user-defined model that wraps a scoring function.
#[derive(Clone, Copy)]
struct Scorer(fn(&[u8]) -> Option<i32>);

const CONSONANT_SCORER: Scorer =
    Scorer(|key| Some(-(key.iter().skip(1).filter(|b| b"tvwxz".contains(b)).count() as i32)));

impl Scorer {
    fn options_with_decoder(self, version: u32) -> Options {
        budget_options().models(Models::default().with("scorer", version, move |_| Some(self)))
    }

    fn options_with_policy(self) -> Options {
        self.options_with_decoder(1).filter_policy(move |_: &FilterRequest| {
            Ok(FilterChoice::with_model(FilterKind::Partitioned, Arc::new(self)))
        })
    }
}

impl Model for Scorer {
    fn name(&self) -> &str {
        "scorer"
    }

    fn version(&self) -> u32 {
        1
    }

    fn score(&self, key: &[u8]) -> Option<i32> {
        self.0(key)
    }

    fn to_bytes(&self) -> Vec<u8> {
        Vec::new()
    }

    fn resident_bytes(&self) -> u64 {
        8
    }
}

#[test]
fn unknown_or_changed_model_is_replaced_without_false_negatives() {
    let stored = generate_members(10_000, 1);
    let store = create_store(CONSONANT_SCORER.options_with_policy(), &stored);
    store.tune(&generate_non_members(5000, 2)).unwrap();
    assert_eq!(
        get_filter_kinds(&store.open_checkpoint(CONSONANT_SCORER.options_with_decoder(1)).unwrap()),
        [FilterKind::Partitioned]
    );
    let (changed, failing) = (Scorer(|_| Some(-5)), Scorer(|_| None));
    for options in [
        budget_options(),
        CONSONANT_SCORER.options_with_decoder(2),
        changed.options_with_decoder(1),
        failing.options_with_decoder(1),
    ] {
        let copy = store.open_checkpoint(options).unwrap();
        assert_finds_all(&copy, &stored);
        copy.settle().unwrap();
        assert_eq!(get_filter_kinds(&copy), [FilterKind::Ribbon]);
        assert_finds_all(&copy, &stored);
    }
}

#[test]
fn scoring_failure_returns_maybe_or_falls_back_to_ribbon() {
    let stored = generate_members(10_000, 1);
    let partial_scorer = Scorer(|key| CONSONANT_SCORER.0(key).filter(|_| !key.ends_with(b"?")));
    let store = create_store(partial_scorer.options_with_policy(), &stored);
    store.tune(&generate_non_members(5000, 2)).unwrap();
    let unscorable: Vec<_> =
        generate_non_members(5000, 3).iter().map(|word| [word, &b"?"[..]].concat()).collect();
    assert!(
        measure_waste(&store, &unscorable) > RIBBON_RATE / 2.0,
        "every unscorable key that passes the front filter must be probed"
    );

    ingest(&store, &unscorable);
    store.compact().unwrap();
    assert_eq!(get_filter_kinds(&store), [FilterKind::Ribbon]);
    assert_finds_all(&store, &[stored, unscorable].concat());
}

#[test]
fn policy_change_or_panic_causes_no_false_negatives_for_readers() {
    for step in policy::run(Scale::new(20_000, BUDGET).unwrap()).unwrap().steps {
        let kind = step.policy.unwrap_or(FilterKind::Bloom).to_string();
        // The smallest run has too few keys to hold a model.
        assert!(step.tables[&kind] >= (step.runs as u64 - 1).max(1), "{step:?}");
        assert_eq!((step.false_negatives, step.hook_failures > 0), (0, step.policy.is_none()));
    }
}
