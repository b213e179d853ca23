//! Divides a compaction step among threads.

use std::ops::Bound;

use super::inputs::StepInputs;
use super::limits::SizeLimits;
use super::rewrite::Partition;

/// A partition has at least this fraction of a table, so that its output is not a small table.
const MIN_PARTITION_DIVISOR: u64 = 3;

/// Returns consecutive partitions of about equal input below `end`: at least one, and at most
/// `limits.thread_count`. `remaining_bytes` is the input that the whole job has left.
pub(super) fn plan_partitions<'a>(
    inputs: &StepInputs<'a>,
    end: Option<&'a [u8]>,
    remaining_bytes: u64,
    limits: SizeLimits,
) -> Vec<Partition<'a>> {
    let SizeLimits { table_bytes, tables_per_step, thread_count, .. } = limits;
    let mut last = Partition {
        start: Bound::Unbounded,
        end,
        input_bytes: remaining_bytes,
        max_table_count: tables_per_step,
    };
    if thread_count.min(tables_per_step) <= 1 {
        return vec![last];
    }
    let min_bytes = table_bytes.div_ceil(MIN_PARTITION_DIVISOR);
    let end_bytes = end.map_or(remaining_bytes, |end| inputs.sum_bytes_below(end));
    let count = thread_count.min(tables_per_step).min(end_bytes / min_bytes);
    let (keys, mut partitions, mut start_bytes) = (inputs.list_split_keys(end), Vec::new(), 0);
    for later_count in (1..count).rev() {
        let step_bytes = (end_bytes - start_bytes).min(last.max_table_count * table_bytes);
        let target_bytes = start_bytes + step_bytes / (later_count + 1);
        let index = keys.partition_point(|key| inputs.sum_bytes_below(key) < target_bytes);
        let neighbours = keys.iter().skip(index.saturating_sub(1)).take(2);
        let splits = neighbours.map(|&key| (key, inputs.sum_bytes_below(key)));
        let count_tables = |bytes: u64| (bytes - start_bytes).div_ceil(table_bytes);
        let valid_splits = splits.filter(|&(_, bytes)| {
            (start_bytes + min_bytes..=end_bytes.saturating_sub(min_bytes)).contains(&bytes)
                && count_tables(bytes) < last.max_table_count
        });
        let rank_split = |&(_, bytes): &(_, u64)| {
            (count_tables(bytes) > count_tables(target_bytes), bytes.abs_diff(target_bytes))
        };
        let Some((key, bytes)) = valid_splits.min_by_key(rank_split) else { continue };
        let input_bytes = bytes - start_bytes;
        partitions.push(Partition {
            end: Some(key),
            input_bytes,
            max_table_count: u64::MAX,
            ..last
        });
        last.start = Bound::Included(key);
        last.input_bytes = last.input_bytes.saturating_sub(input_bytes);
        last.max_table_count -= count_tables(bytes);
        start_bytes = bytes;
    }
    partitions.push(last);
    partitions
}
