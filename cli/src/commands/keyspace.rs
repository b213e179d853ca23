//! `tamis keyspace`: lists and drops keyspaces.

use anyhow::Result;
use serde_json::json;
use tamis::{KeyspaceStats, Options};

use crate::display::{escape_bytes, format_count, format_size};
use crate::report::{Output, Report, Table};
use crate::store::{Access, StoreArgs, get_existing_keyspace};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each keyspace with its size and settings
    List {
        #[command(flatten)]
        store: StoreArgs,
        #[command(flatten)]
        output: Output,
    },
    /// Remove a keyspace and all its entries, permanently
    Drop {
        #[command(flatten)]
        store: StoreArgs,
        /// The keyspace to remove
        name: String,
    },
}

/// Runs `tamis keyspace`.
pub fn run(command: Command) -> Result<()> {
    match command {
        Command::List { store, output } => {
            let keyspaces = store.open(Access::Read, Options::default())?.stats().keyspaces;
            let report = Report::new("Keyspaces").table(build_table(&keyspaces));
            output.print(&json!({ "keyspaces": keyspaces }), &report)
        }
        Command::Drop { store, name } => {
            let db = store.open(Access::Write, Options::default())?;
            get_existing_keyspace(&db, &name)?;
            db.drop_keyspace(&name)?;
            Ok(db.close()?)
        }
    }
}

/// A report table with one row for each keyspace.
pub fn build_table(keyspaces: &[KeyspaceStats]) -> Table<&KeyspaceStats> {
    Table::new("Keyspaces", keyspaces)
        .text_column("name", |keyspace| escape_bytes(keyspace.name.as_bytes()))
        .numeric_column("entries in tables", |keyspace| format_count(keyspace.entries))
        .numeric_column("tombstones", |keyspace| format_count(keyspace.tombstone_count))
        .numeric_column("on disk", |keyspace| format_size(keyspace.disk_bytes))
        .numeric_column("reclaimable", |keyspace| format_size(keyspace.reclaimable_bytes))
        .numeric_column("filters", |keyspace| format_size(keyspace.filter_bytes))
        .numeric_column("range filters", |keyspace| format_size(keyspace.prefix_filter_bytes))
        .numeric_column("prefix length", |keyspace| {
            keyspace.prefix_length.map_or("-".into(), |n| n.to_string())
        })
        .text_column("compression", |keyspace| keyspace.compression.to_string())
}
