//! `tamis backup`: a consistent, verified copy of a store, even of a live one.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use tamis::Options;

use super::repair::describe_corruption;
use crate::progress;
use crate::report::{Output, Report};
use crate::store::{Access, StoreArgs};

#[derive(clap::Args)]
#[command(
    after_help = "On one file system the copy shares its tables with the store by hard links, so it does not
guard against a failing disk. Use a directory on another disk for that.

Examples:
  tamis backup users.db /mnt/backups/users.db"
)]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,
    /// A new directory for the copy
    new_db: PathBuf,
    /// Skip the verification of the copy, which reads all of it
    #[arg(long)]
    no_verify: bool,
    #[command(flatten)]
    output: Output,
}

/// Runs `tamis backup`.
pub fn run(args: Args) -> Result<()> {
    let db = args.store.open(Access::Read, Options::default())?;
    progress::run_with_spinner("Copying", || db.checkpoint(&args.new_db))?;
    let (from, to) = (args.store.db.display().to_string(), args.new_db.display().to_string());
    let is_verified = !args.no_verify;
    if is_verified {
        let verify_copy = || tamis::verify(&args.new_db, Options::default());
        let verification = progress::run_with_spinner("Verifying", verify_copy)?;
        ensure!(
            verification.is_sound(),
            "the backup {to} failed verification, and was not removed. {}\n\
             Run `tamis verify {from}` to check the source, or pass --no-verify to skip this check.",
            describe_corruption(&verification.damage, verification.torn_log_bytes)
        );
    }
    let status = if is_verified { "verified the copy" } else { "did not verify the copy" };
    let report = Report::new("Backup").text(format!("Copied {from} to {to}, and {status}."));
    args.output.print(&json!({ "from": from, "to": to, "verified": is_verified }), &report)
}
