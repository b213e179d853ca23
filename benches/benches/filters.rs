//! Build, query and resize times of each stage kind, compared with other crates' filters.
//!
//! Every filter is given the same 64-bit hashes, so key hashing is not timed. BinaryFuse8 has its
//! fixed 9 bits per key and the others have 10.

use std::cell::LazyCell;
use std::hint::black_box;
use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tamis_filters::{Stage, StageKind, StoredStage, build_stage};
use xorf::{BinaryFuse8, Filter};

const BITS_PER_KEY: usize = 10;
/// Touches every cache line of the largest filter, and exceeds the branch predictor's history.
const QUERY_COUNT: usize = 1 << 20;
const BATCH_KEY_COUNT: usize = 256;
const KINDS: [(&str, StageKind); 3] = [
    ("ribbon", StageKind::Ribbon),
    ("bloom", StageKind::Bloom),
    ("blocked-bloom", StageKind::BlockedBloom),
];

type Group<'a> = BenchmarkGroup<'a, WallTime>;

fn budget_bytes(hashes: &[u64]) -> u64 {
    (hashes.len() * BITS_PER_KEY / 8) as u64
}

fn serialize_stage(kind: StageKind, hashes: &[u64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    build_stage(kind, hashes, 0, budget_bytes(hashes), &mut bytes);
    bytes
}

fn parse_stage(bytes: &[u8]) -> StoredStage<'_> {
    StoredStage::parse(bytes).unwrap_or_else(|error| panic!("{error}"))
}

fn load_stage(kind: StageKind, hashes: &[u64]) -> Stage {
    let stage = parse_stage(&serialize_stage(kind, hashes)).load(budget_bytes(hashes));
    stage.unwrap_or_else(|error| panic!("{error}"))
}

fn build_fastbloom(hashes: &[u64]) -> fastbloom::BloomFilter {
    let builder = fastbloom::BloomFilter::with_num_bits(hashes.len() * BITS_PER_KEY);
    let mut filter = builder.expected_items(hashes.len());
    hashes.iter().for_each(|&hash| _ = filter.insert_hash(hash));
    filter
}

fn build_sbbf(hashes: &[u64]) -> sbbf_rs_safe::Filter {
    let mut filter = sbbf_rs_safe::Filter::new(BITS_PER_KEY, hashes.len());
    hashes.iter().for_each(|&hash| _ = filter.insert_hash(hash));
    filter
}

fn build_fuse(hashes: &[u64]) -> BinaryFuse8 {
    BinaryFuse8::try_from(hashes).unwrap_or_else(|error| panic!("{error}"))
}

fn create_group<'a>(
    criterion: &'a mut Criterion,
    name: &str,
    keys: usize,
    elements: usize,
) -> Group<'a> {
    let mut group = criterion.benchmark_group(format!("{name}/{keys}"));
    group.throughput(Throughput::Elements(elements as u64)).sampling_mode(SamplingMode::Flat);
    group
}

fn bench_builds(mut group: Group<'_>, hashes: &[u64]) {
    for (name, kind) in KINDS {
        group.bench_function(name, |bencher| bencher.iter(|| serialize_stage(kind, hashes)));
    }
    group.bench_function("fastbloom", |bencher| bencher.iter(|| build_fastbloom(hashes)));
    group.bench_function("sbbf-rs", |bencher| bencher.iter(|| build_sbbf(hashes)));
    group.bench_function("xorf", |bencher| bencher.iter(|| build_fuse(hashes)));
}

/// Times one call for each query. The filter is built only if its benchmark is selected.
fn bench_single_queries<F>(
    group: &mut Group<'_>,
    name: &str,
    queries: &[u64],
    build: impl FnOnce() -> F,
    contains: impl Fn(&F, u64) -> bool,
) {
    let filter = LazyCell::new(build);
    group.bench_function(name, |bencher| {
        let filter = black_box(&*filter);
        bencher.iter(|| queries.iter().filter(|&&hash| contains(filter, hash)).count());
    });
}

fn bench_queries(mut group: Group<'_>, hashes: &[u64], queries: &[u64]) {
    for (name, kind) in KINDS {
        let stage = LazyCell::new(|| load_stage(kind, hashes));
        bench_single_queries(&mut group, name, queries, || (*stage).clone(), Stage::may_contain);
        group.bench_function(format!("{name}-batched"), |bencher| {
            let (stage, mut results) = (&*stage, [false; BATCH_KEY_COUNT]);
            bencher.iter(|| {
                for batch in queries.chunks(BATCH_KEY_COUNT) {
                    stage.may_contain_many(batch, black_box(&mut results));
                }
            });
        });
    }
    let bytes = LazyCell::new(|| {
        let mut bytes = Vec::new();
        let all_planes = serialize_stage(StageKind::Ribbon, hashes);
        parse_stage(&all_planes).write_planes(BITS_PER_KEY as u32, &mut bytes);
        bytes
    });
    let group = &mut group;
    bench_single_queries(
        group,
        "ribbon-in-place",
        queries,
        || parse_stage(&bytes),
        StoredStage::may_contain,
    );
    bench_single_queries(
        group,
        "fastbloom",
        queries,
        || build_fastbloom(hashes),
        |f, hash| f.contains_hash(hash),
    );
    bench_single_queries(
        group,
        "sbbf-rs",
        queries,
        || build_sbbf(hashes),
        |f, hash| f.contains_hash(hash),
    );
    bench_single_queries(
        group,
        "xorf",
        queries,
        || build_fuse(hashes),
        |f, hash| f.contains(&hash),
    );
}

fn bench_resizes(mut group: Group<'_>, hashes: &[u64]) {
    let bytes = LazyCell::new(|| serialize_stage(StageKind::Ribbon, hashes));
    for (name, from_bits, to_bits) in [("load", 0, 10), ("grow", 10, 12), ("shrink", 10, 6)] {
        group.bench_function(name, |bencher| {
            let (stored, bit_bytes) = (parse_stage(&bytes), hashes.len() as u64 / 8);
            let stage = stored.load(from_bits * bit_bytes).unwrap_or_else(|e| panic!("{e}"));
            bencher.iter(|| stage.resized(&stored, to_bits * bit_bytes));
        });
    }
}

fn main() {
    // Short, so that filters are compared under the same load on a shared machine.
    let criterion = &mut Criterion::default()
        .sample_size(10)
        .nresamples(1_001)
        .warm_up_time(Duration::from_millis(150))
        .measurement_time(Duration::from_millis(500))
        .configure_from_args();
    let mut random = SmallRng::seed_from_u64(1);
    // The first size is that of the key ranges over which the store builds its ribbons.
    for keys in [32_000, 100_000, 1_000_000, 10_000_000] {
        let hashes: Vec<u64> = (0..keys).map(|_| random.random()).collect();
        let absent: Vec<u64> = (0..QUERY_COUNT).map(|_| random.random()).collect();
        let present: Vec<u64> =
            (0..QUERY_COUNT).filter_map(|_| hashes.choose(&mut random).copied()).collect();
        bench_builds(create_group(criterion, "build", keys, keys), &hashes);
        bench_queries(create_group(criterion, "absent", keys, QUERY_COUNT), &hashes, &absent);
        bench_queries(create_group(criterion, "present", keys, QUERY_COUNT), &hashes, &present);
        bench_resizes(create_group(criterion, "resize", keys, keys), &hashes);
    }
    criterion.final_summary();
}
