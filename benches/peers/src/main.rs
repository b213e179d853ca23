//! Runs the same workloads against Tamis and other embedded stores, and verifies every result.

mod cases;
mod dataset;
mod engines;
mod page;
mod page_cache;
mod report;
mod runner;
mod suites;
mod system;
mod tuning;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use cases::CASES;
use dataset::KeyShape;
use engines::EngineKind;
use runner::CaseRunner;
use suites::Suite;
use suites::deduplication::DeduplicationJob;
use tuning::Tunings;

/// This crate's directory: where `cargo run` finds it, or else where it was built.
fn get_manifest_directory() -> PathBuf {
    std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into()).into()
}

/// Measures Tamis against RocksDB, fjall, SurrealKV, TidesDB, coordinode-lsm-tree, LMDB, redb and
/// Bf-Tree.
#[derive(Parser)]
pub struct Arguments {
    /// A directory for the stores, on the disk to be measured
    dir: PathBuf,
    /// Run only these cases
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(CASES.iter().map(|case| case.name)))]
    case: Vec<String>,
    /// Run only these suites of rows
    #[arg(long, value_delimiter = ',')]
    suite: Vec<Suite>,
    /// Run only these engines
    #[arg(long, value_delimiter = ',')]
    engine: Vec<EngineKind>,
    /// Of an engine's tunings, run only these
    #[arg(long, value_delimiter = ',')]
    tuning: Vec<String>,
    /// Read the peers' tunings from this file
    #[arg(long, default_value_os_t = get_manifest_directory().join("tunings.toml"))]
    tunings_file: PathBuf,
    /// Only load the stores that the suites need, and keep them
    #[arg(long, conflicts_with = "publish")]
    prepare: bool,
    /// Keep the loaded stores, for a later run without the load suite
    #[arg(long)]
    keep: bool,
    /// Merge the rows into results.json and docs/benchmarks.md
    #[arg(long)]
    publish: bool,
    /// Timed slices per engine and row; the median is reported
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..))]
    rounds: u64,
    /// The directory with words-en.txt and words-de-absent.txt, for the words case
    #[arg(long)]
    data: Option<PathBuf>,
    /// Divide the keys and the time of each case by this, to check the harness quickly
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    #[arg(conflicts_with_all = ["publish", "keep", "prepare"])]
    shrink: u64,
    /// Set by the harness for its child processes
    #[arg(long, hide = true)]
    deduplication_job: Option<String>,
}

/// Returns the items of `all` that are in `selection`, or all of them if it is empty.
fn filter_selected<T: PartialEq + Copy>(all: &[T], selection: &[T]) -> Vec<T> {
    all.iter().copied().filter(|item| selection.is_empty() || selection.contains(item)).collect()
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let tunings = Tunings::read(&arguments.tunings_file)?;
    if let Some(job) = &arguments.deduplication_job {
        let job: DeduplicationJob = serde_json::from_str(job)?;
        let case = CASES.iter().find(|case| case.name == job.case).context("unknown case")?;
        return job.run(&CaseRunner::new(&case.scale_down(arguments.shrink), tunings, &arguments)?);
    }
    let is_selected = |name| arguments.case.is_empty() || arguments.case.iter().any(|c| c == name);
    for case in CASES.iter().filter(|case| is_selected(case.name)) {
        if case.key_shape == KeyShape::Words
            && arguments.case.is_empty()
            && arguments.data.is_none()
        {
            eprintln!("{}: skipped, since --data is not given", case.name);
            continue;
        }
        let case = &case.scale_down(arguments.shrink);
        let mut runner = CaseRunner::new(case, tunings, &arguments)?;
        let mut rows = Vec::new();
        for suite in filter_selected(&case.suites.concat(), &arguments.suite) {
            runner.select_candidates(suite);
            if arguments.prepare {
                if suite.needs_loaded_stores() {
                    runner.close()?;
                }
                continue;
            }
            let (new_rows, seconds) = runner::measure_elapsed(|| suite.run(&mut runner))?;
            eprintln!("{}: {suite:?} took {seconds:.1} s", case.name);
            rows.extend(new_rows.into_iter().filter(|row| !row.values.is_empty()));
            if arguments.publish {
                let directory = get_manifest_directory();
                let page = directory.join("../../docs/benchmarks.md");
                report::publish(case.name, &rows, &directory.join("results.json"), &page)?;
            }
        }
        if arguments.prepare {
            continue;
        }
        let table = page::format_engine_table(&rows.iter().collect::<Vec<_>>());
        println!("{}: {}\n\n{table}", case.name, case.description);
        runner.finish()?;
    }
    Ok(())
}
