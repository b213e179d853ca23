//! `tamis get`, `put` and `delete`: one key, or for `delete` a range of keys.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tamis::{MAX_VALUE_BYTES, Options};

use crate::bytes::{HexArgs, open_buffered_stdout};
use crate::display::quote_bytes;
use crate::key_range::KeyRangeArgs;
use crate::progress::print_note;
use crate::report::{Output, Report};
use crate::settings::parse_ttl;
use crate::store::{Access, KeyspaceArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: KeyspaceArgs,
    /// The key, exactly. Put `--` before one that starts with a dash
    #[arg(allow_negative_numbers = true)]
    key: OsString,
    #[command(flatten)]
    hex: HexArgs,
}

#[derive(clap::Args)]
pub struct PutArgs {
    #[command(flatten)]
    key: Args,
    /// The value, exactly
    #[arg(allow_negative_numbers = true, required_unless_present = "value_file")]
    value: Option<OsString>,
    /// Store the bytes of this file as the value, even under --hex. `-` is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "value")]
    value_file: Option<PathBuf>,
    /// Let the key expire after this time, such as 90s or 7d
    #[arg(long, value_name = "DURATION", value_parser = parse_ttl)]
    ttl: Option<Duration>,
}

#[derive(clap::Args)]
pub struct GetArgs {
    #[command(flatten)]
    key: Args,
    /// Write exactly the bytes of the value, with no newline, escaping or hexadecimal
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    #[command(flatten)]
    target: KeyspaceArgs,
    /// The key, exactly. Put `--` before one that starts with a dash
    #[arg(
        allow_negative_numbers = true,
        required_unless_present_any = ["prefix", "from", "to", "all"],
        conflicts_with_all = ["key_range", "all"]
    )]
    key: Option<OsString>,
    #[command(flatten)]
    range: KeyRangeArgs,
    /// Remove every key of the keyspace
    #[arg(long, conflicts_with = "key_range")]
    all: bool,
    #[command(flatten)]
    hex: HexArgs,
}

/// Returns whether the key is stored.
pub fn run_get(GetArgs { key: args, raw, output }: GetArgs) -> Result<bool> {
    let key = args.hex.parse_argument(&args.key)?;
    let (_db, keyspace) = args.target.open(Access::Read, Options::default())?;
    let value = keyspace.get(&key)?;
    if output.json {
        let text = value.as_deref().map(|value| args.hex.to_json_text(value)).transpose()?;
        output.print(&json!({ "found": value.is_some(), "value": text }), &Report::new("Get"))?;
    } else if raw && let Some(value) = &value {
        let mut stdout = open_buffered_stdout();
        stdout.write_all(value).and_then(|()| stdout.flush())?;
    } else if let Some(value) = &value {
        let mut printer = args.hex.create_printer();
        printer.write_field(value, b'\n')?;
        printer.finish()?;
    } else {
        print_note(&format!("The key {} is not stored.", quote_bytes(&key)));
    }
    Ok(value.is_some())
}

/// Runs `tamis put`.
pub fn run_put(PutArgs { key: args, value, value_file, ttl }: PutArgs) -> Result<()> {
    let key = args.hex.parse_argument(&args.key)?;
    let value = match value_file {
        Some(path) => {
            read_value_file(&path).with_context(|| format!("cannot read {}", path.display()))?
        }
        None => args.hex.parse_argument(&value.unwrap_or_default())?,
    };
    let (db, keyspace) = args.target.open(Access::Create, Options::default())?;
    match ttl {
        Some(ttl) => keyspace.put_with_ttl(key, value, ttl)?,
        None => keyspace.put(key, value)?,
    }
    Ok(db.close()?)
}

fn read_value_file(path: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut value = Vec::new();
    source.take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut value)?;
    ensure!(value.len() <= MAX_VALUE_BYTES, "value length must be at most {MAX_VALUE_BYTES} bytes");
    Ok(value)
}

/// Runs `tamis delete`.
pub fn run_delete(DeleteArgs { target, key, range, all: _, hex }: DeleteArgs) -> Result<()> {
    let key = key.map(|key| hex.parse_argument(&key)).transpose()?;
    ensure!(
        !range.has_empty_value(),
        "--prefix, --from and --to must not be empty; to remove every key, pass --all"
    );
    let bounds = range.to_bounds(&hex)?;
    let (db, keyspace) = target.open(Access::Write, Options::default())?;
    match key {
        Some(key) => keyspace.delete(key)?,
        // No background task outlives this process, so the space is reclaimed now.
        None => {
            keyspace.delete_range(bounds).and_then(|()| db.flush()).and_then(|()| db.settle())?
        }
    }
    Ok(db.close()?)
}
