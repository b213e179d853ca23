//! All of a serialized filter but its planes.

use std::sync::Arc;

use super::header::{BlobHeader, HeaderBytes, PREAMBLE_BYTES, RouterRecord, StageRecord};
use super::source::{BlobReader, LoadError};
use super::stages::{StageDirectory, StageLocation};
use crate::filter::routing_bytes;
use crate::layout::{Region, StageLayout, key_shares};
use crate::model::checked_model_bytes;
use crate::router::{KeyCuts, Router};
use crate::train::normalize_weights;
use crate::{Error, FilterKind, FilterLayout, HashKind, KeyHasher, Models, Tuning};

/// The headers of a serialized filter: enough to size it, and to find the planes to load.
#[derive(Debug)]
pub struct FilterOutline {
    hasher: KeyHasher,
    build_id: u64,
    has_optional_model: bool,
    pub(crate) layout: FilterLayout,
    /// `None` for a plain filter, and for a model that cannot be used.
    pub(crate) router: Option<Arc<Router>>,
    pub(crate) stages: StageDirectory,
}

impl FilterOutline {
    /// [`StoredFilter::parse`](crate::StoredFilter::parse) for a blob that is not in memory.
    ///
    /// # Errors
    /// As that, or if `blob` cannot be read.
    pub fn read(blob: &(impl BlobReader + ?Sized), models: &Models) -> Result<Self, LoadError> {
        let bytes = HeaderBytes::read(blob)?;
        let (header, build_id) = (bytes.parse()?, bytes.checksum);
        // `Auto` stands for a partitioned filter whose model is optional.
        let has_optional_model = header.kind == FilterKind::Auto as u8;
        let kind = if has_optional_model { FilterKind::Partitioned as u8 } else { header.kind };
        let kind = FilterKind::from_repr(kind).filter(|&kind| is_consistent(kind, &header));
        let kind = kind.ok_or(Error::Corrupt("header"))?;
        let hash_kind = [HashKind::Xxh3, HashKind::SipHash].get(usize::from(header.hash_kind));
        let hash_kind = *hash_kind.ok_or(Error::Corrupt("header"))?;

        let keys: Vec<u64> = header.regions.iter().map(|region| region.keys).collect();
        let mut offset = PREAMBLE_BYTES;
        let mut locate = |record: Option<StageRecord>, keys| {
            record
                .map(|record| StageLocation::read(blob, record, keys, &mut offset, bytes.offset))
                .transpose()
        };
        let front = locate(header.front, keys.iter().sum())?;
        let regions = header.regions.iter().map(|region| locate(region.stage, region.keys));
        let regions: Box<[_]> = regions.collect::<Result<_, _>>()?;
        if offset != bytes.offset {
            return Err(Error::Corrupt("stage list").into());
        }

        let shares = match &header.router {
            RouterRecord::Keys(_) => key_shares(keys.clone()).collect(),
            RouterRecord::Scores { absent_shares, .. } => {
                normalize_weights(absent_shares).ok_or(Error::Corrupt("header"))?
            }
        };
        let (router, model_bytes) = decode_router(header.router, models);
        let table_bytes = router.as_ref().map_or(0, |r| r.cut_bytes() + routing_bytes(keys.len()));
        let layout = FilterLayout {
            kind,
            front: front.as_ref().map(to_stage_layout),
            regions: (keys.into_iter().zip(shares).zip(&regions))
                .map(|((keys, absent_share), stage)| Region {
                    keys,
                    absent_share,
                    stage: stage.as_ref().map(to_stage_layout),
                })
                .collect(),
            model_bytes: model_bytes.unwrap_or(0),
            router_bytes: model_bytes.map(|bytes| bytes + table_bytes),
        };
        let hasher = KeyHasher::new(hash_kind, u128::from_le_bytes(header.hash_seed));
        let (router, stages) = (router.map(Arc::new), StageDirectory { front, regions });
        Ok(Self { hasher, build_id, has_optional_model, layout, router, stages })
    }

    /// The hasher that the filter was built with.
    pub fn hasher(&self) -> KeyHasher {
        self.hasher
    }

    /// Distinguishes this build from any other, even one of the same keys with another salt or
    /// model.
    pub fn build_id(&self) -> u64 {
        self.build_id
    }

    /// The parts of the filter and their sizes.
    pub fn layout(&self) -> FilterLayout {
        self.layout.clone()
    }

    /// The keys at which the cells of a filter with key-range cells start, in ascending order: cell
    /// `i` starts at cut `i - 1`. Empty for a filter with one range or with a model.
    pub fn key_range_cuts(&self) -> Vec<&[u8]> {
        match self.router.as_deref() {
            Some(Router::Keys(cuts)) => cuts.iter().collect(),
            _ => Vec::new(),
        }
    }

    /// The tuning for a later filter to inherit. `None` if there is no usable model.
    pub fn tuning(&self) -> Option<Tuning> {
        let Router::Scores { model, cuts } = &**self.router.as_ref()? else { return None };
        let absent_shares = self.layout.absent_shares().collect();
        Some(Tuning {
            model: Arc::clone(model),
            cuts: cuts.clone(),
            absent_shares,
            is_optional: self.has_optional_model,
        })
    }
}

/// Returns the router, if there is a usable one, and the bytes of its model unless that is unusable.
pub(super) fn decode_router(
    record: RouterRecord,
    models: &Models,
) -> (Option<Router>, Option<u64>) {
    match record {
        RouterRecord::Keys(cuts) => {
            ((!cuts.is_empty()).then(|| Router::Keys(KeyCuts::new(&cuts))), Some(0))
        }
        RouterRecord::Scores { model: record, cuts, .. } => {
            let model = record.decode(models).filter(|model| record.matches_test_vectors(&**model));
            let model_bytes = model.as_deref().and_then(checked_model_bytes);
            let model = model.filter(|_| model_bytes.is_some());
            (model.map(|model| Router::Scores { model, cuts: cuts.into() }), model_bytes)
        }
    }
}

fn to_stage_layout(stage: &StageLocation) -> StageLayout {
    StageLayout::built(stage.header.shape())
}

/// A checksum shows that a header is as it was written, not that this library wrote it.
fn is_consistent(kind: FilterKind, header: &BlobHeader) -> bool {
    let regions = &header.regions;
    let is_router_consistent = match &header.router {
        RouterRecord::Keys(cuts) => {
            !kind.learns() && cuts.len() + 1 == regions.len() && cuts.is_sorted()
        }
        RouterRecord::Scores { cuts, absent_shares, .. } => {
            kind.has_model()
                && (cuts.len() + 1, absent_shares.len()) == (regions.len(), regions.len())
                && cuts.is_sorted()
        }
    };
    let keys = regions.iter().try_fold(0u64, |sum, region| sum.checked_add(region.keys));
    is_router_consistent && keys.is_some() && (header.front.is_none() || kind.has_front())
}
