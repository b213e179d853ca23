//! What the open files of one store share: the read mode, the descriptors and the block cache.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock};

use quick_cache::sync::Cache;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::block_cache::BlockCache;
use super::{FileSystem, ReadableFile};
use crate::base::options::{Options, ReadMode};
use crate::base::process::ProcessToken;

/// A store keeps at most this fraction of the process's descriptor limit open.
const DESCRIPTOR_LIMIT_DIVISOR: u64 = 4;
const MAX_DESCRIPTORS: u64 = 4096;

/// By file id.
type DescriptorCache = Cache<u64, Arc<dyn ReadableFile>>;

#[derive(Debug)]
pub(crate) struct FilePool {
    pub(super) fs: Arc<dyn FileSystem>,
    pub(super) read_mode: ReadMode,
    pub(super) has_memory_limit: AtomicBool,
    pub block_cache: BlockCache,
    descriptors: LazyLock<DescriptorCache>,
    next_file_id: AtomicU64,
    /// A forked child uses neither cache, since their locks may never be released there.
    pub(super) owner: ProcessToken,
}

impl FilePool {
    pub fn new(fs: Arc<dyn FileSystem>, options: &Options) -> Self {
        Self {
            fs,
            read_mode: options.read_mode,
            has_memory_limit: AtomicBool::new(false),
            block_cache: BlockCache::new(options.cache_bytes),
            descriptors: LazyLock::new(create_descriptor_cache),
            next_file_id: AtomicU64::new(0),
            owner: ProcessToken::current(),
        }
    }

    /// `cache_share_bytes` is what the store's memory limit leaves for the cache, or `None` without a limit.
    pub fn apply_memory_limit(&self, cache_share_bytes: Option<u64>) {
        self.has_memory_limit.store(cache_share_bytes.is_some(), Relaxed);
        self.block_cache.set_max_bytes(cache_share_bytes);
    }

    pub(super) fn allocate_file_id(&self) -> u64 {
        self.next_file_id.fetch_add(1, Relaxed)
    }

    /// Returns the cached descriptor of file `id`, or opens `path`.
    pub(super) fn get_descriptor(&self, id: u64, path: &Path) -> io::Result<Arc<dyn ReadableFile>> {
        if self.owner.is_inherited() {
            return self.fs.open_for_reading(path).map(Arc::from);
        }
        if let Some(descriptor) = self.descriptors.get(&id) {
            return Ok(descriptor);
        }
        let descriptor = match self.fs.open_for_reading(path) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::MFILE) => {
                self.descriptors.clear();
                self.fs.open_for_reading(path)
            }
            result => result,
        };
        descriptor.map(Arc::from).inspect(|opened| self.descriptors.insert(id, Arc::clone(opened)))
    }

    /// Lets the system free the space of a deleted file.
    pub(super) fn close_descriptor(&self, id: u64) {
        if !self.owner.is_inherited() {
            self.descriptors.remove(&id);
        }
    }
}

fn create_descriptor_cache() -> DescriptorCache {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Cache::new((limit / DESCRIPTOR_LIMIT_DIVISOR).clamp(1, MAX_DESCRIPTORS) as usize)
}
