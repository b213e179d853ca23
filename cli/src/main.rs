//! The command line of the Tamis key-value store.

mod bulk_lookup;
mod bytes;
mod commands;
mod display;
mod heap;
mod input;
mod key_range;
mod progress;
mod report;
mod settings;
mod store;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// An embedded key-value store that spends one filter budget where it avoids the most probes
#[derive(Parser)]
#[command(
    name = "tamis",
    version,
    after_help = "Examples:
  tamis demo
  tamis load words.db words.txt
  tamis lookup words.db queries.txt
  tamis stats words.db

Exit status: 0 success, 1 key not found or corruption found, 2 any error."
)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    Cli::parse().command.run().unwrap_or_else(|error| {
        // The pipe's reader exited early, as in `tamis scan DB | head`.
        if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        progress::print_note(&format!("error: {error:#}"));
        if let Some(hint) = error.downcast_ref().and_then(store::get_hint) {
            progress::print_note(hint);
        }
        ExitCode::from(2)
    })
}
