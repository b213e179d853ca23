//! Settings that `tunings.toml` gives to the peers, and the candidates that a suite compares.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::engines::transactional::{self, TransactionalEngine};
use crate::engines::{Engine, EngineConfig, EngineKind, FjallSettings, RocksdbSettings};
use crate::suites::Suite;

/// One configuration of RocksDB or of fjall.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tuning {
    pub name: String,
    pub cases: Vec<String>,
    /// The suites that use it. Empty means all.
    #[serde(default)]
    pub suites: Vec<Suite>,
    /// The tuning whose store it opens, if the two differ only in settings for reads.
    store: Option<String>,
    /// Ingests every key of a `StoreState::Ingested` case, which leaves one run and an empty log.
    #[serde(default)]
    pub ingests_all_keys: bool,
    rocksdb: Option<RocksdbSettings>,
    fjall: Option<FjallSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tunings {
    /// Named RocksDB option strings, which a tuning's `rocksdb.options` can list.
    rocksdb_options: std::collections::BTreeMap<String, String>,
    tuning: Vec<Tuning>,
}

impl Tunings {
    pub fn read(path: &Path) -> Result<&'static Self> {
        let context = || path.display().to_string();
        let text = std::fs::read_to_string(path).with_context(context)?;
        let mut tunings: Self = toml::from_str(&text).with_context(context)?;
        for settings in tunings.tuning.iter_mut().filter_map(|tuning| tuning.rocksdb.as_mut()) {
            for options in &mut settings.options {
                if let Some(expansion) = tunings.rocksdb_options.get(options) {
                    *options = expansion.replace('\n', "");
                }
            }
        }
        Ok(Box::leak(Box::new(tunings)))
    }

    /// Returns `kind` with each of its tunings for `case`, or untuned if `case` has none for it.
    pub fn list_candidates(&'static self, case: &str, kind: EngineKind) -> Vec<Candidate> {
        let applies = |tuning: &&Tuning| {
            let is_for_engine = match kind {
                EngineKind::Rocksdb => tuning.rocksdb.is_some(),
                EngineKind::Fjall => tuning.fjall.is_some(),
                _ => false,
            };
            is_for_engine && tuning.cases.iter().any(|name| name == case)
        };
        let create_candidate = |tuning| Candidate { kind, tuning: Some(tuning) };
        let candidates: Vec<_> = self.tuning.iter().filter(applies).map(create_candidate).collect();
        if candidates.is_empty() { vec![kind.into()] } else { candidates }
    }

    /// Returns the candidate that loads the store that `candidate` opens.
    pub fn get_store_owner(&'static self, candidate: Candidate) -> Result<Candidate> {
        if candidate.kind == EngineKind::TamisPread {
            return Ok(EngineKind::Tamis.into());
        }
        let Some(name) = candidate.tuning.and_then(|tuning| tuning.store.as_ref()) else {
            return Ok(candidate);
        };
        let owner = self.tuning.iter().find(|tuning| tuning.name == *name);
        let owner =
            owner.with_context(|| format!("{candidate}: store {name:?} is not a tuning"))?;
        Ok(Candidate { tuning: Some(owner), ..candidate })
    }
}

/// An engine with one of its tunings. A row reports each engine's best candidate.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub kind: EngineKind,
    pub tuning: Option<&'static Tuning>,
}

impl Candidate {
    pub fn open(self, dir: &Path, config: EngineConfig) -> Result<Box<dyn Engine>> {
        self.kind.open(dir, self.apply_tuning(config)).context(self)
    }

    pub fn open_transactional(
        self,
        dir: &Path,
        config: EngineConfig,
    ) -> Result<Box<dyn TransactionalEngine>> {
        transactional::open(self.kind, dir, self.apply_tuning(config)).context(self)
    }

    fn apply_tuning(self, config: EngineConfig) -> EngineConfig {
        let rocksdb = self.tuning.and_then(|tuning| tuning.rocksdb.as_ref());
        let fjall = self.tuning.and_then(|tuning| tuning.fjall.as_ref());
        EngineConfig { rocksdb, fjall, ..config }
    }

    pub fn splits_ranges(self) -> bool {
        let settings = self.tuning.and_then(|tuning| tuning.rocksdb.as_ref());
        settings.is_some_and(|settings| settings.splits_ranges)
    }

    pub fn tuning_name(self) -> Option<&'static str> {
        self.tuning.map(|tuning| tuning.name.as_str())
    }
}

impl From<EngineKind> for Candidate {
    fn from(kind: EngineKind) -> Self {
        Self { kind, tuning: None }
    }
}

/// Also the name of the candidate's store directory.
impl fmt::Display for Candidate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.tuning_name() {
            Some(name) => formatter.write_str(name),
            None => write!(formatter, "{:?}", self.kind),
        }
    }
}
