//! The range filter as a `FilterPolicy`.

mod builder;
mod filter;
mod policy;
mod sample;

pub use policy::RangeFilterPolicy;
