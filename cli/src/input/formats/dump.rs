//! The format of `tamis dump`, which represents any store exactly.
//!
//! ```text
//! #tamis-dump 1
//! 6b6579<TAB>76616c7565     an entry: key and value in hex
//! 6b<TAB>76<TAB>1800000000000   an entry with its expiry, in milliseconds since the Unix epoch
//! #keyspace 7573657273      the entries after it belong to this keyspace, named in hex
//! #settings compression=lz4   the settings of the current keyspace, if any is not the default
//! #end 1                    the number of entries, to detect truncation
//! ```

use std::io::{self, Write};
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use tamis::KeyspaceSettings;

use super::dump_settings::format_settings;
use super::{LineReader, ParseOptions, Parser, RecordSink};
use crate::display::quote_bytes;
use crate::input::decode_hex;

const SIGNATURE: &str = "#tamis-dump ";
const VERSION: &str = "1";
const KEYSPACE_PREFIX: &str = "#keyspace ";
const SETTINGS_PREFIX: &str = "#settings ";
const END_PREFIX: &str = "#end ";

/// Writes a dump.
pub struct DumpWriter<W> {
    output: W,
    entry_count: u64,
}

impl<W: Write> DumpWriter<W> {
    /// Writes the signature line to `output`.
    pub fn new(mut output: W) -> io::Result<Self> {
        writeln!(output, "{SIGNATURE}{VERSION}")?;
        Ok(Self { output, entry_count: 0 })
    }

    /// Assigns the entries that follow to the keyspace `name`.
    pub fn write_keyspace(&mut self, name: &str) -> io::Result<()> {
        writeln!(self.output, "{KEYSPACE_PREFIX}{}", const_hex::encode(name))
    }

    /// Writes those `settings` of the current keyspace that are not the default.
    pub fn write_settings(&mut self, settings: &KeyspaceSettings) -> io::Result<()> {
        match format_settings(settings) {
            text if text.is_empty() => Ok(()),
            text => writeln!(self.output, "{SETTINGS_PREFIX}{text}"),
        }
    }

    /// Writes one entry.
    pub fn write_entry(
        &mut self,
        key: &[u8],
        value: &[u8],
        expiry: Option<SystemTime>,
    ) -> io::Result<()> {
        self.entry_count += 1;
        write!(self.output, "{}\t{}", const_hex::encode(key), const_hex::encode(value))?;
        match expiry.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()) {
            Some(since_epoch) => writeln!(self.output, "\t{}", since_epoch.as_millis()),
            None => writeln!(self.output),
        }
    }

    /// Writes the entry count and flushes.
    pub fn finish(mut self) -> io::Result<()> {
        writeln!(self.output, "{END_PREFIX}{}", self.entry_count)?;
        self.output.flush()
    }
}

/// The parser of `--format dump`.
pub struct DumpParser;

impl Parser for DumpParser {
    fn matches_sample(&self, sample: &[&[u8]]) -> bool {
        sample.first().is_some_and(|line| line.starts_with(SIGNATURE.as_bytes()))
    }

    fn parse(&self, lines: &mut LineReader, _: &ParseOptions, sink: &mut RecordSink) -> Result<()> {
        let first_line = lines.read_data_line()?.map_or(&[][..], |line| line.text);
        let version = first_line.strip_prefix(SIGNATURE.as_bytes()).with_context(|| {
            format!("expected \"{SIGNATURE}{VERSION}\", got {}", quote_bytes(first_line))
        })?;
        ensure!(
            version.trim_ascii() == VERSION.as_bytes(),
            "unsupported dump version: expected {VERSION}, got {}; upgrade tamis",
            quote_bytes(version)
        );
        sink.set_hex_decoding(true, true);
        let (mut entry_count, mut has_ended) = (0u64, false);
        while let Some(line) = lines.read_data_line()? {
            // Trailing spaces are insignificant, but a trailing tab precedes an empty value.
            let end = line.text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
            let text = &line.text[..end];
            if text.is_empty() {
                continue;
            }
            ensure!(!has_ended, "unexpected data after #end; load dumps one at a time");
            if let Some(name) = text.strip_prefix(KEYSPACE_PREFIX.as_bytes()) {
                sink.emit_keyspace(decode_hex(name, &mut Vec::new())?)?;
            } else if let Some(settings) = text.strip_prefix(SETTINGS_PREFIX.as_bytes()) {
                sink.emit_settings(settings)?;
            } else if let Some(declared_count) = text.strip_prefix(END_PREFIX.as_bytes()) {
                ensure!(
                    declared_count == entry_count.to_string().as_bytes(),
                    "entry count mismatch: expected {}, got {entry_count}",
                    quote_bytes(declared_count)
                );
                has_ended = true;
            } else if let Some(tab_index) = memchr::memchr(b'\t', text) {
                let mut value = &text[tab_index + 1..];
                if let Some(value_end) = memchr::memchr(b'\t', value) {
                    sink.emit_expiry(&value[value_end + 1..])?;
                    value = &value[..value_end];
                }
                sink.emit_entry(&text[..tab_index], value)?;
                entry_count += 1;
            } else {
                bail!("expected a key, a tab and a value, got {}", quote_bytes(text));
            }
        }
        ensure!(has_ended, "truncated dump: expected #end, got the end of the file");
        Ok(())
    }
}
