//! The tables' filters: their files, how they are built, and the routes that readers follow.
//!
//! [`FilterManager`](tamis_filters::budget::FilterManager) owns the budget. This layer feeds it.
//!
//! | job | files |
//! |---|---|
//! | from a key to the filters to query | `routes`, `sample` |
//! | following commits and rebalancing | `filter_set`, `registry`, `loading`, `saved_weights`, `report` |
//! | dividing a memory limit | `memory`, `index_plan` |
//! | from keys to a filter file | `run_writer`, `key_hashes`, `planner`, `build`, `trainer`, `file` |
//! | deciding what to rebuild | `maintenance`, `training_schedule` |
//! | range filters | `range_sample`, `range_schedule`, `range_design`, `range_build`, `range_file`, `range_maintenance` |

mod build;
mod cold_check;
pub(crate) mod file;
pub(crate) mod filter_set;
mod index_plan;
pub(crate) mod key_hashes;
mod loading;
pub(crate) mod maintenance;
mod memory;
mod planner;
mod range_build;
mod range_design;
mod range_file;
mod range_maintenance;
mod range_sample;
mod range_schedule;
mod registry;
mod report;
pub(crate) mod routes;
pub(crate) mod run_writer;
mod sample;
pub(crate) mod saved_weights;
pub(crate) mod service;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod trainer;
mod training_schedule;
