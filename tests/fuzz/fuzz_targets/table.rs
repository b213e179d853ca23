//! Reading a mutated table with valid checksums returns entries or errors, and never panics.
#![no_main]

use std::collections::BTreeMap;
use std::sync::Arc;

use tamis::fuzzing::{Edit, read_forged_table};
use tamis::{Compression, ReadMode};
use tamis_tests::disk::Disk;

libfuzzer_sys::fuzz_target!(|input: ([bool; 2], Vec<(u8, Edit)>, BTreeMap<&[u8], Option<u8>>)| {
    let ([compressed, mapped], edits, entries) = input;
    let compression = if compressed { Compression::Lz4 } else { Compression::None };
    let read_mode = if mapped { ReadMode::Mmap } else { ReadMode::Pread };
    // An error is a valid result.
    let _ = read_forged_table(Arc::new(Disk::default()), &entries, compression, read_mode, &edits);
});
