//! `tamis tune` and `tamis compact`: operations that change no query result.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;
use tamis::{FilterKind, Options};

use super::summary::StoreSummary;
use crate::bytes::HexArgs;
use crate::display::{format_number, format_quantity};
use crate::input::{InputArgs, sample_keys};
use crate::key_range::KeyRangeArgs;
use crate::progress;
use crate::report::{Output, Report};
use crate::settings::PersistedArgs;
use crate::store::{Access, KeyspaceArgs};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis tune words.db --bits-per-key 6
  tamis tune words.db misses.txt")]
pub struct TuneArgs {
    #[command(flatten)]
    target: KeyspaceArgs,
    /// A sample of the absent keys that are looked up, in any format that `load` reads
    absent_file: Option<PathBuf>,
    /// Build every filter again from its table, even if no setting has changed
    #[arg(long, conflicts_with = "absent_file")]
    rebuild: bool,
    #[command(flatten)]
    settings: PersistedArgs,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct TuneSummary {
    sample_keys: Option<u64>,
    /// Per 1,000 absent lookups.
    predicted_wasted_probes: f64,
    #[serde(flatten)]
    store: StoreSummary,
}

/// Runs `tamis tune`.
pub fn run_tune(args: TuneArgs) -> Result<()> {
    // Opening applies the settings, so a file that cannot be read has to fail before that.
    let read_sample = |path: &PathBuf| {
        let keys = sample_keys(path, &args.input)?;
        ensure!(!keys.is_empty(), "ABSENT_FILE {} has no keys to train on", path.display());
        Ok(keys)
    };
    let sample = args.absent_file.as_ref().map(read_sample).transpose()?;
    let (db, _) = args.target.open(Access::Write, args.settings.to_options())?;
    let keyspace = db.create_keyspace(args.target.name(), args.settings.to_keyspace_options())?;
    progress::run_with_spinner("Tuning", || {
        // Entries that are only in the write-ahead log have no filter yet.
        db.flush()?;
        db.settle()?;
        match &sample {
            Some(sample) => keyspace.tune(sample),
            None if args.rebuild => db.rebuild_filters(),
            None => db.rebalance(),
        }
    })?;
    let stats = db.stats();
    let summary = TuneSummary {
        sample_keys: sample.map(|sample| sample.len() as u64),
        predicted_wasted_probes: stats.forecast.current,
        store: StoreSummary::settle_and_close(db)?,
    };
    let training =
        describe_training(stats.filter_kind, summary.sample_keys, summary.store.learned_tables);
    let text = format!(
        "{}{}\nExpect {} wasted probes per 1,000 absent lookups.",
        training.map(|sentence| sentence + "\n").unwrap_or_default(),
        summary.store,
        format_number(summary.predicted_wasted_probes)
    );
    args.output.print(&summary, &Report::new("Tune").text(text))
}

/// Describes the result of training, or the effect of a missing sample.
fn describe_training(
    kind: FilterKind,
    sample_keys: Option<u64>,
    learned_tables: u64,
) -> Option<String> {
    Some(match (sample_keys.map(|keys| format_quantity(keys, "key")), learned_tables) {
        (None, 0) if kind.has_model() => {
            format!("A {kind} filter needs a sample of absent keys. Until then it is a plain one.")
        }
        (None, _) => return None,
        (Some(_), _) if !kind.learns() => {
            format!("A {kind} filter learns nothing from a sample; `--filter auto` does.")
        }
        (Some(keys), 0) => {
            format!("On a sample of {keys}, no model outperformed a plain filter of the same size.")
        }
        (Some(keys), tables) => {
            format!(
                "After a sample of {keys}, there is a model on {}.",
                format_quantity(tables, "table")
            )
        }
    })
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis compact words.db
  tamis compact words.db --prefix tenant7/
  tamis compact words.db --keyspace sessions

With no option, every table of every keyspace is rewritten. With a range or a keyspace, only the
tables there that hold deleted, overwritten or expired entries are.")]
pub struct CompactArgs {
    #[command(flatten)]
    target: KeyspaceArgs,
    #[command(flatten)]
    range: KeyRangeArgs,
    #[command(flatten)]
    hex: HexArgs,
    #[command(flatten)]
    output: Output,
}

/// Runs `tamis compact`.
pub fn run_compact(args: CompactArgs) -> Result<()> {
    let bounds = args.range.to_bounds(&args.hex)?;
    let (db, keyspace) = args.target.open(Access::Write, Options::default())?;
    progress::run_with_spinner("Compacting", || match &args.target.keyspace {
        _ if args.range.is_given() => keyspace.compact_range(bounds),
        Some(_) => keyspace.compact_range(..),
        None => db.compact(),
    })?;
    let summary = StoreSummary::settle_and_close(db)?;
    args.output.print(&summary, &Report::new("Compact").text(summary.to_string()))
}
