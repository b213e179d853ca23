//! Behaviour of the operating system and of libraries that the store must allow for.

use std::io;
use std::path::Path;

use rand::prelude::*;
use tamis::fs::FileSystem;
use tamis::{Db, FilterBudget, Options};
use tamis_tests::disk::{Call, Disk};

use crate::support::STORE_PATH;
use crate::support::intercept::{count_written_bytes, intercept_calls};

/// Syncing a directory fails with `EINVAL` on squashfs, which may hold the store's mount point.
#[test]
fn store_is_created_in_existing_directory_whose_parent_cannot_be_synced() {
    let disk = Disk::default();
    disk.create_dir(Path::new(STORE_PATH)).unwrap();
    let options = intercept_calls(Options::default(), disk, |request| {
        match request.call == Call::SyncDir && request.path == Path::new("/") {
            true => Err(io::Error::from_raw_os_error(libc::EINVAL)),
            false => Ok(()),
        }
    });
    Db::open(STORE_PATH, options.clone()).unwrap().put("key", "value").unwrap();
    assert!(Db::open(STORE_PATH, options.clone()).unwrap().contains_key("key").unwrap());
    // The entry of a directory that the store itself creates must be durable.
    let error = Db::open("/new", options).map(drop).unwrap_err();
    assert_eq!(error.io_kind(), Some(io::ErrorKind::InvalidInput));
}

#[test]
fn reopening_with_unchanged_fractional_budget_does_not_write_manifest() {
    let rng = &mut StdRng::seed_from_u64(0);
    for _ in 0..100 {
        let budget = FilterBudget::BitsPerKey(rng.random_range(0.0..30.0));
        let (options, written_bytes) =
            count_written_bytes(Options::default(), Disk::default(), "MANIFEST");
        let reopen = || Db::open(STORE_PATH, options.clone().filter_budget(budget))?.close();
        reopen().unwrap();
        assert_ne!(std::mem::take(&mut *written_bytes.lock()), 0);
        reopen().unwrap();
        assert_eq!(*written_bytes.lock(), 0, "manifest bytes written with {budget:?}");
        assert_eq!(Db::open(STORE_PATH, options).unwrap().stats().filter_budget, budget);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
#[allow(unsafe_code, reason = "replaces a libc function in this test binary")]
mod writeback {
    use std::ffi::{c_int, c_uint};
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use tamis::Db;

    use crate::support::{buffered_options, child, key};

    static LOG_CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
    static OTHER_CALL_COUNT: AtomicUsize = AtomicUsize::new(0);

    /// Counts the call by file type, and makes the system call.
    // SAFETY: the signature and the effect are those of the libc function.
    #[unsafe(no_mangle)]
    extern "C" fn sync_file_range(fd: c_int, offset: i64, bytes: i64, flags: c_uint) -> c_int {
        let path = std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default();
        let is_log = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".log"));
        (if is_log { &LOG_CALL_COUNT } else { &OTHER_CALL_COUNT }).fetch_add(1, SeqCst);
        // SAFETY: the system call accesses no memory of the process.
        unsafe { libc::syscall(libc::SYS_sync_file_range, fd, offset, bytes, flags) as c_int }
    }

    /// `sync_file_range` may block, and logs are written under the write lock.
    #[test]
    fn sync_file_range_is_called_for_tables_but_not_logs() {
        child::run_isolated("", |dir| {
            let db = Db::open(dir, buffered_options().write_buffer_bytes(64 << 20)).unwrap();
            (0..160).for_each(|number| db.put(key(number), [1; 64 << 10]).unwrap());
            db.flush().unwrap();
            assert_eq!(LOG_CALL_COUNT.load(SeqCst), 0);
            assert_ne!(OTHER_CALL_COUNT.load(SeqCst), 0);
        });
    }
}
