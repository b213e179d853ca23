//! Accounts for the memory that filters and indexes must leave free under a limit.
//!
//! Work that allocates takes a [`Reservation`] first. Filters and indexes get the rest, so they grow
//! when writes stop and shrink before writes resume.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::error::{Error, Result};
use super::memory_shares::{LIMITED_BUFFER_COUNT, MIN_USABLE_BYTES, MemoryShares, WriterLimits};
use super::options::Options;
use super::process::ProcessToken;

/// Memory that work has released stays free for this long, in case the work resumes.
const RELEASE_DELAY: Duration = Duration::from_secs(2);
/// Once a store has been written to, the allocator keeps freed memory at the end of each worker's
/// arena. This much is left for that.
const RETAINED_DIVISOR: u64 = 4;
const MAX_RETAINED_BYTES: u64 = 7 << 20;
const NO_LIMIT: u64 = u64::MAX;

/// What a reservation is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemoryUse {
    /// A write buffer, for as long as a snapshot or the flush needs it.
    WriteBuffer,
    /// A flush or a compaction.
    TableWriter,
    /// Anything that can fail or be skipped. It never takes the share of the other two.
    Optional,
}

#[derive(Clone, Copy)]
struct TrackerState {
    /// By [`MemoryUse`].
    held_bytes: [u64; 3],
    /// The memory that cannot be reclaimed: the metadata of tables and keyspaces.
    metadata_bytes: u64,
    /// The caches of scans and the samples for garbage estimates, when they were last measured.
    cache_bytes: u64,
    /// Whether absent keys are being looked up through filters that lack memory.
    favors_filters: bool,
    has_written: bool,
    /// The filter budget, while the limit keeps it below the setting.
    limited_bits_per_key: Option<f64>,
    /// What filters and indexes have been told to leave free.
    reserved_bytes: u64,
    /// When all of `reserved_bytes` was last needed.
    peak_time: Instant,
}

pub(crate) struct MemoryTracker {
    limit_bytes: AtomicU64,
    write_buffer_bytes: u64,
    pub is_read_only: bool,
    state: Mutex<TrackerState>,
}

/// Returns its bytes to the memory tracker when it is dropped.
pub(crate) struct Reservation {
    tracker: Arc<MemoryTracker>,
    usage: MemoryUse,
    bytes: u64,
    owner: ProcessToken,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !self.owner.is_inherited() {
            let mut state = self.tracker.state.lock();
            self.tracker.update_peak(&mut state);
            state.held_bytes[self.usage as usize] -= self.bytes;
        }
    }
}

impl MemoryTracker {
    pub fn new(options: &Options) -> Self {
        let state = TrackerState {
            held_bytes: [0; 3],
            metadata_bytes: 0,
            cache_bytes: 0,
            favors_filters: false,
            has_written: false,
            limited_bits_per_key: None,
            reserved_bytes: 0,
            peak_time: Instant::now(),
        };
        Self {
            limit_bytes: options.memory_limit_bytes.unwrap_or(NO_LIMIT).into(),
            write_buffer_bytes: options.write_buffer_bytes as u64,
            is_read_only: options.read_only,
            state: Mutex::new(state),
        }
    }

    #[inline]
    pub fn limit_bytes(&self) -> Option<u64> {
        Some(self.limit_bytes.load(Relaxed)).filter(|&bytes| bytes != NO_LIMIT)
    }

    /// Fails, naming the minimum, unless the store can work within `limit_bytes` with `extra_bytes`
    /// more in use.
    pub fn check_limit(&self, limit_bytes: u64, extra_bytes: u64) -> Result<()> {
        let usable_bytes = MIN_USABLE_BYTES / if self.is_read_only { 2 } else { 1 };
        let metadata_bytes = self.state.lock().metadata_bytes;
        match metadata_bytes + usable_bytes.max(extra_bytes + extra_bytes / 3) {
            min_bytes if limit_bytes < min_bytes => Err(Error::InvalidArgument(format!(
                "memory_limit_bytes must be at least {min_bytes} for this store, got {limit_bytes}"
            ))),
            _ => Ok(()),
        }
    }

    /// [`Self::check_limit`] for a store that is open. It tolerates some growth of the metadata, so that
    /// a store that is opened with exactly the minimum can be written to.
    pub fn check_growth(&self, limit_bytes: u64) -> Result<()> {
        self.check_limit(limit_bytes.saturating_add(MIN_USABLE_BYTES / 4), 0)
            .or_else(|_| self.check_limit(limit_bytes, 0))
    }

    pub fn set_favors_filters(&self, favors_filters: bool) {
        self.state.lock().favors_filters = favors_filters;
    }

    pub fn set_limited_bits_per_key(&self, bits_per_key: Option<f64>) {
        self.state.lock().limited_bits_per_key = bits_per_key;
    }

    pub fn get_limited_bits_per_key(&self) -> Option<f64> {
        self.limit_bytes().and(self.state.lock().limited_bits_per_key)
    }

    pub fn set_cache_bytes(&self, cache_bytes: u64) {
        self.state.lock().cache_bytes = cache_bytes;
    }

    pub fn set_limit(&self, limit_bytes: u64) {
        self.limit_bytes.store(limit_bytes, Relaxed);
    }

    pub fn set_metadata_bytes(&self, metadata_bytes: u64) {
        self.state.lock().metadata_bytes = metadata_bytes;
    }

    /// `None` if there is no limit.
    pub fn get_shares(&self) -> Option<MemoryShares> {
        self.limit_bytes().map(|_| self.compute_shares(&self.state.lock()))
    }

    pub fn get_writer_limits(&self) -> WriterLimits {
        self.get_shares().map_or(WriterLimits::UNLIMITED, |shares| shares.writer_limits)
    }

    fn compute_usable_bytes(&self, state: &TrackerState) -> u64 {
        self.limit_bytes.load(Relaxed).saturating_sub(state.metadata_bytes)
    }

    fn compute_shares(&self, state: &TrackerState) -> MemoryShares {
        MemoryShares::new(
            self.compute_usable_bytes(state),
            self.write_buffer_bytes,
            state.favors_filters,
        )
    }

    /// The memory that work holds or is about to take, with at least `min_writer_bytes` for writers.
    fn sum_writing_bytes(&self, state: &TrackerState, min_writer_bytes: u64) -> u64 {
        let [buffers, writers, _] = state.held_bytes;
        let min_buffer_bytes = LIMITED_BUFFER_COUNT * self.compute_shares(state).buffer_bytes;
        buffers.max(min_buffer_bytes) + writers.max(min_writer_bytes)
    }

    /// What filters and indexes must leave free now. While there are writes, that includes a flush and
    /// a compaction of its size, so that only larger compactions resize filters.
    fn compute_target_bytes(&self, state: &TrackerState) -> u64 {
        let [buffers, writers, optional] = state.held_bytes;
        let retained_bytes =
            (self.compute_usable_bytes(state) / RETAINED_DIVISOR).min(MAX_RETAINED_BYTES);
        // With write buffers and flushes of half the size, the allocator retains half as much.
        let retained_bytes = retained_bytes / if state.favors_filters { 2 } else { 1 };
        if buffers + writers == 0 {
            return optional + if state.has_written { retained_bytes } else { 0 };
        }
        let bytes = self.sum_writing_bytes(state, 2 * self.compute_shares(state).flush_bytes);
        optional + bytes + retained_bytes
    }

    fn update_peak(&self, state: &mut TrackerState) {
        // The margin absorbs the change of the shares as the metadata grows.
        if self.compute_target_bytes(state) >= state.reserved_bytes - state.reserved_bytes / 16 {
            state.peak_time = Instant::now();
        }
    }

    /// Never fails. The caller must then make room if [`Self::needs_room`].
    pub fn reserve(self: &Arc<Self>, usage: MemoryUse, bytes: u64) -> Reservation {
        let mut state = self.state.lock();
        state.held_bytes[usage as usize] += bytes;
        state.has_written = true;
        Reservation { tracker: Arc::clone(self), usage, bytes, owner: ProcessToken::current() }
    }

    /// [`Self::reserve`] for [`MemoryUse::Optional`]. Fails with the number of bytes that would fit.
    pub fn try_reserve(self: &Arc<Self>, bytes: u64) -> Result<Reservation, u64> {
        let mut state = self.state.lock();
        let shares = self.compute_shares(&state);
        let writer_bytes = shares.flush_bytes + shares.writer_limits.memory_bytes();
        let writing_bytes =
            if self.is_read_only { 0 } else { self.sum_writing_bytes(&state, writer_bytes) };
        let needed_bytes = writing_bytes
            + state.held_bytes[MemoryUse::Optional as usize]
            + shares.sum_fixed_bytes();
        let free_bytes = self.compute_usable_bytes(&state).saturating_sub(needed_bytes);
        if bytes > free_bytes {
            return Err(free_bytes);
        }
        let usage = MemoryUse::Optional;
        state.held_bytes[usage as usize] += bytes;
        Ok(Reservation { tracker: Arc::clone(self), usage, bytes, owner: ProcessToken::current() })
    }

    /// Whether work holds more than filters and indexes have left free.
    pub fn needs_room(&self) -> bool {
        let state = self.state.lock();
        self.compute_target_bytes(&state) > state.reserved_bytes
    }

    /// The time from which filters and indexes can take back memory that work has released.
    pub fn get_release_time(&self) -> Option<Instant> {
        self.limit_bytes()?;
        let state = self.state.lock();
        let is_surplus =
            self.compute_target_bytes(&state) < state.reserved_bytes - state.reserved_bytes / 16;
        is_surplus.then(|| state.peak_time + RELEASE_DELAY)
    }

    /// Has the next division leave free only what work holds now.
    pub fn release_surplus(&self) {
        let mut state = self.state.lock();
        state.reserved_bytes = state.reserved_bytes.min(self.compute_target_bytes(&state));
    }

    /// Returns the memory for filters, indexes and more block cache, which the caller must then keep
    /// them within. `None` if there is no limit.
    pub fn take_available_bytes(&self) -> Option<u64> {
        self.limit_bytes()?;
        let mut state = self.state.lock();
        state.reserved_bytes = state.reserved_bytes.max(self.compute_target_bytes(&state));
        let fixed_bytes = self.compute_shares(&state).sum_fixed_bytes();
        Some(
            self.compute_usable_bytes(&state)
                .saturating_sub(fixed_bytes + state.reserved_bytes + state.cache_bytes),
        )
    }

    /// The memory of the running jobs, and what [`Self::set_cache_bytes`] has reported.
    pub fn sum_other_bytes(&self) -> u64 {
        let TrackerState { held_bytes: [_, writers, optional], cache_bytes, .. } =
            *self.state.lock();
        writers + optional + cache_bytes
    }
}
