//! Divides 10 bits per key over four runs of Bloom filters, evenly and then optimally.

use tamis_allocator::{Cell, Curve, Error, Policy, allocate, expected_waste};

fn main() -> Result<(), Error> {
    let runs = [2_000, 8_000, 32_000, 128_000].map(|keys| Cell::new(keys, Curve::BLOOM));
    let budget_bytes = runs.iter().map(|run| run.keys).sum::<u64>() * 10 / 8;
    for policy in [Policy::Uniform, Policy::Optimal] {
        let bytes = allocate(&runs, budget_bytes, policy)?;
        let wasted = 1000.0 * expected_waste(&runs, &bytes);
        println!("{policy:?}: {bytes:?} bytes waste {wasted:.2} probes in 1,000 absent lookups");
    }
    Ok(())
}
