//! Suites: each measures a few related rows.

mod cold;
mod concurrent;
pub mod deduplication;
mod limited;
mod mixes;
mod probes;
mod queue;
mod ranges;
pub mod reads;
mod reopened;
mod writes;

use anyhow::Result;

use self::deduplication::DeduplicationMode::{LargeAllowance, SmallAllowance, ThreadedPeers};
use crate::engines::EngineKind;
use crate::report::Row;
use crate::runner::CaseRunner;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Suite {
    Load,
    Open,
    Get,
    Contains,
    Multi,
    Threads,
    Seek,
    Scan,
    Probes,
    Cold,
    Compact,
    Latency,
    Mixes,
    Durable,
    EmptyRanges,
    DeviceReads,
    CompactedReads,
    Dedup,
    DedupCached,
    DedupThreads,
    ColdMulti,
    FirstGet,
    Queue,
    Stack,
}

impl Suite {
    pub fn supports(self, kind: EngineKind) -> bool {
        match self {
            // Opening Bf-Tree copies its snapshot and reads the cached pages back.
            Self::Open | Self::Cold => kind != EngineKind::BfTree,
            Self::Probes => matches!(
                kind,
                EngineKind::Tamis | EngineKind::RocksdbBloom | EngineKind::RocksdbRibbon
            ),
            _ => true,
        }
    }

    /// Whether the suite starts from loaded stores, which `--prepare` can create.
    pub fn needs_loaded_stores(self) -> bool {
        !matches!(self, Self::Load | Self::Durable | Self::Queue | Self::Stack)
    }

    pub fn run(self, runner: &mut CaseRunner) -> Result<Vec<Row>> {
        match self {
            Self::Load => writes::measure_batched_load(runner),
            Self::Open => reopened::measure_open(runner),
            Self::Get => reads::measure_get(runner),
            Self::Contains => reads::measure_contains_key(runner),
            Self::Multi => reads::measure_multi_get(runner),
            Self::Threads => concurrent::measure_unsynced(runner),
            Self::Seek => reads::measure_seek(runner),
            Self::Scan => reads::measure_scan(runner),
            Self::Probes => probes::run(runner),
            Self::Cold => reopened::measure_cold_reads(runner),
            Self::Compact => reopened::measure_compaction(runner),
            Self::Latency => mixes::measure_latency(runner),
            Self::Mixes => mixes::run(runner),
            Self::Durable => concurrent::measure_durable(runner),
            Self::EmptyRanges => ranges::measure_empty_ranges(runner),
            Self::DeviceReads => limited::measure_device_reads(runner),
            Self::CompactedReads => limited::measure_compacted_device_reads(runner),
            Self::Dedup => deduplication::measure(runner, SmallAllowance),
            Self::DedupCached => deduplication::measure(runner, LargeAllowance),
            Self::DedupThreads => deduplication::measure(runner, ThreadedPeers),
            Self::ColdMulti => cold::measure_multi_get(runner),
            Self::FirstGet => cold::measure_first_get(runner),
            Self::Queue => queue::measure_queue(runner),
            Self::Stack => queue::measure_stack(runner),
        }
    }
}
