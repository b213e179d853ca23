//! One table's ribbon, kept and queried in its serialized form.

use std::sync::Arc;

use slatedb::bytes::BufMut;
use slatedb::{Filter, FilterQuery};
use tamis_filters::{StageHeader, StoredStage};

use crate::hash_scheme::HashScheme;

#[derive(Clone)]
pub(crate) struct RibbonFilter {
    bytes: Arc<[u8]>,
    /// `None` if the bytes are corrupt or from a newer release.
    header: Option<StageHeader>,
    hash_scheme: HashScheme,
}

impl RibbonFilter {
    /// `FilterPolicy::decode` is infallible, so an invalid filter matches every query.
    pub(crate) fn decode(bytes: &[u8], hash_scheme: HashScheme) -> Self {
        let header = StoredStage::parse(bytes)
            .and_then(|stage| stage.verify().map(|()| stage.header()))
            .inspect_err(|error| {
                log::warn!("invalid ribbon filter, reading the table unfiltered: {error}")
            });
        Self { bytes: bytes.into(), header: header.ok(), hash_scheme }
    }
}

impl Filter for RibbonFilter {
    fn might_match(&self, query: &FilterQuery) -> bool {
        let stage = self.header.and_then(|header| header.attach(&self.bytes).ok());
        let hash = self.hash_scheme.hash_query_target(&query.target);
        stage.zip(hash).is_none_or(|(stage, hash)| stage.may_contain(hash))
    }

    fn encode(&self, writer: &mut dyn BufMut) {
        writer.put_slice(&self.bytes);
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The allocation is exact already.
    fn clamp_allocated_size(&self) -> Arc<dyn Filter> {
        Arc::new(self.clone())
    }
}
