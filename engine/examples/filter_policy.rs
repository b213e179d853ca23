//! Gives freshly flushed tables a filter that is quick to build, and compacted ones the default.

use tamis::hooks::{BuildCause, FilterRequest};
use tamis::{Db, FilterKind, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::default().filter_policy(|request: &FilterRequest| {
        let is_young = request.table.level == 0 && request.cause != BuildCause::Compaction;
        Ok(if is_young { FilterKind::BlockedBloom } else { FilterKind::Auto }.into())
    });
    let directory = tempfile::tempdir()?;
    let db = Db::open(&directory, options)?;
    let kind = || db.stats().runs[0].tables[0].kind;

    db.ingest((0..10_000u32).map(|number| (number.to_be_bytes(), "value")))?;
    assert_eq!(kind(), Some(FilterKind::BlockedBloom));
    db.compact()?;
    assert_eq!(kind(), Some(FilterKind::Ribbon));
    println!("A blocked Bloom filter became a ribbon in the compaction.");
    Ok(db.close()?)
}
