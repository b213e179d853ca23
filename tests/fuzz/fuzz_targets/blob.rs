//! Reading a mutated blob file returns the values that were written or errors, and never panics.
#![no_main]

use std::sync::Arc;

use tamis::fuzzing::{Edit, read_forged_blob_file};
use tamis_tests::disk::Disk;

libfuzzer_sys::fuzz_target!(|input: (Vec<(&[u8], u8)>, Vec<Edit>, &[u8])| {
    let (values, edits, forged_bytes) = input;
    read_forged_blob_file(Arc::new(Disk::default()), &values, &edits, forged_bytes).unwrap();
});
