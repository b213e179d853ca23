//! The header of a blob and the frame around it. docs/learned-filters.md gives the byte layout.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::source::{BlobReader, LoadError, read_range};
use crate::model::{Model, Models, catch_panic};
use crate::{Error, Result, StageHeader, StoredStage};

const MAGIC: [u8; 4] = *b"TMSF";
const VERSION: u32 = 1;
/// The magic number and the version.
pub(super) const PREAMBLE_BYTES: u64 = 8;
/// The maximum number of stored keys whose scores are in the header, to detect a changed model.
const MAX_TEST_VECTORS: usize = 16;

/// A stored key and its score at build time.
pub(crate) type TestVector = (Vec<u8>, i32);

/// The distance between the indices of the keys that become test vectors.
pub(crate) fn test_vector_stride(key_count: usize) -> usize {
    key_count.div_ceil(MAX_TEST_VECTORS).max(1)
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct BlobHeader<'a> {
    pub kind: u8,
    pub hash_kind: u8,
    pub hash_seed: [u8; 16],
    #[serde(borrow)]
    pub router: RouterRecord<'a>,
    pub front: Option<StageRecord>,
    pub regions: Vec<RegionRecord>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum RouterRecord<'a> {
    /// With no cuts, there is one region.
    Keys(#[serde(borrow)] Vec<&'a [u8]>),
    Scores {
        model: ModelRecord,
        cuts: Vec<i32>,
        absent_shares: Vec<f64>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ModelRecord {
    name: String,
    version: u32,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    test_vectors: Vec<TestVector>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RegionRecord {
    pub keys: u64,
    pub stage: Option<StageRecord>,
}

/// A stage's identity. The stages lie one after the other: the front, then those of the regions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StageRecord([u8; 8]);

impl StageRecord {
    pub fn from_stage(stage: &StoredStage) -> Self {
        Self(stage.identity().to_le_bytes())
    }

    /// Fails unless `header` is of this stage, which has `key_count` keys.
    pub fn check_stage(self, header: StageHeader, key_count: u64) -> Result<()> {
        let (expected, actual) = (u64::from_le_bytes(self.0), header.identity);
        if actual != expected {
            return Err(Error::StageMismatch { expected, actual });
        }
        if header.shape().keys == key_count {
            Ok(())
        } else {
            Err(Error::Corrupt("stage key count"))
        }
    }
}

impl ModelRecord {
    /// `None` if the model panics.
    pub fn new(model: &dyn Model, test_vectors: Vec<TestVector>) -> Option<Self> {
        catch_panic(|| {
            let (name, version) = (model.name().to_owned(), model.version());
            Some(Self { name, version, bytes: model.to_bytes(), test_vectors })
        })
    }

    pub fn decode(&self, models: &Models) -> Option<std::sync::Arc<dyn Model>> {
        models.decode(&self.name, self.version, &self.bytes)
    }

    /// Whether `model` reproduces the scores of the test vectors.
    pub fn matches_test_vectors(&self, model: &dyn Model) -> bool {
        self.test_vectors
            .iter()
            .all(|(key, score)| catch_panic(|| model.score(key)) == Some(*score))
    }
}

pub(super) fn encode_preamble() -> Vec<u8> {
    [MAGIC, VERSION.to_le_bytes()].concat()
}

impl<'a> BlobHeader<'a> {
    /// Appends the header, its length and its checksum.
    pub fn append_to(&self, blob: Vec<u8>) -> Vec<u8> {
        let start = blob.len();
        let mut blob = append_encoded(self, blob);
        let trailer = [(blob.len() - start) as u64, xxh3_64(&blob[start..])];
        blob.extend(trailer.map(u64::to_le_bytes).as_flattened());
        blob
    }
}

/// The verified encoding of a [`BlobHeader`].
pub(super) struct HeaderBytes {
    bytes: Vec<u8>,
    /// Where it starts in the blob, and so where the stages end.
    pub offset: u64,
    /// It also identifies the build.
    pub checksum: u64,
}

impl HeaderBytes {
    pub fn read(blob: &(impl BlobReader + ?Sized)) -> Result<Self, LoadError> {
        let (blob_bytes, corrupt) = (blob.blob_bytes(), || Error::Corrupt("header"));
        let preamble = read_range(blob, 0..PREAMBLE_BYTES.min(blob_bytes))?;
        let version = preamble.strip_prefix(&MAGIC).ok_or(Error::NotAFilter)?;
        let version = u32::from_le_bytes(*version.first_chunk().ok_or_else(corrupt)?);
        if version != VERSION {
            return Err(Error::UnsupportedVersion(version).into());
        }
        let mut trailer = [[0; 8]; 2];
        let max_len = blob_bytes
            .checked_sub(PREAMBLE_BYTES + size_of_val(&trailer) as u64)
            .ok_or_else(corrupt)?;
        let end = PREAMBLE_BYTES + max_len;
        blob.read_exact_at(trailer.as_flattened_mut(), end)?;
        let [len, checksum] = trailer.map(u64::from_le_bytes);
        let offset = PREAMBLE_BYTES + max_len.checked_sub(len).ok_or_else(corrupt)?;
        let bytes = read_range(blob, offset..end)?;
        if xxh3_64(&bytes) == checksum {
            Ok(Self { bytes, offset, checksum })
        } else {
            Err(corrupt().into())
        }
    }

    pub fn parse(&self) -> Result<BlobHeader<'_>> {
        postcard::from_bytes_exact(&self.bytes).map_err(|_| Error::Corrupt("header"))
    }
}

/// Appends the postcard encoding of `record` to `bytes`.
#[expect(clippy::expect_used, reason = "the records have no field that can fail to serialize")]
pub(crate) fn append_encoded(record: &impl Serialize, mut bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(record, &mut bytes).expect("serializing to a Vec is infallible");
    bytes
}
