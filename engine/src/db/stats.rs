//! Assembles [`Stats`]. It holds no lock that a writer or a commit needs while it reads or computes.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use super::Store;
use crate::base::breakdown::{DiskStats, MemoryStats};
use crate::base::stats::{KeyspaceStats, Stats};
use crate::base::writer_stats::WriterStats;
use crate::compaction::garbage::EstimateContext;
use crate::fs::file_name::FileName;
use crate::read::view::{KeyspaceState, SnapshotState};
use crate::version::Version;
use crate::version::blob_file::merge_blob_files;

impl Store {
    /// In a forked child, where a lock may never be released, only sizes are reported.
    pub fn collect_stats(&self) -> Stats {
        let is_inherited = self.reader.owner.is_inherited();
        let report = (!is_inherited).then(|| {
            self.filters.finish_loading(true);
            self.report_cache_bytes();
            self.filters.set.lock().prepare_report()
        });
        let snapshot = self.reader.take_snapshot();
        let (mut stats, version) = match report {
            Some(report) => report.into_stats(),
            None => (Stats::default(), collect_version(&snapshot)),
        };
        let (disk, keyspace_bytes) = self.measure_files(&version);
        let details = version.keyspaces.values().zip(keyspace_bytes);
        let (style, is_scanned) = (version.settings.compaction, self.is_scanned());
        for (keyspace, (tables, disk_bytes)) in stats.keyspaces.iter_mut().zip(details) {
            keyspace.pending_compaction_bytes =
                tables.sum_pending_compaction_bytes(style, is_scanned);
            keyspace.disk_bytes = disk_bytes;
            if let Some(state) = snapshot.get_keyspace(tables.id) {
                keyspace.reclaimable_bytes =
                    self.estimate_reclaimable_bytes(state, snapshot.sequence);
            }
        }
        let memtables = snapshot.keyspaces.iter().flat_map(|state| &state.memtables);
        let memtable_bytes = memtables.map(|memtable| memtable.size_bytes() as u64).sum();
        let memory = MemoryStats { memtable_bytes, ..stats.memory };
        let runs = version.keyspaces.values().flat_map(|keyspace| &keyspace.runs);
        let tombstone_count = runs.clone().map(|run| run.tombstone_count).sum();
        let blob_files = merge_blob_files(runs.map(|run| &*run.blob_files));
        let blob_bytes = blob_files.into_iter().map(|file| file.data_bytes()).sum();
        if !is_inherited {
            self.stats_estimator.lock().retain_keyspaces(|id| version.keyspaces.get(id).is_some());
        }
        // These could keep replaced tables, which would count as retained.
        drop((snapshot, version));

        let writer = if is_inherited { None } else { self.get_writer_stats(&disk) };
        let running_writer = writer.as_ref().filter(|writer| writer.is_running);
        let sum_keyspaces =
            |field: fn(&KeyspaceStats) -> u64| stats.keyspaces.iter().map(field).sum();
        Stats {
            path: self.tables.directory.root.clone(),
            memory_bytes: memory.list_parts().iter().map(|(_, bytes)| bytes).sum(),
            memory,
            memtable_bytes,
            blob_bytes,
            disk_bytes: disk.list_parts().iter().map(|(_, bytes)| bytes).sum(),
            disk,
            tombstone_count,
            reclaimable_bytes: sum_keyspaces(|keyspace| keyspace.reclaimable_bytes),
            pending_compaction_bytes: sum_keyspaces(|keyspace| keyspace.pending_compaction_bytes),
            scan_keys_skipped: self.reader.skipped_key_count.load(Relaxed),
            snapshot_count: self.reader.count_snapshots(),
            sync_count: running_writer.map_or(0, |writer| writer.sync_count),
            conflict_count: running_writer.map_or(0, |writer| writer.conflict_count),
            write_stall_micros: running_writer.map_or(0, |writer| writer.stalls.total_micros()),
            is_halted: self.get_halt_cause().is_some()
                || running_writer.is_some_and(|writer| writer.halt_cause.is_some()),
            writer,
            ..stats
        }
    }

    fn get_writer_stats(&self, disk: &DiskStats) -> Option<WriterStats> {
        let mut writer = match self.options.read_only {
            true => self.read_writer_report()?,
            false => self.collect_writer_stats(),
        };
        // Dropping a snapshot causes no report, and a retired table can share its blob files.
        writer.retained_bytes = writer.retained_bytes.min(disk.unreferenced_bytes);
        Some(writer)
    }

    /// Returns the sizes of the directory's files by kind, and by keyspace in the order of `version`.
    fn measure_files(&self, version: &Version) -> (DiskStats, Vec<u64>) {
        let (mut disk, mut keyspace_bytes) = (DiskStats::default(), Vec::new());
        // By file number. The sizes of open files are known, so they need no system call.
        let mut keyspace_indexes = HashMap::new();
        for (index, keyspace) in version.keyspaces.values().enumerate() {
            let blob_files = merge_blob_files(keyspace.runs.iter().map(|run| &*run.blob_files));
            let get_tables = || keyspace.tables().map(|(_, table)| &table.file);
            let numbers = get_tables().map(|file| file.number);
            let numbers = numbers.chain(blob_files.iter().map(|file| file.number));
            keyspace_indexes.extend(numbers.map(|number| (number, index)));
            let table_bytes: u64 = get_tables().map(|file| file.file_bytes()).sum();
            let readers = blob_files.iter().flat_map(|file| file.get_reader());
            let blob_bytes: u64 = readers.map(|reader| reader.file().len() as u64).sum();
            disk.table_bytes += table_bytes;
            disk.blob_bytes += blob_bytes;
            keyspace_bytes.push(table_bytes + blob_bytes);
        }
        let directory = &self.tables.directory;
        for text in directory.fs.list(&directory.root).unwrap_or_default() {
            let name = FileName::parse(&text);
            let index = name.and_then(FileName::number).and_then(|n| keyspace_indexes.get(&n));
            let get_bytes = || directory.fs.file_bytes(&directory.root.join(&text)).unwrap_or(0);
            match (name, index) {
                (Some(FileName::Table(_) | FileName::Blob(_)), Some(_)) => {}
                (Some(FileName::Log(_)), _) => disk.log_bytes += get_bytes(),
                (Some(FileName::Reserve), _) => disk.reserve_bytes += get_bytes(),
                (Some(FileName::RangeTombstones(_)), _) => disk.other_bytes += get_bytes(),
                (_, Some(&index)) => {
                    let bytes = get_bytes();
                    disk.filter_bytes += bytes;
                    keyspace_bytes[index] += bytes;
                }
                (Some(name), _) if name.number().is_some() => {
                    disk.unreferenced_bytes += get_bytes()
                }
                _ => disk.other_bytes += get_bytes(),
            }
        }
        (disk, keyspace_bytes)
    }

    /// It has its own samples, because compaction must not wait while it reads them.
    fn estimate_reclaimable_bytes(&self, state: &KeyspaceState, sequence: u64) -> u64 {
        let (now, memtables) = (self.reader.clock.now(), self.get_memtables(state, sequence));
        let check_cancelled = &|| self.check_open();
        let context = EstimateContext { now, memtables: memtables.as_ref(), check_cancelled };
        let tables = self.stats_estimator.lock().estimate_garbage(&state.version, context);
        let logs = state.memtables.iter().map(|memtable| memtable.dead_bytes() as u64);
        tables.map_or(0, |tables| tables.garbage_bytes) + logs.sum::<u64>()
    }
}

fn collect_version(snapshot: &SnapshotState) -> Version {
    let mut version = Version::default();
    for state in snapshot.keyspaces.iter() {
        version.keyspaces.set(state.version.id, Some(state.version.clone()));
    }
    version
}
