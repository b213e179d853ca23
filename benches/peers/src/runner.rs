//! Loads, reuses and measures the stores of one case.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};

use crate::cases::{Case, StoreState};
use crate::dataset::{Dataset, ValueShape};
use crate::engines::{Engine, EngineConfig};
use crate::suites::{Suite, reads};
use crate::tuning::{Candidate, Tunings};
use crate::{Arguments, filter_selected, system};

/// A load commits 1,000 entries at a time, limited to this many bytes.
const MAX_COMMIT_BYTES: usize = 2 << 20;

pub struct CaseRunner<'a> {
    pub case: &'a Case,
    pub arguments: &'a Arguments,
    pub data: Dataset,
    tunings: &'static Tunings,
    /// The candidates of the current suite.
    pub candidates: Vec<Candidate>,
    pub config: EngineConfig,
    pub dir: PathBuf,
    /// Open stores: none, or one per element of `candidates`.
    pub stores: Vec<Box<dyn Engine>>,
    is_warm: bool,
}

impl<'a> CaseRunner<'a> {
    pub fn new(
        case: &'a Case,
        tunings: &'static Tunings,
        arguments: &'a Arguments,
    ) -> Result<Self> {
        let data =
            Dataset::new(case.keys, case.key_shape, case.value_shape, arguments.data.as_deref())?;
        let lz4 = matches!(case.value_shape, ValueShape::Text(_));
        let config = EngineConfig {
            lz4,
            memory_limit_bytes: case.memory_limit_bytes,
            filter_bits_per_key: case.filter_bits_per_key,
            keyspace_count: case.keyspace_count,
            ..EngineConfig::default()
        };
        let dir = arguments.dir.join(case.name);
        fs::create_dir_all(&dir).with_context(|| dir.display().to_string())?;
        Ok(Self {
            case,
            arguments,
            data,
            tunings,
            candidates: Vec::new(),
            config,
            dir,
            stores: Vec::new(),
            is_warm: false,
        })
    }

    /// The case's candidates that `--engine` and `--tuning` select.
    pub fn list_candidates(&self) -> Vec<Candidate> {
        let names = &self.arguments.tuning;
        filter_selected(self.case.engines, &self.arguments.engine)
            .into_iter()
            .flat_map(|kind| self.tunings.list_candidates(self.case.name, kind))
            .filter(|candidate| {
                candidate
                    .tuning
                    .is_none_or(|tuning| names.is_empty() || names.contains(&tuning.name))
            })
            .collect()
    }

    /// Sets `candidates` to those of `suite`, and closes the stores if that changes them.
    pub fn select_candidates(&mut self, suite: Suite) {
        let mut candidates = self.list_candidates();
        candidates.retain(|candidate| {
            suite.supports(candidate.kind)
                && candidate
                    .tuning
                    .is_none_or(|tuning| tuning.suites.is_empty() || tuning.suites.contains(&suite))
        });
        let names = |list: &[Candidate]| list.iter().map(Candidate::to_string).collect::<Vec<_>>();
        if names(&candidates) != names(&self.candidates) {
            self.stores.clear();
            self.is_warm = false;
        }
        self.candidates = candidates;
    }

    /// Directory of the engine's store, which is reused while [`Self::marker_path`] exists.
    pub fn store_path(&self, candidate: Candidate) -> PathBuf {
        self.dir.join(candidate.to_string())
    }

    fn marker_path(&self, candidate: Candidate) -> PathBuf {
        self.dir.join(format!("{candidate}.loaded"))
    }

    /// Records that the store holds the case's data and nothing else.
    pub fn mark_loaded(&self, candidate: Candidate) -> Result<()> {
        Ok(fs::write(self.marker_path(candidate), "")?)
    }

    /// Invalidates the marker of a store that is about to be modified, to prevent its reuse.
    pub fn mark_changed(&self, candidate: Candidate) -> Result<()> {
        if self.marker_path(candidate).exists() {
            fs::remove_file(self.marker_path(candidate))?;
        }
        Ok(())
    }

    pub fn remove_store(&self, candidate: Candidate) -> Result<()> {
        self.mark_changed(candidate)?;
        remove_directory(&self.store_path(candidate))
    }

    /// Writes the case's data except its unflushed part, and returns the write count.
    pub fn load(&self, store: &dyn Engine) -> Result<u64> {
        let keys = self.data.keys;
        match self.case.state {
            StoreState::Settled | StoreState::Ingested => self.write(store, 0..keys, Some(0)),
            StoreState::Unflushed(last) => self.write(store, 0..keys - last, Some(0)),
            StoreState::Churned => [(0, Some(2)), (0, Some(1)), (0, Some(0)), (keys, None)]
                .into_iter()
                .map(|(first, version)| self.write(store, first..2 * keys, version))
                .sum(),
        }
    }

    /// Puts `version` of the keys at `indexes`, or deletes them if `version` is `None`.
    pub fn write(
        &self,
        store: &dyn Engine,
        indexes: Range<u64>,
        version: Option<u8>,
    ) -> Result<u64> {
        let step = (MAX_COMMIT_BYTES / self.data.mean_value_bytes().max(1)).min(1000);
        for first in indexes.clone().step_by(step) {
            let keys = self.data.generate_keys((first..indexes.end).take(step));
            let write = |key| (key, version.map(|version| self.data.value(key, version)));
            store.write(&keys.to_slices().into_iter().map(write).collect::<Vec<_>>())?;
        }
        Ok(indexes.end - indexes.start)
    }

    /// Closes the stores, and loads those that are missing.
    pub fn close(&mut self) -> Result<()> {
        self.stores.clear();
        self.is_warm = false;
        for &candidate in &self.candidates {
            let owner = self.tunings.get_store_owner(candidate)?;
            if !self.marker_path(owner).exists() {
                let ((), seconds) = measure_elapsed(|| self.create_store(owner))?;
                eprintln!("{}: loading {owner} took {seconds:.1} s", self.case.name);
            }
        }
        Ok(())
    }

    fn create_store(&self, candidate: Candidate) -> Result<()> {
        self.remove_store(candidate)?;
        let (dir, key_count) = (self.store_path(candidate), self.data.keys);
        let mut ingested_count = 0;
        if self.case.state == StoreState::Ingested {
            let ingests_all_keys = candidate.tuning.is_some_and(|tuning| tuning.ingests_all_keys);
            ingested_count = if ingests_all_keys { key_count } else { key_count / 10 * 9 };
            let keys = self.data.generate_sorted_keys(ingested_count)?;
            let store = candidate.open(&dir, self.config)?;
            store.ingest_sorted(&mut keys.iter().map(|key| (&key[..], self.data.value(key, 0))))?;
            store.settle()?;
        }
        let store = candidate.open(&dir, self.config)?;
        match ingested_count {
            0 => self.load(&*store)?,
            _ => self.write(&*store, ingested_count..key_count, Some(0))?,
        };
        store.flush()?;
        store.settle()?;
        store.settle_for_reads()?;
        drop(store);
        // Some engines delete obsolete files, or resume compactions, when they are next opened.
        candidate.open(&dir, self.config)?.settle()?;
        self.mark_loaded(candidate)
    }

    pub fn copy_path(&self, candidate: Candidate) -> PathBuf {
        self.dir.join(format!("{candidate}.copy"))
    }

    /// Copies the loaded store to [`Self::copy_path`], so that a suite leaves it unchanged.
    pub fn copy_store(&self, candidate: Candidate) -> Result<()> {
        self.remove_copy(candidate)?;
        let owner = self.tunings.get_store_owner(candidate)?;
        system::copy_store(&self.store_path(owner), &self.copy_path(candidate))
    }

    pub fn remove_copy(&self, candidate: Candidate) -> Result<()> {
        remove_directory(&self.copy_path(candidate))
    }

    /// Closes the stores, which unmaps their pages, and evicts their files from the page cache.
    pub fn close_and_evict(&mut self) -> Result<()> {
        self.close()?;
        self.evict_stores()
    }

    pub fn evict_stores(&self) -> Result<()> {
        self.candidates.iter().try_for_each(|&candidate| system::evict(&self.store_path(candidate)))
    }

    pub fn reopen(&mut self, config: EngineConfig) -> Result<()> {
        self.close()?;
        for &candidate in &self.candidates {
            let store = candidate.open(&self.store_path(candidate), config)?;
            if let StoreState::Unflushed(last) = self.case.state {
                self.mark_changed(candidate)?;
                self.write(&*store, self.data.keys - last..self.data.keys, Some(0))?;
            }
            store.settle()?;
            self.stores.push(store);
        }
        Ok(())
    }

    /// Opens the stores and fills their caches from the disk, unless that has been done. The page
    /// cache that a load leaves has 2 MiB folios, which would favour engines that map their files.
    pub fn warm_up(&mut self) -> Result<()> {
        if !self.is_warm {
            self.close_and_evict()?;
            self.reopen(self.config)?;
            for (store, &candidate) in self.stores.iter().zip(&self.candidates) {
                reads::warm_up(self, &**store).context(candidate)?;
            }
            self.is_warm = true;
        }
        Ok(())
    }

    /// [`measure_interleaved`] on the open stores.
    pub fn measure_interleaved(
        &self,
        rounds: u64,
        mut measure: impl FnMut(Candidate, &dyn Engine, u64) -> Result<f64>,
    ) -> Result<Vec<(Candidate, f64)>> {
        let mut stores: Vec<_> = self.stores.iter().map(Box::as_ref).collect();
        measure_interleaved(&self.candidates, &mut stores, rounds, |candidate, store, round| {
            measure(candidate, *store, round)
        })
    }

    /// Interleaves rounds that take seconds each, and returns the medians of each of their `N`
    /// values. After the first round it repeats only Tamis, and the peers that had the lowest value
    /// at one of `deciding_indexes`.
    pub fn measure_long_rounds<const N: usize>(
        &self,
        deciding_indexes: &[usize],
        measure: impl Fn(Candidate) -> Result<[f64; N]>,
    ) -> Result<[Vec<(Candidate, f64)>; N]> {
        let measure = |candidate| -> Result<_> {
            let values = measure(candidate).context(candidate)?;
            eprintln!("  {candidate}: {values:.1?}");
            Ok(values)
        };
        let mut samples = Vec::new();
        for &candidate in &self.candidates {
            samples.push((candidate, vec![measure(candidate)?]));
        }
        let find_lowest_value = |&index: &usize| {
            let peers = samples.iter().filter(|(candidate, _)| {
                candidate.kind.is_peer() && candidate.kind.has_crash_recovery()
            });
            (index, peers.map(|(_, rounds)| rounds[0][index]).fold(f64::INFINITY, f64::min))
        };
        let lowest_values: Vec<_> = deciding_indexes.iter().map(find_lowest_value).collect();
        for _ in 1..self.arguments.rounds.min(self.case.max_long_round_count) {
            for (candidate, rounds) in &mut samples {
                let is_lowest = |&(index, value): &(usize, f64)| rounds[0][index] == value;
                if !candidate.kind.is_peer() || lowest_values.iter().any(is_lowest) {
                    rounds.push(measure(*candidate)?);
                }
            }
        }
        Ok(std::array::from_fn(|index| {
            let compute_entry = |(candidate, rounds): &(Candidate, Vec<[f64; N]>)| {
                (*candidate, compute_median(rounds.iter().map(|values| values[index]).collect()))
            };
            samples.iter().map(compute_entry).collect()
        }))
    }

    /// Divides an operation count by `--shrink`.
    pub fn scale_count(&self, count: usize) -> usize {
        count.div_ceil(self.arguments.shrink as usize)
    }

    pub fn finish(mut self) -> Result<()> {
        self.stores.clear();
        if !self.arguments.keep {
            self.list_candidates()
                .into_iter()
                .try_for_each(|candidate| self.remove_store(candidate))?;
        }
        Ok(())
    }
}

/// Calls `measure` on each candidate's store once per round, and returns each store's median.
pub fn measure_interleaved<S>(
    candidates: &[Candidate],
    stores: &mut [S],
    rounds: u64,
    mut measure: impl FnMut(Candidate, &mut S, u64) -> Result<f64>,
) -> Result<Vec<(Candidate, f64)>> {
    let mut samples = vec![Vec::new(); candidates.len()];
    for round in 0..rounds {
        for ((&candidate, store), samples) in candidates.iter().zip(&mut *stores).zip(&mut samples)
        {
            samples.push(measure(candidate, store, round).context(candidate)?);
        }
    }
    Ok(candidates.iter().copied().zip(samples.into_iter().map(compute_median)).collect())
}

fn remove_directory(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir)?;
    }
    Ok(())
}

/// Returns the result of `work` and its elapsed seconds.
pub fn measure_elapsed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, start.elapsed().as_secs_f64()))
}

pub fn compute_median(mut samples: Vec<f64>) -> f64 {
    compute_quantile(&mut samples, 0.5)
}

pub fn compute_quantile(samples: &mut [f64], fraction: f64) -> f64 {
    let rank = (samples.len() as f64 * fraction) as usize;
    *samples.select_nth_unstable_by(rank, f64::total_cmp).1
}

/// Runs `work` on `threads` concurrent threads, passing each its thread index.
pub fn run_on_threads<T: Send>(
    threads: u64,
    work: impl Fn(u64) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..threads).map(|n| scope.spawn(move || work(n))).collect();
        threads.into_iter().map(|thread| thread.join().expect("worker thread panicked")).collect()
    })
}
