//! Applies new sizes: shrinks filters, then loads new ones, then grows the rest.

use std::collections::HashSet;
use std::io;

use super::filter_state::FilterState;
use super::manager::FilterManager;
use crate::filter::FilterBuildInfo;
use crate::{BlobReader, Error, Filter, FilterSize, LoadError, Models};

/// [`FilterSource::on_resized`] is called whenever the replaced copies reach this many bytes, or
/// `1 / BATCH_DIVISOR` of all filters if that is more.
const MIN_BATCH_BYTES: u64 = 1 << 20;
const BATCH_DIVISOR: u64 = 64;

/// Supplies serialized filters to the manager. A closure from an id to a blob implements it.
pub trait FilterSource {
    /// A serialized filter, such as a `Vec<u8>`, a memory map or an open file.
    type Blob: BlobReader;

    /// Returns the blob that filter `id` was registered with. Only the planes that the filter
    /// gains are read.
    ///
    /// # Errors
    /// After an error the filter is unloaded until a later rebalance reads it successfully.
    fn read_blob(&mut self, id: u64) -> io::Result<Self::Blob>;

    /// [`Self::read_blob`] for the range filter of file `id`. An engine without range filters need not
    /// implement it.
    ///
    /// # Errors
    /// As [`Self::read_blob`]. By default, [`io::ErrorKind::Unsupported`].
    fn read_range_blob(&mut self, _id: u64) -> io::Result<Self::Blob> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Reports that the [`FilterCell`](super::FilterCell)s or the [`RangeCell`](super::RangeCell) of
    /// these files have been replaced.
    fn on_resized(&mut self, _ids: &[u64]) {}
}

impl<Blob: BlobReader, F: FnMut(u64) -> io::Result<Blob>> FilterSource for F {
    type Blob = Blob;

    fn read_blob(&mut self, id: u64) -> io::Result<Blob> {
        self(id)
    }
}

/// The outcome of loading or rebalancing filters.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ResizeReport {
    /// How many filters changed size.
    pub resized_count: usize,
    /// The ids of the filters that failed, with the causes.
    pub failures: Vec<(u64, LoadError)>,
    /// The same for range filters.
    pub range_failures: Vec<(u64, LoadError)>,
}

impl FilterManager {
    pub(super) fn get_batch_bytes(&self) -> u64 {
        MIN_BATCH_BYTES
            .max((self.totals.resident_bytes + self.totals.range_filter_bytes) / BATCH_DIVISOR)
    }

    pub(super) fn apply_sizes(
        &mut self,
        mut targets: Vec<(u64, FilterSize)>,
        source: &mut impl FilterSource,
        report: &mut ResizeReport,
    ) {
        let get_size = |id: &u64| self.filters.get(id).and_then(|state| state.size.as_ref());
        targets.retain(|(id, target)| get_size(id) != Some(target));
        report.resized_count += targets.len();
        let shrunk = targets.iter().filter_map(|(id, size)| Some((*id, get_size(id)?.min(size))));
        let mut steps: Vec<(u64, FilterSize)> = shrunk.collect();
        // An unloaded filter can still hold the bytes of its previous build. Those that free bytes
        // go first, so that no step exceeds the budget.
        targets.sort_by_cached_key(|(id, target)| {
            let bytes = self.filters.get(id).map_or(0, |state| state.filter().resident_bytes());
            (get_size(id).is_some(), target.bytes() > bytes)
        });
        steps.append(&mut targets);

        let batch_bytes = self.get_batch_bytes();
        let (mut batch, mut replaced_bytes) = (Vec::new(), 0);
        let models = self.models.clone();
        let mut failed_ids: HashSet<u64> = report.failures.iter().map(|(id, _)| *id).collect();
        for (id, size) in steps {
            self.update_filter(id, |state| {
                if state.size.as_ref() != Some(&size) && !failed_ids.contains(&id) {
                    replaced_bytes += state.filter().resident_bytes();
                    batch.push(id);
                    if let Err(error) = resize_filter(state, size, &models, || source.read_blob(id))
                    {
                        failed_ids.insert(id);
                        report.failures.push((id, error));
                    }
                }
            });
            if replaced_bytes >= batch_bytes {
                source.on_resized(&std::mem::take(&mut batch));
                replaced_bytes = 0;
            }
        }
        if !batch.is_empty() {
            source.on_resized(&batch);
        }
        if !failed_ids.is_empty() {
            // Makes the next rebalance retry, or reassign the freed bytes, under any allocation.
            self.amortized_cell_count.get_or_insert(0);
        }
    }
}

fn resize_filter<Blob: BlobReader>(
    state: &mut FilterState,
    size: FilterSize,
    models: &Models,
    read_blob: impl FnOnce() -> io::Result<Blob>,
) -> Result<(), LoadError> {
    // Region counts are scaled by the front's rate, which is about to change.
    state.collect_counters();
    let load_filter = || {
        let blob = read_blob()?;
        let build = state.build.as_ref().ok_or(Error::NotAFilter)?;
        let info = FilterBuildInfo {
            hasher: build.hasher,
            build_id: build.build_id,
            layout: &build.layout,
        };
        build.stages.resize_filter((state.filter(), info), &size, &blob, models)
    };
    let (filter, result) = match load_filter() {
        Ok(filter) => (filter, Ok(())),
        Err(error) => (Filter::maybe(), Err(error)),
    };
    state.size = match &result {
        Ok(()) => Some(size),
        Err(LoadError::Read(_)) => state.layout().map(FilterSize::none),
        Err(LoadError::Corrupt(_)) => state.build.take().and(None),
    };
    state.publish_filter(filter);
    result
}
