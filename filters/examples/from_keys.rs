//! A filter for one table of another engine: built from keys, stored, and loaded at two sizes.

use tamis_filters::{FilterBuilder, FilterKind, HashKind, KeyHasher, Models, StoredFilter};

fn main() -> tamis_filters::Result<()> {
    let names: Vec<String> = (0..100_000).map(|number| format!("user/{number:06}")).collect();
    let keys: Vec<&[u8]> = names.iter().map(String::as_bytes).collect();

    // The blob records its hasher. Write it to disk beside the table.
    let hasher = KeyHasher::new(HashKind::Xxh3, 0x5EED);
    let blob = FilterBuilder::new(hasher, FilterKind::Ribbon).build(&keys);
    println!("{} keys, {} bytes on disk", keys.len(), blob.len());

    let stored = StoredFilter::parse(&blob, &Models::default())?;
    let small = stored.load(&stored.layout().sized(50_000))?;
    let large = small.resized(&stored, &stored.layout().sized(125_000))?;
    for filter in [small, large] {
        assert!(keys.iter().all(|key| filter.may_contain(key)));
        let passed = (0..100_000).filter(|n| filter.may_contain(format!("guest/{n}").as_bytes()));
        let (bytes, passed) = (filter.resident_bytes(), passed.count());
        println!("{bytes} bytes in memory: {passed} of 100000 absent keys pass");
    }
    Ok(())
}
