//! Writes a blob, one stage at a time.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::header::{
    BlobHeader, RegionRecord, RouterRecord, StageRecord, append_encoded, encode_preamble,
};
use crate::{FilterKind, KeyHasher, StageKind, StoredStage, build_stage};

pub(crate) struct BlobWriter<'a> {
    blob: Vec<u8>,
    header: BlobHeader<'a>,
    stages: StageKind,
    /// Depends on the router, so that no stage is valid behind another one.
    salt: u64,
}

impl<'a> BlobWriter<'a> {
    pub fn new(
        kind: FilterKind,
        stages: StageKind,
        hasher: &KeyHasher,
        salt: u64,
        router: RouterRecord<'a>,
    ) -> Self {
        let salt = xxh3_64_with_seed(&append_encoded(&router, Vec::new()), salt);
        let header = BlobHeader {
            kind: kind as u8,
            hash_kind: hasher.kind() as u8,
            hash_seed: hasher.seed().to_le_bytes(),
            router,
            front: None,
            regions: Vec::new(),
        };
        Self { blob: encode_preamble(), header, stages, salt }
    }

    pub fn reserve_bytes(&mut self, bytes: usize) {
        self.blob.reserve_exact(bytes);
    }

    /// Must come before any region.
    pub fn write_front(&mut self, hashes: &[u64], bloom_bytes: u64) {
        self.header.front = self.write_stage(hashes, bloom_bytes);
    }

    pub fn write_region(&mut self, hashes: &[u64], bloom_bytes: u64) {
        let stage = self.write_stage(hashes, bloom_bytes);
        self.header.regions.push(RegionRecord { keys: hashes.len() as u64, stage });
    }

    /// A region in which every key passes.
    pub fn write_unfiltered_region(&mut self, keys: usize) {
        self.header.regions.push(RegionRecord { keys: keys as u64, stage: None });
    }

    pub fn finish(self) -> Vec<u8> {
        self.header.append_to(self.blob)
    }

    /// `None` if the stage has a false negative, which indicates a solver bug or a hardware fault.
    /// A region without a stage passes every key.
    fn write_stage(&mut self, hashes: &[u64], bloom_bytes: u64) -> Option<StageRecord> {
        let start = self.blob.len();
        // The first hash keeps the filters of different keys independent under one salt.
        let first = hashes.first().copied().unwrap_or_default();
        self.salt = xxh3_64_with_seed(&first.to_le_bytes(), self.salt);
        build_stage(self.stages, hashes, self.salt, bloom_bytes, &mut self.blob);
        let stage = StoredStage::parse(&self.blob[start..]).ok();
        let record =
            stage.filter(|stage| contains_all(stage, hashes)).as_ref().map(StageRecord::from_stage);
        if record.is_none() {
            self.blob.truncate(start);
        }
        record
    }
}

/// Checks with all planes loaded. A key that passes all planes passes any subset.
fn contains_all(stored: &StoredStage, hashes: &[u64]) -> bool {
    stored.load(u64::MAX).is_ok_and(|stage| {
        let mut results = vec![false; hashes.len()];
        stage.may_contain_many(hashes, &mut results);
        !results.contains(&false)
    })
}
