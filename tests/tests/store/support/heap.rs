//! Heap accounting for the whole process. Read it only under `child::run_isolated`.

use std::alloc::System;

#[global_allocator]
pub static HEAP: cap::Cap<System> = cap::Cap::new(System, usize::MAX);
