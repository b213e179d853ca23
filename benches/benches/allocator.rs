//! Solver time by cell count and curve kind.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tamis_allocator::{Cell, Curve, Policy, allocate};

/// Generates cells like a store's key ranges: similar sizes, and weights spanning a factor of
/// 1,000.
fn generate_cells(count: usize, curve: fn(u64) -> Curve, fixed_bytes: u64) -> Vec<Cell> {
    let mut random = StdRng::seed_from_u64(1);
    let cell = |_| {
        let keys = random.random_range(16_000..48_000);
        let weight = random.random_range(0.0..10f64).exp2();
        Cell { keys, weight, curve: curve(keys), fixed_bytes, max_bytes: fixed_bytes + 3 * keys }
    };
    (0..count).map(cell).collect()
}

fn main() {
    let planes = |keys| Curve::Planes { plane_bytes: keys / 8 };
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("allocate");
    for count in [50, 5_000, 50_000] {
        // At 0.5 bits per key, many cells save fewer probes than their fixed bytes cost.
        for (name, cells, bits_per_key, policy) in [
            ("planes", generate_cells(count, planes, 128), 10.0, Policy::Optimal),
            ("planes-starved", generate_cells(count, planes, 128), 0.5, Policy::Optimal),
            ("continuous", generate_cells(count, |_| Curve::BLOOM, 64), 10.0, Policy::Optimal),
            ("uniform", generate_cells(count, planes, 128), 10.0, Policy::Uniform),
        ] {
            let keys: u64 = cells.iter().map(|cell| cell.keys).sum();
            let budget_bytes = (keys as f64 * bits_per_key / 8.0) as u64;
            group.bench_function(BenchmarkId::new(name, count), |bencher| {
                bencher.iter(|| allocate(black_box(&cells), budget_bytes, policy));
            });
        }
    }
    group.finish();
    criterion.final_summary();
}
