//! Whole filters: building, dividing a budget, learning, and their errors.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod blob;
mod fixtures;
mod model_selection;
mod models;
mod plain;
mod rates;
mod streaming;
mod token_model;
