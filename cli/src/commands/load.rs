//! `tamis load`: validates a file, then writes it to a store.

use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, bail};
use serde::Serialize;
use tamis::{Batch, Db, Durability, Error, Options};

use super::summary::StoreSummary;
use crate::display::{format_number, format_quantity};
use crate::input::{DumpSettings, Input, InputArgs, Record, RecordSpool, RequiredFields};
use crate::progress;
use crate::report::{Output, Report};
use crate::settings::{self, PersistedArgs, SetIfSome};
use crate::store::{Access, KeyspaceArgs};

/// A batch this large amortizes the cost of a write-ahead log record, and fits in the CPU cache.
const BATCH_BYTES: u64 = 128 << 10;
/// A batch of this fraction of `--memory-limit` fits, however short its entries are.
const BATCH_LIMIT_DIVISOR: u64 = 256;
/// Keeps the writer busy while the next batch is built, with little memory even for large values.
const MAX_QUEUED_BATCHES: usize = 1;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  tamis load words.db words.txt
  tamis load blocked.db hosts
  tamis load users.db users.csv.gz --key-column email --value-column name
  sha256sum * | cut -c1-64 | tamis load seen.db - --hex --bits-per-key 16
  ldb --db=rocks.db dump --hex | tamis load copy.db -")]
pub struct Args {
    #[command(flatten)]
    target: KeyspaceArgs,
    /// A list of keys, a hosts file, a CSV or TSV table, or a dump, optionally gzipped. `-` is standard input
    file: PathBuf,
    #[command(flatten)]
    input: InputArgs,
    /// The column of values, by name or by number from 1 [default: the first other column]
    #[arg(long, value_name = "COLUMN")]
    value_column: Option<String>,
    /// Read no values from a table, or from the output of ldb or mdb_dump
    #[arg(long, conflicts_with = "value_column")]
    keys_only: bool,
    /// Let the entries expire after this time, such as 90s or 7d, unless a dump gives their expiry
    #[arg(long, value_name = "DURATION", value_parser = settings::parse_ttl)]
    ttl: Option<Duration>,
    #[command(flatten)]
    settings: PersistedArgs,
    /// The memtable size at which it is flushed to a table [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_size, help_heading = "Storage")]
    write_buffer: Option<u64>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct LoadSummary {
    rows: u64,
    seconds: f64,
    #[serde(flatten)]
    store: StoreSummary,
}

/// Runs `tamis load`.
pub fn run(args: Args) -> Result<()> {
    let started = Instant::now();
    // A locked or corrupt store must fail before standard input is consumed. Opening persists
    // settings, so they are passed, and a new store is created, only once the input is valid.
    let existing_db = match args.target.store.open(Access::Write, Options::default()) {
        Err(error) if matches!(error.downcast_ref(), Some(Error::NoStore { .. })) => None,
        result => Some(result?),
    };
    let spool = spool_input(&args).map_err(|error| anyhow!("{error:#}. Nothing was stored."))?;
    // The flush at the end makes everything durable at once.
    let options = (args.settings.to_options().durability(Durability::Buffered)).set_if_some(
        args.write_buffer.map(usize::try_from).transpose()?,
        Options::write_buffer_bytes,
    );
    existing_db.map(|db| db.close()).transpose()?;
    let db = args.target.store.open(Access::Create, options)?;
    let mut rows = 0;
    let write_result =
        progress::run_with_spinner("Writing", || write_spool(&db, spool, &args, &mut rows));
    let stored = format_quantity(rows, "row");
    write_result.map_err(|error| {
        anyhow!("{error:#}\nWrote {stored} before this error, possibly not durably.")
    })?;
    let store = StoreSummary::settle_and_close(db)?;
    let summary = LoadSummary { rows, seconds: started.elapsed().as_secs_f64(), store };
    let text =
        format!("Stored {stored} in {} s.\n{}", format_number(summary.seconds), summary.store);
    args.output.print(&summary, &Report::new("Load").text(text))
}

/// Parses and validates the whole input.
fn spool_input(args: &Args) -> Result<RecordSpool> {
    let fields = match args.keys_only {
        true => RequiredFields::Keys,
        false => RequiredFields::Entries { value_column: args.value_column.as_deref() },
    };
    let mut spool = RecordSpool::new(&args.target.store.db);
    Input::open(&args.file, &args.input, fields)?.for_each(|record| {
        if let (Record::Keyspace(name), Some(_)) = (&record, &args.target.keyspace) {
            bail!("the dump names its own keyspace {name:?}; omit --keyspace");
        }
        spool.push(record)
    })?;
    Ok(spool)
}

/// Writes and flushes the records of `spool`, adding to `row_count` after each batch. Another
/// thread builds the batches, so that replaying the spool adds no time to the writes.
fn write_spool(db: &Db, spool: RecordSpool, args: &Args, row_count: &mut u64) -> Result<()> {
    let (sender, batches) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
    thread::scope(|scope| {
        let builder = scope.spawn(move || build_batches(db, spool, args, &sender));
        for batch in batches {
            let batch_row_count = batch.len() as u64;
            db.write(batch)?;
            *row_count += batch_row_count;
        }
        builder.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    Ok(db.flush()?)
}

fn build_batches(
    db: &Db,
    spool: RecordSpool,
    args: &Args,
    sender: &SyncSender<Batch>,
) -> Result<()> {
    let create_keyspace =
        |name: &str| db.create_keyspace(name, args.settings.to_keyspace_options());
    let limited_bytes = args.target.store.memory_limit.map(|bytes| bytes / BATCH_LIMIT_DIVISOR);
    let max_batch_bytes =
        args.write_buffer.into_iter().chain(limited_bytes).fold(BATCH_BYTES, u64::min);
    let (mut keyspace, mut batch) = (create_keyspace(args.target.name())?, Batch::new());
    let (mut next_expiry, mut ttl) = (None, args.ttl);
    spool.replay(|record| {
        match record {
            Record::Entry { key, value } => match (next_expiry.take(), ttl) {
                (None, None) => batch.put_in(&keyspace, key, value),
                (None, Some(ttl)) => batch.put_with_ttl_in(&keyspace, key, value, ttl),
                (Some(expiry), _) => batch.put_with_expiry_in(&keyspace, key, value, expiry),
            },
            Record::Expiry(millis) => {
                next_expiry = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(millis))
            }
            Record::Keyspace(name) => (keyspace, ttl) = (create_keyspace(name)?, args.ttl),
            Record::Settings(text) => {
                let DumpSettings { options, has_ttl } = DumpSettings::parse(text)?;
                db.create_keyspace(
                    keyspace.name(),
                    args.settings.override_keyspace_options(options),
                )?;
                // An entry that was dumped without an expiry must not get the default one.
                ttl =
                    ttl.or((has_ttl && !args.settings.has_default_ttl()).then_some(Duration::MAX));
            }
        }
        if batch.size_bytes() >= max_batch_bytes {
            sender.send(std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    Ok(sender.send(batch)?)
}
