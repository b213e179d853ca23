//! The output of LMDB's `mdb_dump`: one section for each database.
//!
//! ```text
//! VERSION=3
//! format=bytevalue      hexadecimal; `print`, with -p, is text with `\xx` escapes
//! database=users        a sub-database, which becomes a keyspace
//! HEADER=END
//!  6b31                 a key, after one space
//!  7631                 its value
//! DATA=END
//! ```

use anyhow::{Context, Result, bail, ensure};
use tamis::DEFAULT_KEYSPACE;

use super::{LineReader, ParseOptions, Parser, RecordSink};
use crate::display::quote_bytes;
use crate::input::{RequiredFields, decode_hex};
use crate::progress::print_note;

const HEADER_END: &[u8] = b"HEADER=END";
const DATA_END: &[u8] = b"DATA=END";
const PRINT_FORMAT_NOTE: &str = "Reading the output of `mdb_dump -p`. Some versions do not escape \
     backslashes; if the data has any, dump it without -p.";

/// The parser of `--format mdb`.
pub struct MdbParser;

impl Parser for MdbParser {
    fn matches_sample(&self, sample: &[&[u8]]) -> bool {
        sample.iter().any(|line| line.trim_ascii() == HEADER_END)
            && sample.iter().any(|line| line.trim_ascii().starts_with(b"VERSION="))
    }

    fn parse(
        &self,
        lines: &mut LineReader,
        options: &ParseOptions,
        sink: &mut RecordSink,
    ) -> Result<()> {
        let mut has_named_section = false;
        while let Some(header) = parse_header(lines)? {
            if header.is_print_format {
                print_note(PRINT_FORMAT_NOTE);
            }
            match &header.database {
                Some(name) => {
                    print_note(&format!("The sub-database {} is a keyspace.", quote_bytes(name)));
                    sink.emit_keyspace(name)?;
                    has_named_section = true;
                }
                None if has_named_section => sink.emit_keyspace(DEFAULT_KEYSPACE.as_bytes())?,
                None => {}
            }
            parse_entries(lines, &header, options.fields != RequiredFields::Keys, sink)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct SectionHeader {
    is_print_format: bool,
    database: Option<Vec<u8>>,
}

/// Returns `None` at the end of the file.
fn parse_header(lines: &mut LineReader) -> Result<Option<SectionHeader>> {
    let mut header = None::<SectionHeader>;
    while let Some(line) = lines.read_data_line()? {
        let text = line.text.trim_ascii();
        if text.is_empty() {
            continue;
        }
        let mut parts = text.splitn(2, |&byte| byte == b'=');
        let (name, value) = (parts.next().unwrap_or_default(), parts.next());
        let Some(section) = &mut header else {
            ensure!(text == b"VERSION=3", "expected \"VERSION=3\", got {}", quote_bytes(text));
            header = Some(SectionHeader::default());
            continue;
        };
        match (name, value) {
            (b"HEADER", Some(b"END")) => return Ok(header),
            (b"format", Some(b"print")) => section.is_print_format = true,
            (b"format", Some(b"bytevalue")) | (b"type", Some(b"btree" | b"hash")) => {}
            (b"format", _) => bail!("format must be bytevalue or print, got {}", quote_bytes(text)),
            (b"type", _) => bail!("type must be btree or hash, got {}", quote_bytes(text)),
            (b"database", Some(name)) => section.database = Some(name.to_vec()),
            (_, Some(_)) => {}
            (_, None) => bail!("expected NAME=VALUE or HEADER=END, got {}", quote_bytes(text)),
        }
    }
    ensure!(header.is_none(), "truncated dump: expected HEADER=END, got the end of the file");
    Ok(None)
}

fn parse_entries(
    lines: &mut LineReader,
    header: &SectionHeader,
    requires_values: bool,
    sink: &mut RecordSink,
) -> Result<()> {
    const TRUNCATED: &str = "truncated dump: expected DATA=END, got the end of the file";
    let (mut key, mut value, mut previous_key) = (Vec::new(), Vec::new(), None);
    loop {
        let line = lines.read_data_line()?.context(TRUNCATED)?;
        if line.text.trim_ascii_end() == DATA_END {
            return Ok(());
        }
        decode_field(line.text, header, &mut key)?;
        ensure!(!key.is_empty(), "expected a key, got a blank line; LMDB has no empty keys");
        ensure!(
            !requires_values || previous_key.as_ref() != Some(&key),
            "key {} has several values (dupsort), but a store holds one; pass --keys-only to \
             load only the keys",
            quote_bytes(&key)
        );
        // An empty line is not skipped here: that would pair every later key with a wrong value.
        decode_field(lines.read_raw_line()?.context(TRUNCATED)?.text, header, &mut value)?;
        sink.emit_decoded_entry(&key, if requires_values { &value } else { &[] })?;
        std::mem::swap(previous_key.get_or_insert_default(), &mut key);
    }
}

fn decode_field(line: &[u8], header: &SectionHeader, output: &mut Vec<u8>) -> Result<()> {
    let mut text = line.strip_prefix(b" ").with_context(|| {
        format!("expected a space and then a key or value, got {}", quote_bytes(line))
    })?;
    if !header.is_print_format {
        return decode_hex(text.trim_ascii(), output).map(drop);
    }
    output.clear();
    while let Some(index) = memchr::memchr(b'\\', text) {
        output.extend_from_slice(&text[..index]);
        let escape = &text[index..];
        let (byte, length) = match escape.get(1..3).map(const_hex::decode_to_array) {
            Some(Ok([byte])) => (byte, 3),
            _ if escape.starts_with(br"\\") => (b'\\', 2),
            _ => bail!(
                "expected two hexadecimal digits or a backslash after a backslash, got {}; run \
                 mdb_dump without -p",
                quote_bytes(escape)
            ),
        };
        output.push(byte);
        text = &escape[length..];
    }
    output.extend_from_slice(text);
    Ok(())
}
