//! Slows writers down while a full write buffer could not be rotated, so that they seldom stall.

use std::time::{Duration, Instant};

/// Writers are delayed once for this many bytes.
const STEP_BYTES: usize = 16 << 10;
/// This bounds the slowdown at about 3 MB/s.
const MAX_STEP_DELAY: Duration = Duration::from_millis(5);
const MAX_DELAY: Duration = Duration::from_millis(100);
/// A shorter sleep would take about this long anyway.
const MIN_DELAY: Duration = Duration::from_micros(100);

/// Nothing predicts how long a flush or a compaction will take. So the delay follows the wait so far:
/// using half of the remaining room takes three times as long as that.
#[derive(Default)]
pub(crate) struct Pacer {
    /// When pacing began, and when the delays so far end.
    times: Option<(Instant, Instant)>,
}

impl Pacer {
    /// The steps that a write took in the second half of the buffer, from `start_bytes` to `end_bytes`.
    #[inline]
    pub fn count_steps(start_bytes: usize, end_bytes: usize, capacity_bytes: usize) -> usize {
        (end_bytes / STEP_BYTES).saturating_sub(start_bytes.max(capacity_bytes / 2) / STEP_BYTES)
    }

    /// Returns how long a writer sleeps that took `step_count` steps and left `room_bytes`.
    pub fn add_delay(
        &mut self,
        step_count: usize,
        room_bytes: usize,
        now: Instant,
    ) -> Option<Duration> {
        let (start_time, resume_time) = self.times.get_or_insert((now, now));
        let room_share = STEP_BYTES as f64 / room_bytes.max(STEP_BYTES) as f64;
        let step_delay = (now - *start_time).mul_f64(2.0 * room_share).min(MAX_STEP_DELAY);
        let delay = (*resume_time - now + step_delay.mul_f64(step_count as f64)).min(MAX_DELAY);
        *resume_time = now + delay;
        (delay >= MIN_DELAY).then_some(delay)
    }

    /// Called when the buffer is rotated or could be.
    pub fn reset(&mut self) {
        self.times = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_gradually_and_spread_a_long_wait_over_the_buffer() {
        const CAPACITY_BYTES: usize = 64 << 20;
        let (mut pacer, start_time) = (Pacer::default(), Instant::now());
        let (mut now, mut size_bytes, mut last_delay) = (start_time, 0, Duration::ZERO);
        // A writer of 1 GB/s, which unpaced would stall after 65 ms, and no rotation for 1.5 s.
        while now - start_time < Duration::from_millis(1500) {
            size_bytes += STEP_BYTES;
            now += Duration::from_micros(16);
            assert!(size_bytes < CAPACITY_BYTES, "the writer stalls after {:?}", now - start_time);
            match Pacer::count_steps(size_bytes - STEP_BYTES, size_bytes, CAPACITY_BYTES) {
                0 => assert!(size_bytes <= CAPACITY_BYTES / 2),
                step_count => {
                    let delay = pacer.add_delay(step_count, CAPACITY_BYTES - size_bytes, now);
                    assert!(delay.is_none_or(|delay| delay <= last_delay + 2 * MIN_DELAY));
                    last_delay = delay.unwrap_or(last_delay);
                    now += delay.unwrap_or_default();
                }
            }
        }
        assert_eq!(last_delay, MAX_STEP_DELAY);
        assert_eq!(pacer.add_delay(1 << 20, 0, now), Some(MAX_DELAY));
        pacer.reset();
        assert_eq!(pacer.add_delay(1, 0, now), None);
    }
}
