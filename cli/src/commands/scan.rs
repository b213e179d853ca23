//! `tamis scan` and `tamis dump`: entries in key order.

use anyhow::Result;
use serde_json::json;
use tamis::{Keyspace, Options, Value};

use crate::bytes::{HexArgs, Printer, open_buffered_stdout};
use crate::display::format_quantity;
use crate::input::DumpWriter;
use crate::key_range::KeyRangeArgs;
use crate::progress::print_note;
use crate::report::Output;
use crate::store::{Access, KeyspaceArgs};

type EntryResult = tamis::Result<(Value, Value)>;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis scan words.db --prefix siev
  tamis scan words.db --from a --to n --count
  tamis scan words.db --reverse --limit 10")]
pub struct Args {
    #[command(flatten)]
    target: KeyspaceArgs,
    #[command(flatten)]
    range: KeyRangeArgs,
    /// Start at the last key
    #[arg(long)]
    reverse: bool,
    /// Stop after this many entries
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Print only the keys, without reading large values
    #[arg(long)]
    keys_only: bool,
    /// Print only the number of entries
    #[arg(long, conflicts_with = "keys_only")]
    count: bool,
    /// Print only estimates of the number of entries and of their bytes on disk, without a full scan
    #[arg(long, conflicts_with_all = ["keys_only", "count", "limit", "reverse"])]
    estimate: bool,
    #[command(flatten)]
    hex: HexArgs,
    #[command(flatten)]
    output: Output,
}

/// Runs `tamis scan`.
pub fn run_scan(args: Args) -> Result<()> {
    let bounds = args.range.to_bounds(&args.hex)?;
    let (_db, keyspace) = args.target.open(Access::Read, Options::default())?;
    let mut printer = args.hex.create_printer();
    if args.estimate {
        let count = keyspace.estimate_entry_count(bounds.clone())?;
        let disk_bytes = keyspace.estimate_disk_bytes(bounds)?;
        printer.write_json(&match args.output.json {
            true => format!("{}\n", json!({ "count": count, "disk_bytes": disk_bytes })),
            false => format!("count\t{count}\ndisk_bytes\t{disk_bytes}\n"),
        })?;
        return Ok(printer.finish()?);
    }
    // Each arm has its own copy of the loop, because a dynamic call costs as much as reading an entry.
    let (entries, without_value) =
        (keyspace.range(bounds), |key: tamis::Result<Value>| Ok((key?, Value::from(""))));
    match (args.keys_only || args.count, args.reverse) {
        (false, false) => print_entries(&args, printer, entries),
        (false, true) => print_entries(&args, printer, entries.rev()),
        (true, false) => print_entries(&args, printer, entries.keys().map(without_value)),
        (true, true) => print_entries(&args, printer, entries.keys().rev().map(without_value)),
    }
}

fn print_entries(
    args: &Args,
    mut printer: Printer,
    entries: impl Iterator<Item = EntryResult>,
) -> Result<()> {
    let mut entries = entries.take(args.limit.unwrap_or(usize::MAX));
    if args.count {
        let count = entries.try_fold(0u64, |count, entry| entry.map(|_| count + 1))?;
        let output = if args.output.json { json!({ "count": count }) } else { json!(count) };
        printer.write_json(&format!("{output}\n"))?;
        return Ok(printer.finish()?);
    }
    if args.output.json {
        // One entry at a time, since a store need not fit in memory.
        printer.write_json("{\"entries\":[")?;
        for (index, entry) in entries.enumerate() {
            let (key, value) = entry?;
            let mut entry = json!({ "key": args.hex.to_json_text(&key)? });
            if !args.keys_only {
                entry["value"] = json!(args.hex.to_json_text(&value)?);
            }
            printer.write_json(&format!("{}\n{entry}", if index == 0 { "" } else { "," }))?;
        }
        printer.write_json("\n]}\n")?;
        return Ok(printer.finish()?);
    }
    let mut ambiguous_count = 0;
    for entry in entries {
        // Borrowed, because moving the fields out of the result costs more than printing them.
        let (key, value) = entry.as_ref().map_err(Clone::clone)?;
        let (key, value) = (&key[..], &value[..]);
        let is_ambiguous = key.is_empty()
            || (printer.is_verbatim() && (requires_quoting(key) || requires_quoting(value)));
        ambiguous_count += u64::from(is_ambiguous);
        if value.is_empty() {
            printer.write_field(key, b'\n')?;
        } else {
            printer.write_field(key, b'\t')?;
            printer.write_field(value, b'\n')?;
        }
    }
    printer.finish()?;
    if ambiguous_count > 0 {
        print_note(&format!(
            "`tamis load` cannot restore {} of this output: an empty key, or a tab, line break or \
             leading quote in a field. To copy a store exactly, use `tamis dump`.",
            format_quantity(ambiguous_count, "entry")
        ));
    }
    Ok(())
}

/// Whether `field` would change if it were parsed as an unquoted TSV field.
#[inline]
fn requires_quoting(field: &[u8]) -> bool {
    // For a short field this vectorized test is faster than the call that it nearly always avoids.
    let has_control = field.iter().fold(false, |has_control, &byte| has_control | (byte <= b'\r'));
    field.starts_with(b"\"") || has_control && memchr::memchr3(b'\t', b'\n', b'\r', field).is_some()
}

/// Writes every keyspace, or only the one named, which then loads into any keyspace.
pub fn run_dump(target: KeyspaceArgs) -> Result<()> {
    let (db, first) = target.open(Access::Read, Options::default())?;
    let mut writer = DumpWriter::new(open_buffered_stdout())?;
    let write_entries = |writer: &mut DumpWriter<_>, keyspace: &Keyspace| {
        writer.write_settings(&keyspace.settings()?)?;
        keyspace.iter().with_expiry().try_for_each(|entry| {
            let (key, value, expiry) = entry?;
            anyhow::Ok(writer.write_entry(&key, &value, expiry)?)
        })
    };
    write_entries(&mut writer, &first)?;
    if target.keyspace.is_none() {
        for name in db.keyspaces().iter().filter(|name| *name != first.name()) {
            writer.write_keyspace(name)?;
            write_entries(&mut writer, &db.keyspace(name)?)?;
        }
    }
    Ok(writer.finish()?)
}
