//! Chooses the blob files whose live values a compaction step copies, so that they can be deleted.

use std::collections::HashSet;

use crate::base::options::Options;
use crate::fs::directory::Directory;
use crate::version::blob_file::{BlobFile, merge_blob_files};
use crate::version::table_file::TableRef;

/// A step copies values from files with at most this many tables' worth of live bytes, or with this
/// fraction of those of all files if that is more. That bounds the temporary space, and the number
/// of passes over the tables. It takes at least one file, and otherwise at most half of the free space.
const MIN_BUDGET_TABLES: u64 = 4;
const BUDGET_DIVISOR: u64 = 8;
/// A file is small under this fraction of what a flush can write to one.
const SMALL_FILE_DIVISOR: u64 = 64;
/// Small files are merged once the rewritten tables point into this many.
const MIN_SMALL_FILE_COUNT: usize = 16;

/// Returns the numbers of the files to copy from, among those that `tables` point into. Only with
/// `collects_garbage` does it copy for the sake of space.
pub(super) fn select_blob_files<'a>(
    tables: impl Iterator<Item = &'a TableRef>,
    collects_garbage: bool,
    options: &Options,
    directory: &Directory,
) -> HashSet<u64> {
    let files = merge_blob_files(tables.map(|table| &*table.file.blob_files));
    let mut selected = HashSet::new();

    let full_bytes = options.table_bytes.min(options.write_buffer_bytes as u64);
    let small_files =
        files.iter().filter(|file| file.data_bytes() < full_bytes / SMALL_FILE_DIVISOR);
    if small_files.clone().count() >= MIN_SMALL_FILE_COUNT {
        selected.extend(small_files.map(|file| file.number));
    }

    let mut due: Vec<&BlobFile> = files.iter().map(|file| &**file).collect();
    due.retain(|file| collects_garbage && file.get_collectable_bytes() > 0);
    // The least live share first, since it frees the most for each byte copied.
    due.sort_by_cached_key(|file| (file.live_bytes() << 16) / file.data_bytes());
    let [worst, others @ ..] = &due[..] else { return selected };
    let live_bytes: u64 = files.iter().map(|file| file.live_bytes()).sum();
    let available_bytes =
        directory.query_disk_space().map_or(u64::MAX, |space| space.available_bytes);
    let budget_bytes = (live_bytes / BUDGET_DIVISOR)
        .max(MIN_BUDGET_TABLES * options.table_bytes)
        .min(available_bytes / 2);
    let mut copied_bytes = worst.live_bytes();
    let within_budget = others.iter().take_while(|file| {
        copied_bytes += file.live_bytes();
        copied_bytes <= budget_bytes
    });
    selected.extend(within_budget.chain([worst]).map(|file| file.number));
    selected
}
