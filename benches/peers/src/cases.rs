//! Every case: its data, its engines and the suites that run on it.

use crate::dataset::{KeyShape, ValueShape};
use crate::engines::EngineKind::{self, *};
use crate::suites::Suite::{self, *};

/// State of a store when the reads start.
#[derive(Clone, Copy, PartialEq)]
pub enum StoreState {
    /// Loaded and flushed, with all compactions finished.
    Settled,
    /// Like `Settled`, with this many keys still in the memtable.
    Unflushed(u64),
    /// Twice the keys were written three times each, and half of them then deleted.
    Churned,
    /// Nine tenths of the keys were ingested as one run. The rest were written in random order
    /// under the memory limit, so each engine has formed its own upper runs.
    Ingested,
}

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub description: &'static str,
    pub keys: u64,
    pub key_shape: KeyShape,
    pub value_shape: ValueShape,
    pub state: StoreState,
    /// Tamis's `memory_limit_bytes`. The peers' tunings for the case are sized to match.
    pub memory_limit_bytes: Option<u64>,
    /// Tamis's filter budget, if it is not the default.
    pub filter_bits_per_key: Option<f64>,
    pub keyspace_count: Option<usize>,
    /// Limits `--rounds` for loads and latencies, whose rounds take seconds.
    pub max_long_round_count: u64,
    pub engines: &'static [EngineKind],
    /// Groups of suites, in the order in which they run.
    pub suites: &'static [&'static [Suite]],
}

const MIN_KEY_COUNT: u64 = 1000;

const WARM_READS: &[Suite] = &[Get, Multi, Seek, Scan];
const LIMITED_MEMORY: &[Suite] =
    &[DeviceReads, CompactedReads, Dedup, DedupCached, DedupThreads, ColdMulti];

const DEFAULT_CASE: Case = Case {
    name: "",
    description: "",
    keys: 1_000_000,
    key_shape: KeyShape::Random(16),
    value_shape: ValueShape::Random(100),
    state: StoreState::Settled,
    memory_limit_bytes: None,
    filter_bits_per_key: None,
    keyspace_count: None,
    max_long_round_count: 1,
    engines: &[Tamis, RocksdbBloom, Fjall, Surrealkv, Tidesdb],
    suites: &[&[Load], WARM_READS],
};

const LARGER_THAN_MEMORY_CASE: Case = Case {
    keys: 50_000_000,
    value_shape: ValueShape::Random(8),
    state: StoreState::Ingested,
    engines: &[Tamis, TamisPread, Rocksdb, Fjall],
    suites: &[LIMITED_MEMORY],
    ..DEFAULT_CASE
};

const LARGE_VALUE_CASE: Case = Case {
    engines: &[Tamis, TamisCached, Rocksdb, Fjall],
    suites: &[&[Load], WARM_READS, &[Contains, Cold]],
    ..DEFAULT_CASE
};

impl Case {
    /// Returns the case with its key counts divided by `divisor`.
    pub fn scale_down(self, divisor: u64) -> Self {
        let state = match self.state {
            StoreState::Unflushed(keys) => StoreState::Unflushed(keys / divisor),
            other => other,
        };
        Self { keys: (self.keys / divisor).max(MIN_KEY_COUNT), state, ..self }
    }
}

pub const CASES: &[Case] = &[
    Case {
        name: "main",
        description: "5 million random 16-byte keys with 100-byte values",
        keys: 5_000_000,
        max_long_round_count: u64::MAX,
        engines: &[
            Tamis,
            RocksdbBloom,
            RocksdbRibbon,
            Fjall,
            Surrealkv,
            Tidesdb,
            Coordinode,
            Lmdb,
            Redb,
            BfTree,
        ],
        suites: &[&[Load], WARM_READS, &[Open, Probes, Cold]],
        ..DEFAULT_CASE
    },
    Case {
        name: "memory-25mb",
        description: "50 million keys with 8-byte values, in 0.5 bytes of memory a key",
        memory_limit_bytes: Some(25_000_000),
        ..LARGER_THAN_MEMORY_CASE
    },
    Case {
        name: "memory-75mb",
        description: "50 million keys with 8-byte values, in 1.5 bytes of memory a key",
        memory_limit_bytes: Some(75_000_000),
        suites: &[LIMITED_MEMORY, &[FirstGet]],
        ..LARGER_THAN_MEMORY_CASE
    },
    Case {
        name: "first-get",
        description: "5 million keys with 8-byte values, and no memory limit",
        keys: 5_000_000,
        suites: &[&[FirstGet]],
        ..LARGER_THAN_MEMORY_CASE
    },
    Case {
        name: "queue",
        description: "300,000 pops of 8-byte keys with 100-byte values",
        keys: 300_000,
        key_shape: KeyShape::Ascending,
        engines: &[Tamis, Rocksdb, Fjall],
        suites: &[&[Queue, Stack]],
        ..DEFAULT_CASE
    },
    Case {
        name: "words",
        description: "663,473 English words, with German words as the absent keys",
        key_shape: KeyShape::Words,
        ..DEFAULT_CASE
    },
    Case {
        name: "urls",
        description: "1 million 96-byte URLs under 6,000 prefixes of 75 bytes",
        key_shape: KeyShape::Urls,
        ..DEFAULT_CASE
    },
    Case {
        name: "ascending",
        description: "1 million even 8-byte integers written in order, \
                      with odd ones as the absent keys",
        key_shape: KeyShape::Ascending,
        ..DEFAULT_CASE
    },
    Case {
        name: "long-keys",
        description: "1 million random 200-byte keys",
        key_shape: KeyShape::Random(200),
        ..DEFAULT_CASE
    },
    Case {
        name: "empty-values",
        description: "1 million keys with empty values",
        value_shape: ValueShape::Random(0),
        ..DEFAULT_CASE
    },
    Case {
        name: "1k-values",
        description: "300,000 keys with 1 KiB values",
        keys: 300_000,
        value_shape: ValueShape::Random(1 << 10),
        ..DEFAULT_CASE
    },
    Case {
        name: "100k-values",
        description: "4,000 keys with 100 KiB values",
        keys: 4_000,
        value_shape: ValueShape::Random(100 << 10),
        ..LARGE_VALUE_CASE
    },
    Case {
        name: "chunks",
        description: "8,000 chunks of 4 to 256 KiB under random 32-byte keys",
        keys: 8_000,
        key_shape: KeyShape::Random(32),
        value_shape: ValueShape::Chunks { min_bytes: 4 << 10, max_bytes: 256 << 10 },
        ..LARGE_VALUE_CASE
    },
    Case {
        name: "small",
        description: "10,000 keys",
        keys: 10_000,
        max_long_round_count: u64::MAX,
        suites: &[&[Load, Open], WARM_READS],
        ..DEFAULT_CASE
    },
    Case {
        name: "large",
        description: "50 million keys with 8-byte values, nine tenths of them ingested",
        suites: &[WARM_READS],
        engines: &[Tamis, RocksdbBloom, Fjall],
        ..LARGER_THAN_MEMORY_CASE
    },
    Case {
        name: "large-load",
        description: "50 million keys with 8-byte values, all written in random order",
        state: StoreState::Settled,
        suites: &[&[Load]],
        engines: &[Tamis, RocksdbBloom, Fjall],
        ..LARGER_THAN_MEMORY_CASE
    },
    Case {
        name: "memtable",
        description: "1 million keys, of which 350,000 are in a nearly full memtable",
        state: StoreState::Unflushed(350_000),
        suites: &[WARM_READS],
        ..DEFAULT_CASE
    },
    Case {
        name: "churn",
        description: "1 million keys written three times each, and half of them then deleted",
        keys: 500_000,
        state: StoreState::Churned,
        ..DEFAULT_CASE
    },
    Case {
        name: "busy",
        description: "one thread reads among 1 million keys while another writes 2 million more",
        max_long_round_count: u64::MAX,
        suites: &[&[Latency]],
        ..DEFAULT_CASE
    },
    Case {
        name: "mixes",
        description: "the YCSB mixes and a deduplication loop, starting from 1 million keys",
        suites: &[&[Mixes]],
        ..DEFAULT_CASE
    },
    Case {
        name: "threads",
        description: "gets and unsynced puts from 1 to 64 threads, starting from 1 million keys",
        suites: &[&[Threads]],
        ..DEFAULT_CASE
    },
    Case {
        name: "durable",
        description: "writes that are durable when they return, starting from 50,000 keys",
        keys: 50_000,
        engines: &[Tamis, Rocksdb, Fjall, Surrealkv, Tidesdb, Lmdb],
        suites: &[&[Durable]],
        ..DEFAULT_CASE
    },
    Case {
        name: "cold-compaction",
        description: "2 million keys, a tenth of them just overwritten, \
                      compacted into one run from a cold disk",
        keys: 2_000_000,
        engines: &[Tamis, RocksdbBloom, Fjall],
        suites: &[&[Compact]],
        ..DEFAULT_CASE
    },
    Case {
        name: "lz4",
        description: "1 million keys with 300 bytes of JSON log records each, compressed with LZ4",
        value_shape: ValueShape::Text(300),
        engines: &[Tamis, RocksdbBloom, Fjall],
        ..DEFAULT_CASE
    },
    Case {
        name: "keyspaces",
        description: "1 million keys in 128 keyspaces",
        keyspace_count: Some(128),
        engines: &[Tamis, RocksdbBloom, Fjall],
        suites: &[&[Load, Open, Get]],
        ..DEFAULT_CASE
    },
    Case {
        name: "series",
        description: "2,000 time series of 1,000 points, with 14 filter bits a key",
        keys: 2_000_000,
        key_shape: KeyShape::Series,
        filter_bits_per_key: Some(14.0),
        engines: &[Tamis, Rocksdb],
        suites: &[&[EmptyRanges]],
        ..DEFAULT_CASE
    },
];
