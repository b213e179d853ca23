//! A blob that has been parsed, but not loaded.

use std::ops::Deref;

use super::outline::FilterOutline;
use super::source::LoadError;
use super::stages::StageLocation;
use crate::{Error, Filter, FilterSize, Models, Result, StoredStage};

/// A serialized filter with all its planes, from which a [`Filter`] of any size is loaded. It
/// dereferences to its [`FilterOutline`].
pub struct StoredFilter<'a> {
    outline: FilterOutline,
    blob: &'a [u8],
}

impl Deref for StoredFilter<'_> {
    type Target = FilterOutline;

    fn deref(&self) -> &FilterOutline {
        &self.outline
    }
}

impl std::fmt::Debug for StoredFilter<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.outline.fmt(f)
    }
}

impl<'a> StoredFilter<'a> {
    /// Reads the headers of `blob`, and none of its planes.
    ///
    /// A model that `models` has no decoder for, or that fails its test vectors, is not an error:
    /// see [`FilterLayout::model_is_unusable`](crate::FilterLayout::model_is_unusable).
    ///
    /// # Errors
    /// If `blob` is not a filter, is of another format version, or has a corrupt header.
    pub fn parse(blob: &'a [u8], models: &Models) -> Result<Self> {
        match FilterOutline::read(blob, models) {
            Ok(outline) => Ok(Self { outline, blob }),
            Err(LoadError::Corrupt(error)) => Err(error),
            Err(LoadError::Read(_)) => Err(Error::Corrupt("header")),
        }
    }

    /// Reads into memory the parts that `size` gives bytes to.
    ///
    /// # Errors
    /// If a plane that is read is corrupt, or `size` is for a filter with other cells.
    pub fn load(&self, size: &FilterSize) -> Result<Filter> {
        Filter::maybe().resized(self, size)
    }

    /// Checks every checksum of the blob.
    ///
    /// # Errors
    /// If any byte is corrupt.
    pub fn verify(&self) -> Result<()> {
        let mut stages = self.stages.front.iter().chain(self.stages.regions.iter().flatten());
        stages.try_for_each(|&location| self.get_stage(location)?.verify())
    }

    pub(crate) fn get_stage(&self, location: StageLocation) -> Result<StoredStage<'a>> {
        location.header.attach(&self.blob[location.offset as usize..])
    }
}
