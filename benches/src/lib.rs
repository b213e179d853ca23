//! Workloads and experiments for the Tamis key-value store.

pub mod accuracy;
pub mod advise;
pub mod demo;
mod error;
pub mod learned;
pub mod monkey;
pub mod store;
pub mod workload;

pub use error::{Error, Result};
