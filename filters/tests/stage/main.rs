//! Stages and hashes, through the public interface.
#![cfg(test)]

mod corruption;
mod false_negatives;
mod fixtures;
mod live;
mod rates;
mod resizing;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tamis_filters::{Stage, StageKind, StoredStage, build_stage};

/// Two seeds share no hash, in any test of this size.
fn generate_hashes(seed: u64, count: usize) -> Vec<u64> {
    SmallRng::seed_from_u64(seed).random_iter().take(count).collect()
}

fn build_bytes(kind: StageKind, hashes: &[u64], salt: u64, bytes: u64) -> Vec<u8> {
    let mut output = Vec::new();
    build_stage(kind, hashes, salt, bytes, &mut output);
    output
}

fn parse_stage(bytes: &[u8]) -> StoredStage<'_> {
    StoredStage::parse(bytes).unwrap()
}

/// The bytes that hold `planes` planes of `stored`.
fn bytes_for_planes(stored: &StoredStage<'_>, planes: f64) -> u64 {
    stored.shape().fixed_bytes + (planes * stored.shape().plane_bytes as f64) as u64
}

/// The result of each query, which must be the same singly and in a batch.
fn query_all(stage: &Stage, queries: &[u64]) -> Vec<bool> {
    let mut batched = vec![false; queries.len()];
    stage.may_contain_many(queries, &mut batched);
    assert!(queries.iter().map(|&hash| stage.may_contain(hash)).eq(batched.iter().copied()));
    batched
}

fn count_positives(stage: &Stage, queries: &[u64]) -> usize {
    query_all(stage, queries).into_iter().filter(|&passed| passed).count()
}

/// Allows four standard deviations of sampling, and `tolerance` as a share of the expected count.
#[track_caller]
fn assert_rate(
    passed: usize,
    queries: usize,
    rate: f64,
    tolerance: f64,
    case: impl std::fmt::Debug,
) {
    let expected = rate * queries as f64;
    let max_deviation = 4.0 * (expected * (1.0 - rate)).sqrt() + tolerance * expected + 1.0;
    assert!(
        (passed as f64 - expected).abs() <= max_deviation,
        "{case:?}: expected {expected:.1}, got {passed}"
    );
}
