//! The output of RocksDB's `ldb dump` and `ldb scan`.
//!
//! ```text
//! 0x6B31 ==> 0x7631     with --hex; --key_hex and --value_hex encode one side
//! k1 ==> v1             without it; nothing is escaped
//! k1 : v1               `ldb scan` in older versions
//! Keys in range: 3      the last line of `ldb dump`
//! ```

use anyhow::{Context, Result, ensure};
use memchr::memmem;

use super::detect::{sample_data_lines, to_slices};
use super::{LineReader, ParseOptions, Parser, RecordSink};
use crate::display::quote_bytes;
use crate::input::RequiredFields;
use crate::progress::print_note;

const DUMP_SEPARATOR: &str = " ==> ";
const SCAN_SEPARATOR: &str = " : ";
const TRAILER_PREFIX: &[u8] = b"Keys in range: ";
const HEX_HINT: &str = "run ldb with --hex, or pass --format lines if this is a list of keys";

/// The parser of `--format ldb`.
pub struct LdbParser;

impl Parser for LdbParser {
    fn matches_sample(&self, sample: &[&[u8]]) -> bool {
        let Some(&first_line) = sample.first() else { return false };
        let has_arrow = |line: &&[u8]| split_entry(line, DUMP_SEPARATOR).is_some();
        let arrow_count = sample.iter().copied().filter(has_arrow).count();
        // ` : ` is common in text, so it identifies the format only between hexadecimal fields.
        let is_hex_scan = split_entry(first_line, SCAN_SEPARATOR)
            .is_some_and(|(key, value)| is_hex(key) && is_hex(value));
        is_hex_scan
            || first_line.starts_with(TRAILER_PREFIX)
            || (has_arrow(&first_line) && 2 * arrow_count >= sample.len())
    }

    fn parse(
        &self,
        lines: &mut LineReader,
        options: &ParseOptions,
        sink: &mut RecordSink,
    ) -> Result<()> {
        let LdbLayout { separator, has_hex_keys, has_hex_values } =
            LdbLayout::detect(&to_slices(&sample_data_lines(lines)));
        let describe = |is_hex| if is_hex { "hexadecimal" } else { "text" };
        print_note(&format!(
            "Reading the output of ldb, with {} keys and {} values.",
            describe(has_hex_keys),
            describe(has_hex_values)
        ));
        sink.set_hex_decoding(has_hex_keys, has_hex_values);
        let mut entry_count = 0u64;
        while let Some(line) = lines.read_data_line()? {
            let Some((key, value)) = split_entry(line.text, separator) else {
                if !line.text.trim_ascii().is_empty() {
                    check_trailer(line.text, separator, std::mem::take(&mut entry_count))?;
                }
                continue;
            };
            ensure!(
                has_hex_keys || split_entry(value, separator).is_none(),
                "ambiguous entry: {separator:?} occurs more than once; {HEX_HINT}"
            );
            let key = if has_hex_keys { validate_hex(key)? } else { key };
            let value = if has_hex_values { validate_hex(value)? } else { value };
            sink.emit_entry(key, if options.fields == RequiredFields::Keys { &[] } else { value })?;
            entry_count += 1;
        }
        Ok(())
    }
}

/// The properties of the output that depend on the version and options of `ldb`.
struct LdbLayout {
    separator: &'static str,
    has_hex_keys: bool,
    has_hex_values: bool,
}

impl LdbLayout {
    fn detect(sample: &[&[u8]]) -> Self {
        let split_all = |separator| sample.iter().filter_map(move |l| split_entry(l, separator));
        let is_scan = split_all(SCAN_SEPARATOR).count() > split_all(DUMP_SEPARATOR).count();
        let separator = if is_scan { SCAN_SEPARATOR } else { DUMP_SEPARATOR };
        // A majority decides, so that one corrupt line is an error and does not turn decoding off.
        let entry_count = split_all(separator).count();
        let hex_key_count = split_all(separator).filter(|(key, _)| is_hex(key)).count();
        let hex_value_count = split_all(separator).filter(|(_, value)| is_hex(value)).count();
        Self {
            separator,
            has_hex_keys: 2 * hex_key_count >= entry_count,
            has_hex_values: 2 * hex_value_count >= entry_count,
        }
    }
}

/// Splits at the first `separator`, whose final space may be trimmed before an empty value.
fn split_entry<'a>(line: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    match memmem::find(line, separator.as_bytes()) {
        Some(start) => Some((&line[..start], &line[start + separator.len()..])),
        None => Some((line.strip_suffix(separator.trim_end().as_bytes())?, &[])),
    }
}

/// `ldb` writes `0x` and uppercase digits, so a lowercase `0xab` is a key stored as text.
fn is_hex(field: &[u8]) -> bool {
    let is_digit = |byte: &u8| matches!(byte, b'0'..=b'9' | b'A'..=b'F');
    field.trim_ascii().strip_prefix(b"0x").is_some_and(|digits| digits.iter().all(is_digit))
}

fn validate_hex(field: &[u8]) -> Result<&[u8]> {
    ensure!(
        is_hex(field),
        "expected 0x and uppercase hexadecimal as in the other lines, got {}; {HEX_HINT}",
        quote_bytes(field)
    );
    Ok(field.trim_ascii())
}

fn check_trailer(line: &[u8], separator: &str, entry_count: u64) -> Result<()> {
    let declared_count = (line.trim_ascii().strip_prefix(TRAILER_PREFIX))
        .and_then(|digits| str::from_utf8(digits).ok()?.parse::<u64>().ok())
        .with_context(|| {
            format!("expected KEY{separator}VALUE, got {}; {HEX_HINT}", quote_bytes(line))
        })?;
    ensure!(
        declared_count == entry_count,
        "entry count mismatch: expected {declared_count}, got {entry_count}; {HEX_HINT}"
    );
    Ok(())
}
