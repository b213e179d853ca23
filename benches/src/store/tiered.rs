//! Compares bytes written and wasted probes of leveled and tiered compaction under random inserts.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use serde::Serialize;
use tamis::hooks::Event;
use tamis::{Batch, CompactionStyle};

use super::{LookupStats, Scale, StoreFixture};
use crate::Result;
use crate::workload::KeyGenerator;

const BATCH_KEYS: usize = 1000;
/// The lookups that follow each batch when the store is read while it is written.
const BATCH_LOOKUPS: usize = 100;
const FINAL_LOOKUPS: usize = 2_000_000;

/// Parameters of the experiment.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The inserts and the filter budget.
    pub scale: Scale,
    /// The size of each value.
    pub value_bytes: usize,
    /// The stores' write buffer.
    pub write_buffer_bytes: usize,
}

/// One workload under both styles.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct StyleComparison {
    /// Whether one lookup is issued per ten inserts. Without lookups, leveled compaction is
    /// deferred.
    pub with_reads: bool,
    /// Under leveled compaction.
    pub leveled: LoadResult,
    /// Under tiered compaction.
    pub tiered: LoadResult,
}

/// Results for one store after it has settled.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LoadResult {
    /// Bytes written by flushes and compactions.
    pub table_bytes_written: u64,
    /// Bytes written to write-ahead logs, tables and filter files.
    pub bytes_written: u64,
    /// Run count.
    pub runs: usize,
    /// Lookups of absent keys.
    pub absent: LookupStats,
}

/// Loads one store per compaction style with interleaved reads, and one per style without.
pub fn run(settings: Settings) -> Result<Vec<StyleComparison>> {
    let compare_styles = |with_reads| {
        let load_store = |style| load_store(settings, style, with_reads);
        Ok(StyleComparison {
            with_reads,
            leveled: load_store(CompactionStyle::Leveled)?,
            tiered: load_store(CompactionStyle::Tiered)?,
        })
    };
    [true, false].into_iter().map(compare_styles).collect()
}

fn load_store(settings: Settings, style: CompactionStyle, with_reads: bool) -> Result<LoadResult> {
    let table_bytes_written = Arc::new(AtomicU64::new(0));
    let counter = table_bytes_written.clone();
    let options = settings.scale.options().listener(move |event: &Event| {
        if let Event::Flush { bytes_written, .. } | Event::Compaction { bytes_written, .. } = event
        {
            counter.fetch_add(*bytes_written, Relaxed);
        }
    });
    let fixture = StoreFixture::empty(
        options.compaction(style).write_buffer_bytes(settings.write_buffer_bytes),
    )?;
    let (mut generator, value) = (KeyGenerator::new(1), vec![7; settings.value_bytes]);
    for _ in 0..settings.scale.key_count().div_ceil(BATCH_KEYS) {
        let mut batch = Batch::new();
        generator.generate_stored(BATCH_KEYS).iter().for_each(|key| batch.put(key, &value));
        fixture.write(batch)?;
        fixture.multi_get(&generator.generate_absent(if with_reads {
            BATCH_LOOKUPS
        } else {
            0
        }))?;
    }
    fixture.flush()?;
    fixture.settle()?;
    let stats = fixture.stats();
    Ok(LoadResult {
        table_bytes_written: table_bytes_written.load(Relaxed),
        bytes_written: stats.bytes_written,
        runs: stats.runs.len(),
        absent: fixture.replay_lookups(
            generator.generate_absent(settings.scale.scale_lookup_count(FINAL_LOOKUPS)),
        )?,
    })
}
