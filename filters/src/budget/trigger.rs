//! Signals that a rebalance is due: after enough reads, or after more waste than was predicted.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// A thread reports this many events at once, so that readers seldom write a shared cache line.
const READS_PER_REPORT: u64 = 1024;
const WASTED_PROBES_PER_REPORT: u64 = 16;

/// Tells when [`rebalance_filters`](super::FilterManager::rebalance_filters) should run. It can be
/// used without access to the manager.
#[derive(Default)]
#[repr(align(128))]
pub struct RebalanceTrigger {
    reads: Threshold,
    wasted_probes: Threshold,
    is_due: AtomicBool,
    ignores_reads: AtomicBool,
    callback: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Default)]
struct Threshold {
    count: AtomicU64,
    limit: AtomicU64,
}

impl RebalanceTrigger {
    /// Whether the lookups or the changes since the last rebalance justify another.
    pub fn is_due(&self) -> bool {
        self.is_due.load(Acquire)
    }

    /// Sets the function that is called when a rebalance becomes due. It runs inside a lookup or a
    /// call of the manager, so it should only wake another thread. Only the first one is kept.
    pub fn set_callback(&self, callback: impl Fn() + Send + Sync + 'static) {
        self.callback.get_or_init(|| Box::new(callback));
    }

    /// From now on only changes of files make a rebalance due. It is the baseline of an experiment.
    #[doc(hidden)]
    pub fn ignore_reads(&self) {
        self.ignores_reads.store(true, Relaxed);
    }

    /// The number of reads so far, rounded down to a multiple of 1,024 for each thread.
    pub fn read_count(&self) -> u64 {
        self.reads.count.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn report_read(&self, thread_read_count: u64) {
        if thread_read_count.is_multiple_of(READS_PER_REPORT) {
            self.add(&self.reads, READS_PER_REPORT);
        }
    }

    #[inline]
    pub(super) fn report_wasted_probe(&self, thread_wasted_count: u64) {
        if thread_wasted_count.is_multiple_of(WASTED_PROBES_PER_REPORT) {
            self.add(&self.wasted_probes, WASTED_PROBES_PER_REPORT);
        }
    }

    #[cold]
    fn add(&self, threshold: &Threshold, amount: u64) {
        if threshold.count.fetch_add(amount, Relaxed) + amount >= threshold.limit.load(Relaxed) {
            self.report_change();
        }
    }

    /// Makes a rebalance due because of what lookups have measured.
    pub(super) fn report_change(&self) {
        if !self.ignores_reads.load(Relaxed) {
            self.fire();
        }
    }

    pub(super) fn fire(&self) {
        if !self.is_due() {
            self.is_due.store(true, Release);
            self.callback.get().inspect(|callback| callback());
        }
    }

    /// Rearms the trigger to fire after `read_count` reads or `wasted_probe_count` wasted probes.
    pub(super) fn rearm(&self, read_count: u64, wasted_probe_count: u64) {
        let increments = [(&self.reads, read_count), (&self.wasted_probes, wasted_probe_count)];
        for (threshold, increment) in increments {
            threshold.limit.store(threshold.count.load(Relaxed).saturating_add(increment), Relaxed);
        }
        self.is_due.store(false, Release);
    }
}
