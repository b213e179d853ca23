//! `tamis verify` and `tamis salvage`: detecting corruption, and recovering the readable entries.

use std::path::PathBuf;

use anyhow::Result;
use tamis::{Damage, Doubt, Options};

use crate::display::{escape_bytes, format_quantity, quote_bytes};
use crate::progress;
use crate::report::{Output, Report, Table};
use crate::store::StoreArgs;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  tamis verify users.db")]
pub struct VerifyArgs {
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    output: Output,
}

/// Returns whether the store is free of corruption.
pub fn run_verify(args: VerifyArgs) -> Result<bool> {
    let verification = progress::run_with_spinner("Verifying", || {
        tamis::verify(&args.store.db, args.store.apply_to(Options::default()))
    })?;
    let mut report = Report::new("Verify")
        .text(describe_corruption(&verification.damage, verification.torn_log_bytes));
    if !verification.is_sound() {
        report = report.text(
            "If only filters are corrupt, no data is lost: run `tamis tune DB --rebuild`.\n\
             Otherwise restore a backup, or copy what is readable with `tamis salvage DB NEW_DB`.",
        );
    }
    report = report.text(format!(
        "Intact: {} with {}, {}, {} and {}.",
        format_quantity(verification.tables, "table"),
        format_quantity(verification.entries, "entry"),
        format_quantity(verification.blob_files, "blob file"),
        format_quantity(verification.filters, "filter"),
        format_quantity(verification.logs, "write-ahead log"),
    ));
    args.output.print(&verification, &report)?;
    Ok(verification.is_sound())
}

#[derive(clap::Args)]
#[command(after_help = "The corrupt store is not changed.

Examples:
  tamis salvage users.db recovered.db")]
pub struct SalvageArgs {
    #[command(flatten)]
    store: StoreArgs,
    /// A new directory for the recovered entries
    new_db: PathBuf,
    #[command(flatten)]
    output: Output,
}

/// Runs `tamis salvage`.
pub fn run_salvage(SalvageArgs { store, new_db, output }: SalvageArgs) -> Result<()> {
    let recovery = progress::run_with_spinner("Copying", || {
        tamis::salvage(&store.db, &new_db, store.apply_to(Options::default()))
    })?;
    let format_bound =
        |key: &Option<Vec<u8>>, open: &str| key.as_deref().map_or(open.into(), quote_bytes);
    let caption =
        "Affected ranges: keys may be missing, have a stale value, or reappear after deletion";
    let ranges = Table::<&Doubt>::new(caption, &recovery.doubts)
        .text_column("keyspace", |range| escape_bytes(range.keyspace.as_bytes()))
        .text_column("from", |range| format_bound(&range.first_key, "the start"))
        .text_column("to", |range| format_bound(&range.last_key, "the end"));
    let report = Report::new("Salvage")
        .text(format!(
            "Copied {} to {}.",
            format_quantity(recovery.entries, "entry"),
            new_db.display()
        ))
        .text(describe_corruption(&recovery.damage, recovery.torn_log_bytes))
        .table(ranges);
    output.print(&recovery, &report)
}

/// Lists the corrupt `files` and any torn write.
pub fn describe_corruption(files: &[Damage], torn_log_bytes: u64) -> String {
    let causes: String = files.iter().map(|file| format!("\n  {}", file.cause)).collect();
    let description = match files.len() as u64 {
        0 => "No corruption was found.".into(),
        count => format!("Corruption in {}:{causes}", format_quantity(count, "file")),
    };
    match torn_log_bytes {
        0 => description,
        bytes => {
            format!(
                "{description}\nA write-ahead log ends in {} of a torn write.",
                format_quantity(bytes, "byte")
            )
        }
    }
}
