//! `FilterManager` through its public interface.

#![allow(clippy::unwrap_used, reason = "a failed step fails the test")]

mod arguments;
mod fixtures;
mod loading;
mod lookups;
mod model;
mod ranges;
mod weights;
