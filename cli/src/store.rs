//! Opens the store that a command names.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use tamis::hooks::Event;
use tamis::{DEFAULT_KEYSPACE, Db, Error, Keyspace, KeyspaceOptions, Options, ReadMode};

use crate::display::{format_quantity, quote_bytes};
use crate::progress::{self, print_note};
use crate::settings;

/// The mode in which a command opens a store.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// Changes no file, and works concurrently with a writer.
    Read,
    Write,
    /// Writes, and creates the store and the keyspace if they are missing.
    Create,
}

#[derive(clap::Args)]
pub struct StoreArgs {
    /// The store's directory
    pub db: PathBuf,
    /// The memory that the store may allocate, such as 256MB [default: no limit]
    #[arg(long, value_name = "SIZE", value_parser = settings::parse_size)]
    pub memory_limit: Option<u64>,
    /// How the store's files are read
    #[arg(long, value_name = "MODE", default_value = "mmap")]
    read_mode: ReadModeArgument,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ReadModeArgument {
    /// Through memory maps, which is fastest
    Mmap,
    /// With system calls, so that a failing disk is an error and not a signal
    Pread,
}

impl From<ReadModeArgument> for ReadMode {
    fn from(argument: ReadModeArgument) -> Self {
        match argument {
            ReadModeArgument::Mmap => Self::Mmap,
            ReadModeArgument::Pread => Self::Pread,
        }
    }
}

impl StoreArgs {
    /// Adds the memory limit and the read mode to `options`.
    pub fn apply_to(&self, options: Options) -> Options {
        let options = options.read_mode(self.read_mode.into());
        self.memory_limit.into_iter().fold(options, Options::memory_limit_bytes)
    }

    /// Opens the store in the mode `access`.
    pub fn open(&self, access: Access, options: Options) -> Result<Db> {
        let options = (self.apply_to(options).listener(print_recovery_event))
            .read_only(access == Access::Read)
            .create_if_missing(access == Access::Create);
        progress::run_with_spinner("Opening", || Db::open(&self.db, options))
            .map_err(anyhow::Error::from)
    }
}

#[derive(clap::Args)]
pub struct KeyspaceArgs {
    #[command(flatten)]
    pub store: StoreArgs,
    /// Use this keyspace instead of the default one
    #[arg(long, value_name = "NAME")]
    pub keyspace: Option<String>,
}

impl KeyspaceArgs {
    /// The name of the selected keyspace.
    pub fn name(&self) -> &str {
        self.keyspace.as_deref().unwrap_or(DEFAULT_KEYSPACE)
    }

    /// Opens the store and the selected keyspace, which only `Access::Create` creates.
    pub fn open(&self, access: Access, options: Options) -> Result<(Db, Keyspace)> {
        let db = self.store.open(access, options)?;
        let keyspace = match access {
            Access::Create => db.create_keyspace(self.name(), KeyspaceOptions::default())?,
            _ => get_existing_keyspace(&db, self.name())?,
        };
        Ok((db, keyspace))
    }
}

/// If there is no such keyspace, the error lists the existing ones.
pub fn get_existing_keyspace(db: &Db, name: &str) -> Result<Keyspace> {
    db.keyspace(name).map_err(|error| {
        let names: Vec<_> =
            db.keyspaces().iter().map(|name| quote_bytes(name.as_bytes())).collect();
        anyhow!("{error}; the store has {}", names.join(", "))
    })
}

fn print_recovery_event(event: &Event) {
    match event {
        Event::FilterUnusable { path, cause, .. } => print_note(&format!(
            "The filter {} is unusable ({cause}). Query results are unaffected, and the next writer \
             rebuilds it.",
            path.display()
        )),
        Event::LogEndDropped { path, bytes, .. } => print_note(&format!(
            "Ignored {} of a torn write at the end of the write-ahead log {}.",
            format_quantity(*bytes, "byte"),
            path.display()
        )),
        _ => {}
    }
}

/// A suggested fix for errors whose message has none.
pub fn get_hint(error: &Error) -> Option<&'static str> {
    match error {
        Error::NoStore { .. } => {
            Some("Check the path. `tamis load` and `tamis put` create a store.")
        }
        Error::NotAStore { .. } => {
            Some("DB must be the directory of a store, or a new or empty directory.")
        }
        Error::Locked { .. } => {
            Some("get, scan, dump, lookup, stats and backup work concurrently with a writer.")
        }
        Error::Corrupt { .. } | Error::MissingManifest { .. } => Some(
            "`tamis verify DB` lists the corrupt files, and `tamis salvage DB NEW_DB` copies what is readable.",
        ),
        _ => None,
    }
}
