//! Compaction: the pickers and queues decide on plain data, and the jobs produce edits step by step.

mod blob_relocation;
pub(crate) mod deleted_tables;
pub(crate) mod garbage;
pub(crate) mod garbage_picker;
mod inputs;
pub(crate) mod job;
pub(crate) mod job_stack;
pub(crate) mod limits;
pub(crate) mod mode;
mod other_runs;
mod partition;
mod picker;
pub(crate) mod purge;
pub(crate) mod queue;
pub(crate) mod review_queue;
mod rewrite;
mod sample;
#[cfg(test)]
mod tests;
mod value_rewriter;
