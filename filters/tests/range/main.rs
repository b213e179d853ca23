//! Range filters through the public interface.
#![cfg(test)]

mod corruption;
mod datasets;
mod false_negatives;
mod fixtures;
mod rates;
mod resizing;
