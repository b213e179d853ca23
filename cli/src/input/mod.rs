//! Reads keys and values from files, for every command.
//!
//! Data flows one way: `source` (gzip, encoding) → `lines` (line ends, comments) → a parser in
//! `formats` → `sink` (hex decoding, size limits) → the caller. Nothing is allocated per line.

mod args;
mod binary;
mod comments;
mod formats;
mod key_list;
mod lines;
mod sink;
mod source;
mod spool;
mod stream;
mod transcoder;
mod warnings;

use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

pub use args::{Format, InputArgs};
use formats::ParseOptions;
pub use formats::dump::DumpWriter;
pub use formats::dump_settings::DumpSettings;
pub use key_list::{KeyListArgs, check_stdin_count, sample_keys};
use lines::LineReader;
use sink::RecordSink;
pub use sink::{Record, decode_hex};
pub use spool::RecordSpool;

/// The fields that the caller reads from each record.
#[derive(Clone, Copy, PartialEq)]
pub enum RequiredFields<'a> {
    Keys,
    /// Without `value_column`, a table's values come from the first column that is not the key's.
    Entries {
        value_column: Option<&'a str>,
    },
    /// Two columns of a table, which become the key and the value of each entry. Both are keys, and
    /// `--key-column` selects neither.
    Ranges {
        from_column: Option<&'a str>,
        to_column: Option<&'a str>,
    },
}

/// An open input file whose format is known.
pub struct Input<'a> {
    name: String,
    lines: LineReader<'a>,
    options: ParseOptions<'a>,
    progress_bar: ProgressBar,
}

impl<'a> Input<'a> {
    /// Opens `path`, or standard input for `-`, and detects its format.
    pub fn open(path: &Path, args: &'a InputArgs, fields: RequiredFields<'a>) -> Result<Self> {
        Self::open_with_mode(path, args, fields, false)
    }

    /// [`Self::open`] for keys that may arrive slowly. Detection uses the lines that arrive promptly.
    pub fn open_stream(path: &Path, args: &'a InputArgs) -> Result<Self> {
        Self::open_with_mode(path, args, RequiredFields::Keys, true)
    }

    /// Has `handler` called while a stream waits for data, after all records before the pause.
    pub fn with_pause_handler(mut self, handler: impl FnMut() -> Result<()> + 'a) -> Self {
        self.lines.pause_handler = Some(Box::new(handler));
        self
    }

    fn open_with_mode(
        path: &Path,
        args: &'a InputArgs,
        fields: RequiredFields<'a>,
        is_stream: bool,
    ) -> Result<Self> {
        let name = source::get_display_name(path);
        let open = || {
            let (source, progress_bar) = source::open_text(path, args.encoding, is_stream)?;
            let mut lines = LineReader::new(source);
            let options = formats::detect_format(&mut lines, path, args, fields)?;
            anyhow::Ok(Self { name: name.clone(), lines, options, progress_bar })
        };
        open().with_context(|| format!("cannot read {name}"))
    }

    /// Calls `callback` for every record in order. Any error gets the file name and line number.
    pub fn for_each(mut self, mut callback: impl FnMut(Record) -> Result<()>) -> Result<()> {
        let mut sink = RecordSink::new(self.options.args, &mut callback);
        if matches!(self.options.fields, RequiredFields::Ranges { .. }) {
            let is_hex = self.options.args.has_hex_keys();
            sink.set_hex_decoding(is_hex, is_hex);
        }
        let parser = formats::get_parser(self.options.format);
        let result = parser.parse(&mut self.lines, &self.options, &mut sink);
        self.progress_bar.finish_and_clear();
        result.with_context(|| match self.lines.line_number {
            0 => self.name.clone(),
            line_number => format!("{}, line {line_number}", self.name),
        })?;
        self.lines.comments.print_summary(&self.name);
        sink.warnings.print_summary(&self.name);
        Ok(())
    }

    /// Calls `callback` for every key in order.
    pub fn for_each_key(self, mut callback: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.for_each(|record| match record {
            Record::Entry { key, .. } => callback(key),
            Record::Keyspace(_) | Record::Expiry(_) | Record::Settings(_) => Ok(()),
        })
    }
}
