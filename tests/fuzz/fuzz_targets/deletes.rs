//! The decoders of range tombstones, in their file and in a batch, accept only valid ranges.
#![no_main]

use tamis::fuzzing::{read_forged_batch, read_forged_range_tombstones};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read_forged_range_tombstones(bytes);
    read_forged_batch(bytes);
});
