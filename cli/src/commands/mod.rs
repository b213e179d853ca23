//! The commands. Each has its arguments, implementation and report in one file.

mod advise;
mod advise_ranges;
mod backup;
mod bench;
mod completions;
mod demo;
mod key;
mod keyspace;
mod load;
mod lookup;
mod maintenance;
mod overview;
mod plan;
mod repair;
mod scan;
mod stats;
mod summary;

use std::process::ExitCode;

use anyhow::Result;

use crate::display::format_count;
use crate::report::Chart;
use crate::store::KeyspaceArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Build stores, replay the same lookups against each, and show the probes saved
    Demo(demo::Args),
    /// Store each line of a file as a key, or each row of a table as a key and value
    Load(load::Args),
    /// Print the value of a key; exit with 1 if it is not stored
    #[command(after_help = "Examples:\n  tamis get users.db ada\n  tamis get seen.db --hex 00ff10")]
    Get(key::GetArgs),
    /// Store one key and value, creating the store if it is missing
    #[command(after_help = "Examples:\n  tamis put users.db ada 1815 --keyspace births")]
    Put(key::PutArgs),
    /// Remove one key, or a range of keys atomically
    #[command(
        after_help = "Examples:\n  tamis delete users.db ada\n  tamis delete users.db --prefix tenant7/"
    )]
    Delete(key::DeleteArgs),
    /// Print entries in key order: the key, then a tab and the value if that is not empty
    Scan(scan::Args),
    /// Print every keyspace in a form that `load` restores exactly
    #[command(
        after_help = "Examples:\n  tamis dump users.db | gzip > users.dump.gz\n  tamis load copy.db users.dump.gz"
    )]
    Dump(KeyspaceArgs),
    /// Look up every key of a file, and count the probes or print the found or absent keys
    Lookup(lookup::Args),
    /// Diagnose a store, and show its disk space, memory, runs and filters
    Stats(stats::Args),
    /// Apply new filter settings, and learn from a sample of absent keys
    Tune(maintenance::TuneArgs),
    /// Compact all tables into one run
    Compact(maintenance::CompactArgs),
    /// Check every checksum, and that every filter covers its keys; exit with 1 on corruption
    Verify(repair::VerifyArgs),
    /// Copy the readable entries of a corrupt store, and list the affected key ranges
    Salvage(repair::SalvageArgs),
    /// List or drop keyspaces
    #[command(
        subcommand,
        after_help = "Examples:\n  tamis keyspace list users.db\n  tamis keyspace drop users.db births"
    )]
    Keyspace(keyspace::Command),
    /// Copy a consistent state of the store into a new directory, and verify the copy
    Backup(backup::Args),
    /// Divide a budget over runs of given sizes, with no store
    Plan(plan::Args),
    /// Compare every kind of filter on your keys, and recommend one
    Advise(advise::Args),
    /// Run an experiment
    Bench(bench::Args),
    /// Print a completion script for a shell
    Completions(completions::Args),
}

impl Command {
    /// Runs the command, and returns its exit status.
    pub fn run(self) -> Result<ExitCode> {
        let to_exit_code = |is_success: bool| ExitCode::from(u8::from(!is_success));
        match self {
            Self::Get(args) => return key::run_get(args).map(to_exit_code),
            Self::Verify(args) => return repair::run_verify(args).map(to_exit_code),
            Self::Salvage(args) => repair::run_salvage(args),
            Self::Demo(args) => demo::run(args),
            Self::Load(args) => load::run(args),
            Self::Put(args) => key::run_put(args),
            Self::Delete(args) => key::run_delete(args),
            Self::Scan(args) => scan::run_scan(args),
            Self::Dump(args) => scan::run_dump(args),
            Self::Lookup(args) => lookup::run(args),
            Self::Stats(args) => stats::run(args),
            Self::Tune(args) => maintenance::run_tune(args),
            Self::Compact(args) => maintenance::run_compact(args),
            Self::Keyspace(command) => keyspace::run(command),
            Self::Backup(args) => backup::run(args),
            Self::Plan(args) => plan::run(args),
            Self::Advise(args) => advise::run(args),
            Self::Bench(args) => bench::run(args),
            Self::Completions(args) => completions::run(args),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn compute_bits_per_key(bytes: u64, keys: u64) -> f64 {
    8.0 * bytes as f64 / keys.max(1) as f64
}

/// An empty bar chart of bits per key, with one category for each run's key count.
fn create_bits_by_run_chart(keys: impl Iterator<Item = u64>) -> Chart {
    Chart::new_bar_chart(
        "Bits per key by run",
        "keys in the run",
        "bits per key",
        keys.map(format_count),
    )
}
