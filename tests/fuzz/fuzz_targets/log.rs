//! Replay of a mutated log returns only batches that were written.
#![no_main]

use tamis::fuzzing::{Edit, read_forged_log};

libfuzzer_sys::fuzz_target!(|input: (Vec<(Option<u32>, u8, &[u8])>, Vec<Edit>)| {
    read_forged_log(&input.0, &input.1);
});
