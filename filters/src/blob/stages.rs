//! Finds the stages of a blob, and reads only the planes that a resize adds.

use std::cell::OnceCell;
use std::sync::Arc;

use super::header::{HeaderBytes, StageRecord};
use super::outline::decode_router;
use super::source::{BlobReader, LoadError, read_range};
use crate::filter::FilterBuildInfo;
use crate::stage::HEADER_BYTES;
use crate::{Error, Filter, FilterSize, Models, Stage, StageHeader};

#[derive(Debug, Clone, Copy)]
pub(crate) struct StageLocation {
    pub header: StageHeader,
    pub offset: u64,
}

impl StageLocation {
    /// Reads the header of the stage of `record` at `offset`, and moves `offset` past the stage.
    pub(super) fn read(
        blob: &(impl BlobReader + ?Sized),
        record: StageRecord,
        key_count: u64,
        offset: &mut u64,
        end_offset: u64,
    ) -> Result<Self, LoadError> {
        let header_end = end_offset.min(*offset + HEADER_BYTES as u64);
        let header = StageHeader::read(&read_range(blob, *offset..header_end)?)?;
        let (expected_bytes, actual_bytes) = (header.stored_bytes(), end_offset - *offset);
        if expected_bytes > actual_bytes {
            return Err(Error::Truncated { expected_bytes, actual_bytes }.into());
        }
        record.check_stage(header, key_count)?;
        Ok(Self { header, offset: std::mem::replace(offset, *offset + expected_bytes) })
    }

    /// [`Stage::resized`] that reads from `blob` only the sections that `old` lacks.
    pub fn resize_stage(
        self,
        old: &Stage,
        allowed_bytes: u64,
        blob: &(impl BlobReader + ?Sized),
    ) -> Result<Stage, LoadError> {
        let range = old.find_missing_range(self.header, allowed_bytes);
        // The sections before `range` stay zero, and are not looked at.
        let mut bytes = vec![0; range.end];
        if !range.is_empty() {
            blob.read_exact_at(&mut bytes[range.clone()], self.offset + range.start as u64)?;
        }
        Ok(old.resized(&self.header.attach_unchecked(&bytes), allowed_bytes)?)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct StageDirectory {
    pub front: Option<StageLocation>,
    pub regions: Box<[Option<StageLocation>]>,
}

impl StageDirectory {
    /// [`Filter::resized`] for a blob that is not in memory. A filter that only shrinks reads nothing.
    pub fn resize_filter(
        &self,
        (filter, build): (&Filter, FilterBuildInfo),
        size: &FilterSize,
        blob: &impl BlobReader,
        models: &Models,
    ) -> Result<Filter, LoadError> {
        let header = OnceCell::new();
        let get_header = || {
            if let Some(header) = header.get() {
                return Ok::<_, LoadError>(header);
            }
            match HeaderBytes::read(blob)? {
                bytes if bytes.checksum == build.build_id => Ok(header.get_or_init(|| bytes)),
                bytes => {
                    Err(Error::BuildMismatch { expected: build.build_id, actual: bytes.checksum }
                        .into())
                }
            }
        };
        let get_router = || match decode_router(get_header()?.parse()?.router, models) {
            (router, Some(_)) => Ok(router.map(Arc::new)),
            (_, None) => Err(Error::Corrupt("model").into()),
        };
        let resize_stage = |old: &Stage, location: StageLocation, allowed_bytes| {
            if !old.find_missing_range(location.header, allowed_bytes).is_empty() {
                get_header()?;
            }
            location.resize_stage(old, allowed_bytes, blob)
        };
        filter.resize_stages(build, self, size, get_router, resize_stage)
    }
}
