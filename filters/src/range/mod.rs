//! Range filters for byte-string keys, which resize without their keys.
//!
//! A [`RangeDesign`] is selected from a sample of empty ranges. A [`RangeFilterBuilder`] turns sorted
//! keys into a blob, a [`RangeOutline`] reads its header, and that loads a [`RangeFilter`] of any size.
//!
//! Both structures that a design can select keep their resizable bits as values in one ribbon.

mod builder;
mod design;
mod filter;
mod hashed;
mod header;
mod layout;
mod outline;
mod query;
mod trie;

pub use builder::RangeFilterBuilder;
pub use design::RangeDesign;
pub use filter::RangeFilter;
pub use layout::RangeLayout;
pub use outline::RangeOutline;
pub use query::KeyBounds;

use crate::KeyHasher;
use crate::ribbon::PLANES;

/// The bits of a ribbon entry's value.
const VALUE_BITS: u32 = PLANES as u32;
const MAX_VALUE: u32 = (1 << VALUE_BITS) - 1;

/// The share of empty ranges that pass, indexed by the number of resident planes.
type PassRates = [f32; PLANES + 1];

/// The hash of the ribbon entry with `index` in `namespace`.
#[inline(always)]
fn hash_entry(hasher: &KeyHasher, namespace: u64, index: u64) -> u64 {
    hasher.hash([namespace.to_le_bytes(), index.to_le_bytes()].as_flattened())
}
