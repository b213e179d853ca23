#![doc = include_str!("../../docs/slatedb.md")]

mod builder;
mod filter;
mod hash_scheme;
mod policy;
mod range;

pub use policy::RibbonFilterPolicy;
pub use range::RangeFilterPolicy;
pub use tamis_filters::range::RangeDesign;
