//! Fits the n-gram model by logistic regression.

use super::logistic::{AdagradWeight, compute_error, for_each_example};
use crate::model::{NgramModel, for_each_slot};

/// Word lists do as well from 0.12 to 0.3.
const LEARNING_RATE: f32 = 0.15;
/// On word lists this weight of an absent key lowers the rate by a sixth.
const ABSENT_WEIGHT: f32 = 4.0;
/// Examples with a smaller error are skipped, which halves the training time.
const MIN_ERROR: f32 = 0.01;

/// Fits a table of `1 << table_bits` bytes in `steps` steps of [`for_each_example`].
pub(super) fn fit(keys: &[&[u8]], absent: &[&[u8]], table_bits: u32, steps: usize) -> NgramModel {
    let mut table = vec![AdagradWeight { value: 0.0, squared_gradients: 1.0 }; 1 << table_bits];
    let mut active_slots = Vec::new();
    for_each_example(keys, absent, steps, |_, example, is_stored| {
        active_slots.clear();
        let mut log_odds = 0.0f32;
        for_each_slot(example, table.len(), |slot| {
            log_odds += table[slot].value;
            active_slots.push(slot);
        });
        let error = compute_error(log_odds, is_stored, ABSENT_WEIGHT);
        if error.abs() >= MIN_ERROR {
            for &slot in &active_slots {
                table[slot].apply_gradient(error, LEARNING_RATE);
            }
        }
    });
    let largest = table.iter().map(|slot| slot.value.abs()).fold(f32::MIN_POSITIVE, f32::max);
    let quantize = |slot: &AdagradWeight| (slot.value / largest * f32::from(i8::MAX)).round() as i8;
    NgramModel::new(table.iter().map(quantize).collect())
}
