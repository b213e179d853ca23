//! A ribbon over an engine's own hashes: serialized with few planes, queried in place, and grown.

use tamis_filters::{StageKind, StoredStage, build_stage};

/// Any good 64-bit hash function works, if it is stable for the lifetime of the filter.
fn hash(key: u64) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&key.to_be_bytes())
}

fn print_rate(name: &str, bytes: u64, may_contain: impl Fn(u64) -> bool) {
    assert!((0..100_000).map(hash).all(&may_contain));
    let passed = (100_000..1_100_000).filter(|&key| may_contain(hash(key))).count();
    println!("{name}, {bytes} bytes: {passed} of 1000000 absent keys pass");
}

fn main() -> tamis_filters::Result<()> {
    let hashes: Vec<u64> = (0..100_000).map(hash).collect();
    let mut all_planes = Vec::new();
    build_stage(StageKind::Ribbon, &hashes, 0, 0, &mut all_planes);
    let all = StoredStage::parse(&all_planes)?;

    // Six planes go in a block of the engine's own format, at an odd offset.
    let mut block = b"filter:".to_vec();
    all.write_planes(6, &mut block);
    let six = StoredStage::parse(&block[b"filter:".len()..])?;
    six.verify()?;
    print_rate("6 planes, borrowed", six.stored_bytes(), |hash| six.may_contain(hash));

    // A loaded stage is a copy arranged for speed. Growing it reads only the planes that it lacks.
    let small = six.load(u64::MAX)?;
    print_rate("6 planes, loaded", small.resident_bytes(), |hash| small.may_contain(hash));
    let large = small.resized(&all, 150_000)?;
    print_rate("grown", large.resident_bytes(), |hash| large.may_contain(hash));
    Ok(())
}
